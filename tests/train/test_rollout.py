"""Episode boundaries, resets, and environments that give what is not finite."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.spaces import Discrete

from purejaxppo import TimeStep, evaluate, make_learner, make_train
from purejaxppo.speed import backend
from purejaxppo.speed.resets import ResetPool
from tests.helpers import (
    KEY,
    assert_close,
    assert_same,
    collected,
    first_batch,
    is_finite,
    run_of,
    small,
    trained,
)
from tests.toys import Bandit, Counter, Walk


def test_the_last_observation_is_kept_and_valued_and_the_next_is_fresh():
    learner, state, rollout = collected(small(num_steps=10), env=Counter())
    assert_same(rollout.obs[:, 0, 0], [0, 1, 2, 3, 0, 1, 2, 3, 0, 1])
    assert_same(rollout.next_obs[:, 0, 0], [1, 2, 3, 4, 1, 2, 3, 4, 1, 2])
    assert_same(rollout.start, rollout.obs[..., 0] == 0)
    value = jax.vmap(jax.vmap(lambda obs: learner.policy(state).value(obs)[0]))
    assert_close(rollout.value, value(rollout.obs))
    assert_close(rollout.next_value, value(rollout.next_obs))


def test_termination_wins_where_both_flags_are_set():
    _, _, rollout = collected(small(), env=Counter(ends_by=("terminated", "truncated")))
    assert rollout.terminated[3].all()
    assert not rollout.truncated.any()
    assert rollout.report.terminated_sum == rollout.report.episode_count == 8


def test_episodes_span_updates_and_an_update_without_one_has_no_mean():
    cfg = small(4, max_episode_steps=20, normalize_reward=True, reward_scale=7)
    metrics = trained(cfg, env=Counter(length=1000, pay=0.5)).metrics
    assert_same(metrics.episode_count, [0, 0, 4, 0])
    assert_same(metrics.episode_return, [np.nan, np.nan, 10, np.nan], nan=True)
    assert_same(metrics.episode_length, [np.nan, np.nan, 20, np.nan], nan=True)
    assert_same(metrics.terminated_fraction, [np.nan, np.nan, 0, np.nan], nan=True)
    assert_same(metrics.truncated_fraction, [np.nan, np.nan, 1, np.nan], nan=True)
    assert_same(metrics.info["steps"], [1, 1, 1, 1])


class RandomStarts:
    action_space = Discrete(2)

    def reset(self, key):
        return (), TimeStep(obs=jax.random.bits(key, (2,), jnp.uint32))

    def step(self, key, state, action):
        return (), TimeStep(obs=jnp.zeros(2, jnp.uint32), terminated=action == 1)


@pytest.mark.parametrize(
    ("num_envs", "way"), [(1, "cpu"), (7, "cpu"), (50, "cpu"), (7, "all at once"), (7, "spans")]
)
def test_no_start_is_used_twice_and_vmap_changes_none(num_envs, way, monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda: way == "cpu")
    monkeypatch.setattr(ResetPool, "_are_cheap", lambda _: way == "all at once")
    cfg = small(num_envs=num_envs, num_steps=200)
    learner = make_learner(cfg, env=RandomStarts())

    def two_rollouts(key):
        return jax.lax.scan(lambda s, _: learner.collect(s), learner.init(key), length=2)[1]

    keys = jax.random.split(KEY, 3)
    rollouts = jax.jit(jax.vmap(two_rollouts))(keys)
    starts = np.asarray(rollouts.obs)[np.asarray(rollouts.start)]
    assert len(np.unique(starts, axis=0)) == len(starts) > 400 * num_envs
    assert_same(jax.jit(two_rollouts)(keys[1]).obs, rollouts.obs[1])


def test_resets_are_computed_only_when_needed_even_under_vmap():
    calls = []

    class Counted(Counter):
        def reset(self, key):
            jax.debug.callback(lambda key: calls.append(1), jax.random.key_data(key))
            return super().reset(key)

    train = make_train(small(num_steps=64), env=Counted(length=1000))
    jax.block_until_ready(jax.jit(jax.vmap(train))(jax.random.split(KEY, 2)))
    jax.effects_barrier()
    assert len(calls) == 2 * 8  # one pool for each run, not 64 steps of 4 instances


def test_action_repeat_sums_and_stops_at_the_episodes_end():
    cfg = small(action_repeat=3)
    learner, state, rollout = collected(cfg, env=Counter())
    assert_same(rollout.reward[:4, 0], [3, 1, 3, 1])
    assert_same(rollout.next_obs[:4, 0, 0], [3, 4, 3, 4])
    assert rollout.report.info["steps"] == 2
    assert rollout.report.episode_length_sum / rollout.report.episode_count == 4
    assert_same(evaluate(learner.policy(state), Counter(), KEY, num_episodes=2).returns, [4, 4])


def test_staggered_starts_spread_the_first_endings_and_stay_out_of_the_metrics():
    cfg = small(num_steps=16, stagger_starts=True, max_episode_steps=8)
    _, _, rollout = collected(cfg, env=Counter(length=100))
    ends = [list(np.flatnonzero(column) + 1) for column in rollout.truncated.T]
    assert ends == [[2, 10], [4, 12], [6, 14], [8, 16]]
    assert (rollout.report.episode_count, rollout.report.episode_return_sum) == (5, 40)


def test_carry_over_keeps_what_outlives_an_episode():
    @struct.dataclass
    class Levels:
        rise: int = 1
        action_space = Discrete(2)

        def reset(self, key):
            return {"level": 10}, TimeStep(obs=0.0)

        def step(self, key, state, action):
            return state, TimeStep(obs=0.0, reward=state["level"], terminated=True)

        def carry_over(self, last, fresh):
            return {"level": last["level"] + self.rise}

    learner = make_learner(small(), env=Levels())
    _, rollout = jax.jit(learner.collect)(learner.init(KEY, env_params={"rise": 5}))
    assert_same(rollout.reward[:, 0], np.arange(10, 50, 5))


def test_a_step_that_is_not_finite_is_left_out_and_its_instance_reset():
    cfg = small(num_envs=16, num_steps=32)
    batch = first_batch(cfg, env=Walk(faults=0.1, bad_starts=0.1))
    assert is_finite(batch)
    assert 0.05 < 1 - batch.valid.mean() < 0.25
    assert_same(batch.mask, batch.valid)
    assert batch.start[1:][~batch.valid[:-1]].all()
    assert not batch.valid[(batch.obs == 0).all(-1)].any()


def test_faults_are_counted_and_do_not_stop_training():
    cfg = small(5, num_envs=16, normalize_obs=True, normalize_reward=True, normalize_value=True)
    train = make_train(cfg, env=Walk())
    outs = jax.jit(jax.vmap(lambda rate: train(KEY, env_params={"faults": rate})))(
        jnp.array([0, 0.1, 2.0])
    )
    assert_same(outs.metrics.env_errors[::2], [[0] * 5, [128] * 5])
    assert 30 < outs.metrics.env_errors[1].sum() < 100
    assert_same(outs.metrics.diverged, [[False] * 5, [False] * 5, [True] * 5])
    assert outs.metrics.episode_count[2].sum() == 0
    assert is_finite(outs.policy)
    assert is_finite(run_of(outs.metrics, 1))


def test_a_diverged_run_keeps_its_last_finite_policy_and_spares_its_neighbours():
    learner = make_learner(small(5, normalize_obs=True), env=Walk())
    step = jax.jit(jax.vmap(lambda state, lr: learner.step(learner.set(state, lr=lr))))
    healthy, fatal = jnp.full(3, 1e-3), jnp.array([1e-3, 1e30, 1e-3])
    before, _ = step(jax.vmap(learner.init)(jax.random.split(KEY, 3)), healthy)
    spared, _ = step(before, healthy)
    broken, metrics = step(before, fatal)
    assert_same(metrics.diverged, [False, True, False])
    assert_same(run_of(broken, np.array([0, 2])), run_of(spared, np.array([0, 2])))

    later, metrics = step(broken, healthy)
    assert_same(metrics.diverged, [False, True, False])
    assert_same(learner.policy(run_of(later, 1)), learner.policy(run_of(before, 1)))


def test_healthy_training_is_clean_under_debug_nans():
    cfg = small(2, normalize_obs=True, normalize_reward=True, eval_every=1, max_episode_steps=12)
    with jax.debug_nans(True):
        out = trained(cfg, env=Counter(length=100, pay=0.0))
        assert np.isnan(np.asarray(out.metrics.episode_return)[0])
        assert is_finite(trained(small(), env=Bandit(lambda sign, action: 1.0)))
