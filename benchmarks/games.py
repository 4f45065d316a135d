"""How well the presets of pgx play: `make bench-games`. The judges share no code with pgx."""

import argparse
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import leduc
from benchmarks.common import header, row
from purejaxppo import evaluate, load_config, make_train

Move = Callable[[np.ndarray, np.ndarray], int]  # from an observation and a mask
GAMES, DEPTH = 100, 4  # against the search


def _lines(rows: int, columns: int, length: int) -> np.ndarray:
    """The flat indices of every row, column and diagonal of that length."""
    starts = itertools.product(range(rows), range(columns), [(0, 1), (1, 0), (1, 1), (1, -1)])
    lines = [[(y + i * dy, x + i * dx) for i in range(length)] for y, x, (dy, dx) in starts]
    inside = (line for line in lines if line[-1][0] < rows and 0 <= line[-1][1] < columns)
    return np.array([[y * columns + x for y, x in line] for line in inside])


THREES, FOURS = _lines(3, 3, 3), _lines(6, 7, 4)


def _wins(board: np.ndarray, lines: np.ndarray) -> bool:
    """A board has 1 for the player in question, and -1 for the other."""
    return bool((board.ravel()[lines].sum(1) == lines.shape[1]).any())


def _seen(board: np.ndarray) -> np.ndarray:
    return np.stack([board == 1, board == -1], axis=-1)


def losing_lines(move: Move) -> int:
    """Of tic-tac-toe, the games that an opponent can win, from either seat."""

    def count(board: np.ndarray, ours: bool) -> int:
        if _wins(-board, THREES) or _wins(board, THREES) or board.all():
            return int(_wins(-board, THREES))
        free = board.ravel() == 0
        cells = [move(_seen(board), free)] if ours else np.flatnonzero(free)
        marks = ((np.arange(9) == cell).reshape(3, 3) * (1 if ours else -1) for cell in cells)
        return sum(count(board + mark, not ours) for mark in marks)

    return sum(count(np.zeros((3, 3), int), ours) for ours in (True, False))


def exploitability(bets: Callable[[dict], float]) -> float:
    """Of Kuhn poker: what a best response wins in a hand, as a mean over the two seats."""

    @functools.cache
    def chance(card: int, history: str) -> float:
        obs = np.array([*np.eye(3)[card], 1, 0, "b" not in history, "b" in history], bool)
        return bets({"obs": obs, "player": np.arange(2) == len(history) % 2})

    def value(own: int, reach: dict[int, float], history: str, seat: int) -> float:
        """For the responder, weighted by how likely the other's cards are to come here."""
        if history in ("pp", "bb", "pbb"):
            stake = 1 + ("b" in history)
            return sum(x * np.sign(own - card) * stake for card, x in reach.items())
        if history in ("bp", "pbp"):
            return sum(reach.values()) * (1 if len(history) % 2 == seat else -1)
        if len(history) % 2 == seat:
            return max(value(own, reach, history + action, seat) for action in "bp")
        betting = {card: x * chance(card, history) for card, x in reach.items()}
        passing = {card: x - betting[card] for card, x in reach.items()}
        return value(own, betting, f"{history}b", seat) + value(own, passing, f"{history}p", seat)

    deals = [(own, {card: 1 / 6 for card in range(3) if card != own}) for own in range(3)]
    return sum(value(*deal, "", seat) for deal in deals for seat in (0, 1)) / 2


def _dropped(board: np.ndarray, column: int) -> np.ndarray:
    after = board.copy()
    after[np.flatnonzero(board[:, column] == 0)[-1], column] = 1
    return after


def searched_move(board: np.ndarray, depth: int, chance: np.random.Generator) -> int:
    """Of Connect Four, by minimax on wins and losses alone. Among equals it picks at random."""

    def worth(board: np.ndarray, column: int, depth: int) -> int:
        """Quick wins and late losses are better."""
        if _wins(after := _dropped(board, column), FOURS):
            return depth
        best = -depth if depth > 1 and not after.all() else 0
        for reply in np.flatnonzero(after[0] == 0) if best else ():
            if (best := max(best, worth(-after, reply, depth - 1))) == depth - 1:
                break
        return -best

    free = np.flatnonzero(board[0] == 0)
    values = np.array([worth(board, column, depth) for column in free])
    return int(chance.choice(free[values == values.max()]))


def share_won(move: Move, games: int) -> float:
    """Against the search, from each seat in turn."""
    chance, won = np.random.default_rng(0), 0
    for game in range(games):
        board, ours = np.zeros((6, 7), int), game % 2 == 0
        while not board.all() and not _wins(-board, FOURS):
            free = board[0] == 0
            column = move(_seen(board), free) if ours else searched_move(board, DEPTH, chance)
            board, ours = -_dropped(board, column), not ours
        won += _wins(-board, FOURS) and not ours
    return won / games


def judged(name: str, policy: Any) -> str:
    act = jax.jit(lambda obs, mask: policy.act(obs, action_mask=mask)[0])
    if name == "tic_tac_toe":
        return f"{losing_lines(lambda *seen: int(act(*seen)))} lines of play beat it"
    if name == "kuhn_poker":
        bets = jax.jit(lambda obs: policy.distribution(obs, action_mask=np.ones(2))[0].probs[0])
        return f"exploitability {exploitability(lambda obs: float(bets(obs))):.4f}"
    if name == "leduc_holdem":
        return f"exploitability {leduc.exploitability(leduc.strategy_of(policy)):.3f}"
    how = {"num_episodes": 2000, "opponent": "random", "deterministic": True}
    random = (evaluate(policy, f"pgx/{name}", jax.random.key(0), **how).returns > 0).mean()
    search = share_won(lambda *seen: int(act(*seen)), GAMES)
    return f"wins {random:.1%} against random play, and {search:.0%} against the search"


# Earlier presets were found wanting on the seeds below these.
FIRST_SEEDS = {"tic_tac_toe": 20, "kuhn_poker": 20, "leduc_holdem": 20}
NAMES = ("tic_tac_toe", "kuhn_poker", "leduc_holdem", "connect_four")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seeds", type=int, default=3, help="none of which tuning has used")
    args = parser.parse_args()
    header("game", "seed", "result", "seconds")
    for name in args.games:
        train = jax.jit(make_train(load_config(f"pgx/{name}")))
        for seed in range(first := FIRST_SEEDS.get(name, 0), first + args.seeds):
            began = time.perf_counter()
            policy = jax.block_until_ready(train(jax.random.key(seed))).policy
            seconds = time.perf_counter() - began
            row(name, seed, judged(name, policy), f"{seconds:.0f}")


if __name__ == "__main__":
    main()
