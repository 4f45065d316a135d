import functools

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo import Config, make_learner, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS

KEY = jax.random.key(0)


def small(updates=1, **settings):
    """A run of plain PPO that is quick, and whose rewards and observations stay raw."""
    settings = {
        **EARLIER_DEFAULTS,
        "num_envs": 4,
        "num_steps": 8,
        "num_minibatches": 2,
        "update_epochs": 2,
        "hidden": (16,),
        "normalize_obs": False,
        "normalize_reward": False,
    } | settings
    total = updates * settings["num_envs"] * settings["num_steps"]
    return Config(total_timesteps=total, **settings)


def probe(updates=60, **settings):
    """Enough training for a probe environment's answer to show."""
    sizes = {"num_envs": 16, "num_steps": 16, "update_epochs": 4, "lr": 1e-2}
    return small(updates, **sizes | settings)


def trained(cfg, seed=0, **parts):
    return jax.jit(make_train(cfg, **parts))(jax.random.key(seed))


def collected(cfg, **parts):
    """The learner, its state after one rollout, and that rollout."""
    learner = make_learner(cfg, **parts)
    return learner, *jax.jit(lambda key: learner.collect(learner.init(key)))(KEY)


def spy(function):
    """A function of (cfg, **parts) that gives `function(params, batch, context)` of update 1."""

    def run(cfg, **parts):
        found = []

        def update(params, state, batch, context):
            found.append(function(params, batch, context))
            return params, state, {}

        def once(key):
            learner = make_learner(cfg, update_rule=(lambda params: (), update), **parts)
            learner.step(learner.init(key))
            return found[-1]

        return jax.jit(once)(KEY)

    return run


first_batch = spy(lambda params, batch, context: batch)


def value_of(policy, *obs):
    return float(policy.value(jnp.array(obs, float))[0])


def run_of(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


def assert_close(actual, expected, atol=1e-5, rtol=1e-5, nan=False):
    """A NaN equals nothing, unless `nan` says that some are expected."""
    if isinstance(expected, list):
        expected = np.array(expected)
    check = functools.partial(np.testing.assert_allclose, rtol=rtol, atol=atol, equal_nan=nan)
    jax.tree.map(check, actual, expected)


def assert_same(actual, expected, nan=False):
    if isinstance(expected, list):
        expected = np.array(expected)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
    assert nan or not any(np.any(x != x) for x in jax.tree.leaves(actual)), "a NaN on both sides"


def distance(a, b):
    gaps = jax.tree.map(lambda x, y: float(jnp.abs(x - y).max()), a, b)
    return max(jax.tree.leaves(gaps))


def is_finite(tree):
    return all(np.isfinite(x).all() for x in jax.tree.leaves(tree))
