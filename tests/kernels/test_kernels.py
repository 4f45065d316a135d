"""The native kernels against the JAX code that defines them, for each instruction set.

`KERNELS` names a folder with another build to test. That is how they run under AddressSanitizer.
"""

import os
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from purejaxppo import TimeStep, make_learner
from purejaxppo.config.config import ACTIVATIONS
from purejaxppo.kernels import build, library
from purejaxppo.kernels.networks import NativePolicy
from tests.helpers import KEY, assert_close, assert_same, distance, is_finite, run_of, small

LIBRARIES = library.usable(Path(os.environ.get("KERNELS", build.LIBRARIES)))
WIDTHS = (1, 3, 8, 15, 16, 17, 33, 64, 100, 128, 130)  # around the sizes of vectors and blocks
OPTIONS = {
    "clip_eps": (None, 0.05, 0.2),
    "value_clip": (None, 0.05),
    "ent_coef": (None, 0.05),
    "vf_coef": (0.5, 2.0),
    "max_grad_norm": (None, 0.1, 100.0),
    "critic_lr": (None, 0.003),
    "critic_l2": (None, 0.01),
    "target_kl": (None, None, 1e-5, 0.1),
    "adaptive_kl": (None, None, 1e-4, 0.1),
    "anneal_lr": (False, True),
    "normalize_obs": (False, True),
    "normalize_reward": (False, True),
    "normalize_value": (False, True),
    "normalize_advantages": (None, "batch", "minibatch", "minibatch"),
    "advantage": ("gae", "gae", "vtrace"),
    "recompute_advantages": (False, False, True),
    "update_epochs": (1, 2, 3),
}


class Noise:
    """Random observations, masks, rewards and endings, of any shape."""

    def __init__(self, action_space, kind="floats", width=5, masked=False, num_agents=None):
        self.action_space, self.num_agents = action_space, num_agents
        self.kind, self.width, self.masked = kind, width, masked

    def reset(self, key):
        return (), self.step(key, (), None)[1].replace(reward=0.0)

    def step(self, key, state, action):
        agents = () if self.num_agents is None else (self.num_agents,)
        u = jax.random.uniform(key, (*agents, self.width + 32))
        x, spare, ending = 4 * u[..., : self.width] - 2, u[..., self.width :], u.ravel()[-1]
        obs = {"floats": x, "sparse": x > 1.7, "dense": x > 0, "dict": {"a": x > 0, "b": spare}}
        choices = np.sum(getattr(self.action_space, "nvec", getattr(self.action_space, "n", 0)))
        return (), TimeStep(
            obs=obs[self.kind],
            reward=spare[..., 30],
            terminated=ending < 0.1,
            truncated=ending > 0.9,
            action_mask=spare[..., :choices] > 0.3 if self.masked else None,
            active=spare[..., 29] > 0.3 if agents else None,
        )


def drawn(seed):
    """A config and an environment. Some choices go in turn, so that none is missed."""
    rng = np.random.default_rng(seed)

    def one_of(*values):
        return values[rng.integers(len(values))]

    settings = {name: one_of(*values) for name, values in OPTIONS.items()}
    for name, depth in (("hidden", (2, 1, 3, 0, 2)[seed % 5]), ("critic_hidden", one_of(0, 1, 2))):
        settings[name] = tuple(one_of(*WIDTHS) for _ in range(depth))
    size = (37, 1, 64, 130, 5, 531, 16)[seed % 7]  # of a minibatch; the largest has two shards
    settings |= {"num_envs": size, "num_steps": 6, "num_minibatches": 6}
    spaces = Discrete(one_of(2, 3, 18)), Box(-1, 1, (one_of(1, 3, 17),)), MultiDiscrete([3, 1, 5])
    space = spaces[seed % 3]
    if isinstance(space, Box):
        settings |= {"state_dependent_std": seed % 2 == 0, "min_std": one_of(None, 0.3)}
    env = Noise(
        space,
        kind=("floats", "sparse", "dict", "dense")[seed % 4],
        width=one_of(1, 4, 17, 70, 200),
        masked=not isinstance(space, Box) and seed % 2 == 0,
        num_agents=one_of(None, None, 2),
    )
    activation = ACTIVATIONS[(seed + seed // 7) % 7]
    return small(4, **settings, activation=activation, lr=0.002, adam_eps=1e-2), env


def native(cfg, env, chosen=LIBRARIES[-1]):
    with mock.patch.object(library, "usable", return_value=[chosen]):
        return make_learner(cfg.replace(kernels="native"), env=env)


def midway(learner):
    """A state in which no bias, moment or count is still 0, and a rollout from it."""
    rng = np.random.default_rng(0)

    def used(x):
        return x + (0.01 * rng.random(x.shape, np.float32) if x.dtype == jnp.float32 else 3)

    def moved(x):
        return x + 0.3 * rng.standard_normal(x.shape, np.float32) / len(x) ** 0.5

    def start(key):
        state = learner.init(key)
        return learner.collect(
            state.replace(
                params=jax.tree.map(moved, state.params),
                rule_state=jax.tree.map(used, state.rule_state),
                obs_moments=jax.tree.map(used, state.obs_moments),
                update=state.update + 1,
            )
        )

    return jax.jit(start)(KEY)


def outputs(policy, rollout):
    roles = ("actor", "critic")
    return [policy.network(role, rollout.obs, (), rollout.start)[0] for role in roles]


def through_kernels(learner, chosen):
    def both(state, rollout):
        policy = NativePolicy.of(learner.policy(state), chosen, learner.cfg.activation)
        return outputs(policy, rollout), learner.update(state, rollout)

    return jax.jit(both)


def by_definition(learner):
    return jax.jit(lambda s, r: (outputs(learner.policy(s), r), learner.update(s, r)))


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in range(21)]
)
def test_any_network_and_options_give_what_jax_gives(seed):
    cfg, env = drawn(seed)
    plain = make_learner(cfg.replace(kernels="xla"), env=env)
    state, rollout = midway(plain)
    wanted = by_definition(plain)(state, rollout)
    assert is_finite(wanted)
    assert distance(wanted[1][0].params, state.params) > 1e-4
    for chosen in LIBRARIES:
        found = through_kernels(native(cfg, env, chosen), chosen)(state, rollout)
        assert_close(found[1][0].params, wanted[1][0].params, atol=2e-6)
        assert_close(found, wanted, atol=2e-5, rtol=2e-4)


