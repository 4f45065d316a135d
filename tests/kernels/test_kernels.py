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
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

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
# What each seed has besides. The first seven are plain, and have every depth, size and activation.
BOX, GRID = Box(-1, 1, (3,)), {"torso": "cnn", "shape": (6, 5, 3)}
LAYERS = [
    *[{}] * 7,
    {"rnn": "gru", "rnn_size": 17, "layer_norm": True, "kind": "floats"},
    {"rnn": "lstm", "rnn_layers": 2, "rnn_size": 5, "action_dist": "tanh", "space": BOX},
    {"rnn": "mingru", "rnn_layers": 2, "rnn_size": 33, "share_torso": True, "critic_l2": 0.01},
    {"rnn": "gru", "rnn_size": 64, "hidden": (), "kind": "sparse", "normalize_obs": True},
    {"rnn": "lstm", "rnn_size": 32, "num_steps": 70, "num_envs": 20, "kind": "choice"},
    GRID | {"kind": "sparse", "normalize_obs": True, "layer_norm": True, "hidden": (33,)},
    GRID | {"kind": "floats", "rnn": "mingru", "rnn_size": 8, "critic_hidden": ()},
    GRID | {"kind": "sparse", "normalize_obs": False, "share_torso": True, "shape": (2, 9, 12)},
    GRID | {"kind": "dense", "normalize_obs": True, "shape": (4, 7), "hidden": ()},
    {"action_dist": "tanh", "space": BOX, "ent_coef": 0.5, "state_dependent_std": True},
    {"share_torso": True, "critic_lr": 0.003, "layer_norm": True, "hidden": (100, 15, 16)},
    {"extensions": [{"RND": {"width": 8}}], "target_kl": 1e-5, "update_epochs": 3},
    {"kind": "sparse", "normalize_obs": True, "hidden": (130,), "extensions": [{"RND": {}}]},
    {"kind": "mixed", "normalize_obs": True, "hidden": (17,)},
    {"share_torso": True, "head_hidden": (17, 5), "layer_norm": True, "critic_l2": 0.01},
    {"share_torso": True, "critic_hidden": (9,), "rnn": "gru", "rnn_size": 17},
    {"head_hidden": (33,), "hidden": (), "kind": "sparse", "normalize_obs": True},
]
QUICK = (0, 1, 7, 8)


