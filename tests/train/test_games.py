"""Turns, opponents, and agents with parameters of their own."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pgx
import pytest
from gymnasium.spaces import Box, Discrete

from benchmarks.games import exploitability, losing_lines, searched_move
from purejaxppo import (
    TimeStep,
    check_env,
    evaluate,
    export,
    load_config,
    load_policy,
    make_env,
    make_learner,
    make_pbt,
    make_train,
    resume,
    run,
    sweep,
)
from purejaxppo.train.collectors.turns import by_player, credited
from tests.commands import assert_same_run, cli
from tests.helpers import KEY, assert_close, assert_same, collected, probe, small, trained
from tests.toys import Walk

TICTACTOE = "pgx/tic_tac_toe"


class Nim:
    """Take one or two of five sticks. Whoever takes the last wins, and the first player can."""

    num_players, action_space = 2, Discrete(2)

    def seen(self, left, player):
        return (left, player), TimeStep(jax.nn.one_hot(left, 6), player=player)

    def reset(self, key):
        return self.seen(jnp.int32(5), jnp.int32(0))

    def step(self, key, state, action):
        left, player = jnp.maximum(state[0] - 1 - action, 0), state[1]
        reward = (left == 0) * jnp.where(jnp.arange(2) == player, 1.0, -1.0)
        state, now = self.seen(left, 1 - player)
        return state, now.replace(reward=reward, terminated=left == 0)


class Rivals:
    """Both see the same, but agent 0 is paid for high actions and agent 1 for low ones."""

    num_agents, action_space = 2, Box(-1, 1, (1,))

    def reset(self, key):
        return (), TimeStep(jnp.ones((2, 1)))

    def step(self, key, state, action):
        reward = action[:, 0] * jnp.array([1, -1])
        return (), TimeStep(jnp.ones((2, 1)), reward=reward, terminated=True)


def test_each_move_gets_its_players_rewards_up_to_their_next_move():
    length, count, players = 24, 6, 3
    chance = np.random.default_rng(0)
    player = chance.integers(players, size=(length, count))
    rewards = chance.normal(size=(length, count, players)).astype(np.float32)
    ends = chance.choice(3, (length, count), p=[0.8, 0.15, 0.05])  # 1 terminates, 2 truncates
    _, _, rollout = collected(small(num_envs=count, num_steps=length), env=Nim())
    times = np.tile(np.arange(length)[:, None], count)
    rollout = rollout.replace(
        obs=times, next_obs=-times, terminated=ends == 1, truncated=ends == 2, valid=times >= 0
    )
    found = jax.device_get(
        jax.jit(lambda x: by_player(credited(x, player, rewards), player))(rollout)
    )

    for row in range(count):
        assert_same(found.obs[:, row], np.argsort(player[:, row], kind="stable"))
        for place, time in enumerate(found.obs[:, row]):
            own, last = player[time, row], time
            while not ends[last, row] and last + 1 < length and player[last + 1, row] != own:
                last += 1
            again = not ends[last, row] and last + 1 < length
            known = (again or ends[last, row] == 1) and time < length - players
            assert (found.valid[place, row], found.terminated[place, row]) == (known, not again)
            assert_close(found.reward[place, row], rewards[time : last + 1, row, own].sum())
            assert not again or found.next_obs[place, row] == last + 1


def test_self_play_solves_a_small_game_and_reports_each_player():
    out = trained(probe(30, eval_every=30, ent_coef=0.05, gamma=1.0), env=Nim())
    moves = [out.policy.act(jax.nn.one_hot(left, 6))[0] for left in (5, 4, 2)]
    assert moves == [1, 0, 1]
    info = out.metrics.episode_info
    assert info["return_0"][-1] == -info["return_1"][-1] > 0.8
    assert_same(out.metrics.terminated_fraction, 1)  # once for a game, and not for each player
    # From the first seat it always wins. From the second it needs the other's mistake.
    assert_same(out.evals.returns[0, ::2], 1)
    assert 0 < out.evals.returns[0, 1::2].mean() < 1
    mirror = evaluate(out.policy, Nim(), KEY, num_episodes=4, opponent=out.policy)
    assert_same(mirror.returns, [1, -1, 1, -1])
    assert_same(evaluate(out.policy, Nim(), KEY, num_episodes=1).agent_returns, [[1, -1]])


@pytest.mark.slow
@pytest.mark.parametrize("env", [Nim(), Rivals()], ids=["turns", "at once"])
def test_a_pool_keeps_the_last_snapshots_whose_moves_are_not_learned_from(env):
    learner = make_learner(probe(9, opponent_pool=2, opponent_every=2, lr=0.1), env=env)
    state, step, biases = learner.init(KEY), jax.jit(learner.step), []
    for _ in range(5):
        biases.append(state.params["actor"]["head"]["bias"])
        state, _ = step(state)
    assert_same(state.opponents["actor"]["head"]["bias"], [biases[4], biases[2]])

    # Now the pool holds an opponent that nobody could mistake.
    marked = jax.tree.map(jnp.zeros_like, state.opponents)
    marked["actor"]["head"]["bias"] = marked["actor"]["head"]["bias"].at[:, 0].set(99.0)
    rollout = jax.jit(learner.collect)(state.replace(opponents=marked))[1]
    leaf = np.asarray(jax.tree.leaves(rollout.dist)[0])
    theirs = (np.abs(leaf) == 99).any(-1)
    assert 0.2 < theirs.mean() < 0.3
    assert not theirs[:, theirs.shape[1] // 2 :].any()
    assert not rollout.valid[theirs].any()
    assert rollout.valid[~theirs].mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, "gru", "transformer"])
def test_unshared_agents_learn_unlike_things_from_the_same_sight(memory, tmp_path):
    cfg = probe(15, share_agents=False, rnn=memory, rnn_size=8, num_steps=4)
    out = run(cfg, env=Rivals(), out=tmp_path, progress=False)
    policy = load_policy(tmp_path)
    assert evaluate(policy, Rivals(), KEY).agent_returns.min() > 0.5
    assert min(out.metrics.episode_info[f"return_{i}"][-1] for i in (0, 1)) > 0.5
    session = onnxruntime.InferenceSession(export(policy.agent(1), tmp_path / "prey.onnx"))
    state = jax.tree.leaves(policy.initial_carry()["actor"])
    inputs = {f"state_{i}": np.array(x)[None] for i, x in enumerate(state)}
    assert session.run(None, inputs | {"obs": np.ones((1, 1), np.float32)})[0] < -0.5
    with pytest.raises(ValueError, match=r"policy.agent\(0\)"):
        policy.act(jnp.ones(1))


@pytest.mark.slow
def test_a_pgx_player_sees_what_pgx_shows_and_the_first_to_move_is_player_0():
    env, game = make_env(TICTACTOE), pgx.make("tic_tac_toe")
    for key in jax.random.split(KEY, 4):
        (state, now), theirs = env.reset(key), game.init(key)
        for number, action in enumerate([0, 3, 1, 4, 2]):
            assert now.player == number % 2
            assert_same((now.obs, now.action_mask), (theirs.observation, theirs.legal_action_mask))
            state, now = jax.jit(env.step)(key, state, action)
            theirs = jax.jit(game.step)(theirs, action)
        assert_same((now.reward, now.terminated), (np.array([1, -1]), True))
    check_env(TICTACTOE, num_steps=12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["2048", "backgammon", "go_9x9", "leduc_holdem", "sparrow_mahjong"]
)
def test_other_pgx_games_trace(name):
    cfg = small(env=f"pgx/{name}", eval_every=1)
    assert jax.eval_shape(make_train(cfg), KEY).evals.returns.shape == (1, 128)


@pytest.mark.slow
@pytest.mark.newest
def test_a_game_resumes_exactly_and_two_runs_play_each_other(tmp_path):
    cfg = small(4, env=TICTACTOE, opponent_pool=2, opponent_every=1, anneal_lr=False, eval_every=2)
    run(cfg, out=tmp_path / "a", progress=False)
    run(cfg.replace(total_timesteps=64), out=tmp_path / "b", progress=False)
    resume(tmp_path / "b", total_timesteps=128, progress=False)
    assert_same_run(tmp_path / "b", tmp_path / "a")
    flags = "--opponent", tmp_path / "b", "--eval-actions", "mode", "--json"
    found = json.loads(cli("eval", tmp_path / "a", *flags).stdout)
    assert found["won"] == found["lost"]  # one game, from either seat


@pytest.mark.slow
def test_sweeps_and_populations_go_by_games_against_random_play():
    cfg = probe(12, gamma=1.0)
    scores = sweep(cfg, env=Nim(), grid={"lr": [0.0, 0.01]}, seeds=3, progress=False).summary().iqm
    assert scores[1] > max(scores[0], 0.6)
    search = {"lr": (1e-9, 1e-1, "log")}
    found = jax.jit(make_pbt(cfg, env=Nim(), search=search, population=4, every=6))(KEY)
    assert (found.parents != np.arange(4)[:, None]).any()


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (Nim(), {"wrappers": {"Delay": {"of": "obs"}}}, "Delay would mix"),
        (Nim(), {"action_repeat": 2}, "move for the other"),
        (Nim(), {"num_steps": 2}, "above the number of players"),
        (Walk(), {"share_agents": False}, "has one"),
        (Nim(), {"opponent_pool": 2, "num_envs": 2}, "needs 4 instances"),
        (Nim(), {"opponent_every": 2}, "needs opponent_pool"),
        (Rivals(), {"opponent_pool": 3, "rnn": "gru"}, "needs 6 instances"),
        (Walk(), {"opponent_pool": 2}, "has one"),
        (Walk(), {"eval_opponent": "random"}, "has one"),
    ],
)
def test_what_has_no_meaning_is_refused(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        make_learner(small(**settings), env=env)


@pytest.mark.slow
def test_the_judges_of_the_benchmark_know_the_answers():
    def nash(seen):
        """One of Kuhn's solutions. The chances are of a bet, by the card."""
        opening, calling = [1 / 3, 0, 1], [0, 2 / 3 if seen["player"][0] else 1 / 3, 1]
        return (calling if seen["obs"][6] else opening)[seen["obs"][:3].argmax()]

    assert exploitability(nash) == pytest.approx(0, abs=1e-9)
    assert exploitability(lambda obs: 0.5) == pytest.approx(11 / 24)  # as published
    assert losing_lines(lambda obs, mask: int(np.argmax(mask))) > 0
    board = np.zeros((6, 7), int)
    board[5, 2:4], board[4, 2:4] = -1, 1  # the other would get three in a row, open at both ends
    assert searched_move(board, 4, np.random.default_rng(0)) in (1, 4)


@pytest.mark.optimised
def test_the_poker_preset_soon_is_hard_to_exploit():
    policy = trained(load_config("pgx/kuhn_poker", total_timesteps=1_000_000, max_kl=3e-4)).policy
    bets = jax.jit(lambda obs: policy.distribution(obs, action_mask=jnp.ones(2))[0].probs[0])
    # Seeds give 0.02 to 0.08, and random play 0.46.
    assert exploitability(lambda obs: float(bets(obs))) < 0.12