def spoiled(state, rollout):
    """Each way in which a number can go wrong, in a sample that counts and in one that does not."""
    rollout = rollout.replace(valid=rollout.valid.at[1].set(False))
    for bad in (jnp.nan, jnp.inf, -jnp.inf, 1e30):
        fields = ["obs", "reward", "value", "log_prob"]
        for name in fields + ["action"] * (rollout.action.dtype == jnp.float32):
            for time in (0, 1):
                changed = {name: getattr(rollout, name).at[time, 0].set(bad)}
                yield (name, time, bad), state, rollout.replace(**changed)
        leaves, tree = jax.tree.flatten(state.params)
        for i, leaf in enumerate(leaves):
            changed = [*leaves[:i], leaf.at[(0,) * leaf.ndim].set(bad), *leaves[i + 1 :]]
            yield ("params", i, bad), state.replace(params=tree.unflatten(changed)), rollout
    yield "no sample", state, rollout.replace(valid=rollout.valid & False)
    yield "huge rate", state.replace(settings=state.settings | {"lr": jnp.float32(1e30)}), rollout


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["tanh", "relu", "elu", "gelu"])
def test_what_is_not_finite_ends_a_run_just_where_it_does_in_jax(activation):
    space = Discrete(3) if activation in ("tanh", "elu") else Box(-1, 1, (2,))
    options = {"activation": activation, "value_clip": 0.1, "ent_coef": 0.1, "adam_eps": 1e-2}
    cfg, env = small(4, hidden=(17, 8), **options), Noise(space)
    plain = make_learner(cfg.replace(kernels="xla"), env=env)
    definition = jax.jit(plain.update)
    kernels = [jax.jit(native(cfg, env, chosen).update) for chosen in LIBRARIES]
    outcomes = set()
    for case, state, rollout in spoiled(*midway(plain)):
        wanted = definition(state, rollout)[0]
        outcomes.add(bool(wanted.diverged))
        for update in kernels:
            found = update(state, rollout)[0]
            assert found.diverged == wanted.diverged, case
            assert_close(found.params, wanted.params, nan=bool(wanted.diverged))
    assert outcomes == {False, True}


@pytest.mark.slow
def test_each_run_of_nested_vmaps_is_the_run_alone():
    """The inner runs share the state but for its settings, and all share the rollout."""
    cfg = small(4, num_envs=40, target_kl=1e-7, update_epochs=3, normalize_advantages=None)
    learner = native(cfg, Noise(Discrete(3)))
    state, rollout = midway(learner)

    def learned(key, lr):
        return learner.update(learner.set(state.replace(key=key), lr=lr), rollout)[0].rule_state

    keys, rates = jnp.arange(6, dtype=jnp.uint32).reshape(3, 2), jnp.array([1e-5, 0.1])
    many = jax.jit(jax.vmap(jax.vmap(learned, (None, 0)), (0, None)))(keys, rates)
    assert_same(many.optimizer["lr"][0].count, [[9, 5]] * 3)  # only the fast runs stop early
    alone = jax.jit(learned)
    for i, j in np.ndindex(3, 2):
        assert_same(run_of(many, (i, j)), alone(keys[i], rates[j]))


def test_an_array_of_the_wrong_size_is_an_error_and_no_stray_read():
    result = [jax.ShapeDtypeStruct((4,), jnp.float32)]
    widths = np.array([3, 2], np.int64)
    forward = LIBRARIES[-1].kernel("forward", result, widths=widths, activation="tanh", samples=2)
    with pytest.raises(Exception, match="another type or size"):
        jax.block_until_ready(forward(jnp.zeros(5), jnp.zeros((2, 3))))


@pytest.mark.slow
def test_with_many_actions_approx_kl_differs_by_rounding_alone():
    """ρ - 1 - log ρ cancels, so a KL of 1e-7 has few digits. The error does not grow with it."""
    cfg, env = small(4, num_envs=64, num_steps=6, num_minibatches=6), Noise(Discrete(300))
    plain = make_learner(cfg.replace(kernels="xla"), env=env)
    state, rollout = midway(plain)
    updates = [jax.jit(learner.update) for learner in (plain, native(cfg, env))]
    for lr in (1e-3, 0.1):
        wanted, found = (update(plain.set(state, lr=lr), rollout) for update in updates)
        assert_close(found[0].params, wanted[0].params, atol=2e-6)
        assert_close(found[1].approx_kl, wanted[1].approx_kl, atol=5e-9, rtol=1e-5)
    assert wanted[1].approx_kl > 1e-4