class Noise:
    """Random observations, masks, rewards and endings, of any shape."""

    def __init__(self, action_space, kind="floats", shape=(5,), masked=False, num_agents=None):
        self.action_space, self.num_agents = action_space, num_agents
        self.kind, self.shape, self.masked = kind, shape, masked
        if kind in ("choice", "mixed"):
            mixed = Dict(a=Box(0, 1, shape, bool), b=Discrete(9))
            self.observation_space = mixed if kind == "mixed" else mixed["b"]

    def reset(self, key):
        return (), self.step(key, (), None)[1].replace(reward=0.0)

    def step(self, key, state, action):
        agents = () if self.num_agents is None else (self.num_agents,)
        u = jax.random.uniform(key, (*agents, np.prod(self.shape) + 32))
        x, spare, ending = 4 * u[..., :-32] - 2, u[..., -32:], u.ravel()[-1]
        x, choice = x.reshape(*agents, *self.shape), (9 * spare[..., 28]).astype(int)
        obs = {"floats": x, "sparse": x > 1.7, "dense": x > 0, "dict": {"a": x > 0, "b": spare}}
        obs |= {"choice": choice, "mixed": {"a": x > 1.7, "b": choice}}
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
    own = dict(LAYERS[seed])
    space = own.pop("space", spaces[seed % 3])
    if "rnn" in own:
        settings |= {"num_envs": 2 * size, "num_minibatches": 2}
    if isinstance(space, Box):
        settings |= {"state_dependent_std": seed % 2 == 0, "min_std": one_of(None, 0.3)}
    env = Noise(
        space,
        kind=own.pop("kind", ("floats", "sparse", "dict", "dense")[seed % 4]),
        shape=own.pop("shape", (one_of(1, 4, 17, 70, 200),)),
        masked=not isinstance(space, Box) and seed % 2 == 0,
        num_agents=one_of(None, None, 2),
    )
    activation = ACTIVATIONS[(seed + seed // 7) % 7]
    if own.get("share_torso"):
        settings["critic_hidden"] = None
    return small(4, **settings | own, activation=activation, lr=0.002, adam_eps=1e-2), env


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
        state, rollout = learner.collect(
            state.replace(
                params=jax.tree.map(moved, state.params),
                rule_state=jax.tree.map(used, state.rule_state),
                obs_moments=jax.tree.map(used, state.obs_moments),
                update=state.update + 1,
            )
        )
        carry = jax.tree.map(moved, rollout.carry)  # which every other sequence goes on from
        return state, rollout.replace(carry=carry, start=rollout.start.at[0, ::2].set(False))

    return jax.jit(start)(KEY)


def outputs(policy, rollout):
    roles = ("actor", "critic")
    return [policy.network(role, rollout.obs, rollout.carry[role], rollout.start) for role in roles]


def through_kernels(learner, chosen):
    def both(state, rollout):
        policy = NativePolicy.of(learner.policy(state), chosen)
        return outputs(policy, rollout), learner.update(state, rollout)

    return jax.jit(both)


def by_definition(learner):
    return jax.jit(lambda s, r: (outputs(learner.policy(s), r), learner.update(s, r)))


@pytest.mark.parametrize(
    "seed",
    [pytest.param(i, marks=[pytest.mark.slow] * (i not in QUICK)) for i in range(len(LAYERS))],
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
@pytest.mark.parametrize(
    ("activation", "more"),
    [
        ("tanh", {}),
        ("relu", {}),
        ("elu", {"rnn": "gru", "rnn_size": 5}),
        ("gelu", {"layer_norm": True, "action_dist": "tanh"}),
    ],
)
def test_what_is_not_finite_ends_a_run_just_where_it_does_in_jax(activation, more):
    space = Discrete(3) if activation in ("tanh", "elu") else Box(-1, 1, (2,))
    options = {"activation": activation, "value_clip": 0.1, "ent_coef": 0.1, "adam_eps": 1e-2}
    cfg, env = small(4, hidden=(17, 8), **options, **more), Noise(space)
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
@pytest.mark.next
def test_each_run_of_nested_vmaps_is_the_run_alone():
    """The inner runs share the state but for its settings, and all share the rollout."""
    cfg = small(4, num_envs=40, target_kl=1e-7, update_epochs=3, normalize_advantages=None)
    cfg = cfg.replace(rnn="lstm", rnn_size=8)
    learner = native(cfg, Noise(Discrete(3)))
    state, rollout = jax.jit(learner.collect)(midway(learner)[0])

    def learned(key, lr):
        return learner.update(learner.set(state.replace(key=key), lr=lr), rollout)[0].rule_state

    keys, rates = jnp.arange(6, dtype=jnp.uint32).reshape(3, 2), jnp.array([1e-5, 0.1])
    many = jax.jit(jax.vmap(jax.vmap(learned, (None, 0)), (0, None)))(keys, rates)
    assert_same(many.optimizer["lr"][0].count < 9, [[False, True]] * 3)  # the fast runs stop early
    alone = jax.jit(learned)
    for i, j in np.ndindex(3, 2):
        assert_same(run_of(many, (i, j)), alone(keys[i], rates[j]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bias": jnp.zeros(3)}, "another type or size for params/actor/head/bias"),
        ({"bias": jnp.zeros(2, int)}, "another type or size for params/actor/head/bias"),
        ({"bias": None}, "needs params/actor/head/bias"),
        ({"scale": jnp.zeros(2)}, "no use for params/actor/head/scale"),
    ],
)
def test_a_wrong_missing_or_unread_array_is_an_error_that_names_it(change, message):
    network, chosen = "inputs name=actor size=3\nhead name=actor/head size=2", LIBRARIES[-1]
    results = {"weights": jax.ShapeDtypeStruct((chosen.packed_size(network),), jnp.float32)}

    def packed(**head):
        found = chosen.call("pack", {"params/actor/head": head}, results, network=network)
        return float(found["weights"].sum())

    right = {"kernel": jnp.ones((3, 2)), "bias": jnp.ones(2)}
    assert packed(**right) == 8
    with pytest.raises(Exception, match=message):
        packed(**right | change)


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
