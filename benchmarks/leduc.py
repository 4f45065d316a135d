"""Whether a memory pays in Leduc poker: `make bench-leduc`. The judge shares no code with pgx.

A history is a string of c for a call or a check, r for a raise and f for a fold, with a / after the
first round. Cards are 0 to 2, and there are two of each.
"""

import argparse
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.common import header, row
from purejaxppo import load_config, make_train

Strategy = Callable[[int, int | None, str], np.ndarray]  # (own card, public card, history)
MOVES, FIRST_SEED = "crf", 20


def _mover(history: str) -> int:
    return len(history.rpartition("/")[2]) % 2


def _legal(history: str) -> list[bool]:
    now = history.rpartition("/")[2]
    return [True, now.count("r") < 2, now.endswith("r")]


def _after(history: str, move: str) -> str:
    closes = move == "c" and history.rpartition("/")[2] != ""
    return history + move + "/" * closes


def _chips(history: str) -> list[int]:
    chips = [1, 1]
    for moves, size in zip(history.split("/"), (2, 4), strict=False):
        for number, move in enumerate(moves.removesuffix("f")):
            chips[number % 2] = max(chips) + size * (move == "r")
    return chips


def strategy_of(policy: Any) -> Strategy:
    """A policy sees its own moves' observations in order, and nothing else."""

    @jax.jit
    def decide(obs: Any, mask: np.ndarray, carry: Any) -> tuple:
        dist, carry = policy.distribution(obs, action_mask=mask, carry=carry)
        return dist.probs, carry

    @functools.cache
    def at(card: int, public: int | None, history: str) -> tuple:
        seat, chips, obs = _mover(history), _chips(history), np.zeros(34, bool)
        obs[[card, 6 + chips[seat], 20 + chips[1 - seat]]] = True
        obs[3:6] = np.arange(3) == public
        earlier = (history[:i] for i, move in enumerate(history) if move != "/")
        carry = policy.initial_carry()
        if own := [x for x in earlier if _mover(x) == seat]:
            carry = at(card, public if "/" in own[-1] else None, own[-1])[1]
        seen = {"obs": obs, "player": np.arange(2) == seat}
        return decide(seen, np.array(_legal(history)), carry)

    return lambda *known: np.asarray(at(*known)[0], float)


def winnings(ours: Strategy | None, theirs: Strategy) -> float:
    """Exactly, for a hand, as a mean over the two seats. With None, ours is a best response."""

    def value(seat: int, own: int, public: int | None, reach: np.ndarray, history: str) -> float:
        """`reach` has the chance of coming here for each card of theirs."""
        if history.endswith("f"):
            return reach.sum() * min(_chips(history)) * (1 if _mover(history) == seat else -1)
        if history.count("/") == 2:
            ranks = np.arange(3) + 3 * (np.arange(3) == public)
            return reach @ np.sign(ranks[own] - ranks) * min(_chips(history))
        if "/" in history and public is None:
            left = ((2 - (x == own) - (np.arange(3) == x)) / 4 for x in range(3))
            return sum(value(seat, own, x, reach * share, history) for x, share in enumerate(left))
        moves = np.flatnonzero(_legal(history))
        if _mover(history) != seat:
            chances = np.array([theirs(card, public, history) for card in range(3)])
            each = ((reach * chances[:, x], _after(history, MOVES[x])) for x in moves)
            return sum(value(seat, own, public, *later) for later in each)
        values = [value(seat, own, public, reach, _after(history, MOVES[x])) for x in moves]
        return max(values) if ours is None else ours(own, public, history)[moves] @ values

    deals = itertools.product((0, 1), range(3))
    return sum(value(seat, x, None, (2 - (np.arange(3) == x)) / 15, "") for seat, x in deals) / 2


def exploitability(strategy: Strategy) -> float:
    return winnings(None, strategy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="none of which tuning has used")
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().seeds)
    found = {}
    for rnn in (None, "gru"):
        train = jax.jit(make_train(load_config("pgx/leduc_holdem", rnn=rnn)))
        found[rnn] = [strategy_of(train(jax.random.key(seed)).policy) for seed in seeds]
    header("seed", "exploitability without", "with a GRU", "the GRU's winnings from all without")
    for seed, plain, remembering in zip(seeds, *found.values(), strict=True):
        won = np.mean([winnings(remembering, other) for other in found[None]])
        row(
            seed,
            f"{exploitability(plain):.3f}",
            f"{exploitability(remembering):.3f}",
            f"{won:+.3f}",
        )


if __name__ == "__main__":
    main()
