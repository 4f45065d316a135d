import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from purejaxppo import make_learner, run
from purejaxppo.maths.noise import correlated
from tests.helpers import KEY, assert_close, assert_same, collected, small
from tests.toys import Bandit

PEDAL = Box(-1.0, 1.0, (1,))


def lag_one(x):
    """For each sequence of [T, B]."""
    return np.mean(x[1:] * x[:-1], 0) / np.mean(np.square(x), 0)


def wanted(most, rows):
    return 1 - (1 - most) ** ((np.arange(rows) + 0.5) / rows) ** 4


def test_every_step_stays_standard_normal_and_each_sequence_has_its_own_correlation():
    noise = np.asarray(correlated(jax.random.normal(KEY, (6, 8, 40_000)), 0.95))
    assert_close(noise.mean(-1), 0, atol=0.02)
    assert_close(noise.std(-1), 1, atol=0.02)
    assert_close((noise[1:] * noise[:-1]).mean((0, 2)), wanted(0.95, 8), atol=0.02)


def test_no_correlation_changes_nothing_and_a_whole_one_holds_the_first_step():
    noise = jax.random.normal(KEY, (5, 3, 2))
    assert_same(correlated(noise, 0.0), noise)
    assert_same(correlated(noise, 1.0), jnp.broadcast_to(noise[0], noise.shape))


@pytest.mark.parametrize("space", [PEDAL, Dict(pedal=PEDAL, gear=Discrete(2))])
def test_a_rollout_has_it_in_a_boxs_actions_alone(space):
    cfg = small(num_steps=4000, noise_correlation=0.99)
    rollout = collected(cfg, env=Bandit(lambda sign, action: 0.0, space))[2]
    box = getattr(rollout.dist, "box", rollout.dist)
    noise = (rollout.action[..., :1] - box.mean) / box.std()
    assert_close(lag_one(noise[..., 0]), wanted(0.99, 4), atol=0.05)
    if space is not PEDAL:
        assert_close(lag_one(rollout.action[..., 1] - 0.5), 0, atol=0.05)


class Lags:
    def on_rollout(self, params, state, rollout):
        noise = ((rollout.action - rollout.dist.mean) / rollout.dist.std())[..., 0]
        lags = (noise[1:] * noise[:-1]).mean(0) / jnp.square(noise).mean(0)
        return state, rollout, {"first": lags[0], "last": lags[-1]}


@pytest.mark.slow
def test_a_simulator_on_the_host_has_it_too():
    cfg = small(env="gymnasium/Pendulum-v1", num_steps=1000, noise_correlation=0.99)
    info = run(cfg, extensions={"lag": Lags()}, progress=False).metrics.info
    assert_close(np.ravel([info["lag/first"], info["lag/last"]]), wanted(0.99, 4)[::3], atol=0.1)


def test_it_falls_to_none_over_the_run():
    learner = make_learner(small(4, noise_correlation=0.8), env=Bandit(lambda *_: 0.0, PEDAL))

    def at(update):
        state = learner.init(KEY).replace(update=update)
        return learner.collector.begin(state, learner.policy(state))[2].noise_correlation

    assert_close(jax.jit(jax.vmap(at))(jnp.array([0, 1, 4, 9])), [0.8, 0.6, 0, 0])
