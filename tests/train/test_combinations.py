"""Every pair of options that can go together does, and the others are refused with a reason."""

import functools
import itertools
import random

import jax
import optax
import pytest
from gymnasium.spaces import Box

from purejaxppo import Agent, make_train
from tests.helpers import KEY, is_finite, small
from tests.toys import Bandit, Counter, Everything, Walk
from tests.train.test_own_parts import Net, Remembering

pytestmark = pytest.mark.slow


def plain_rule(params, state, batch, context):
    grads, _ = jax.grad(context.loss, has_aux=True)(params, batch, context.key)
    return jax.tree.map(lambda x, g: x - context.lr * g, params, grads), state, {}


LONG = pytest.mark.long
# Each option's values beside "off".
SETTINGS = {
    "action_repeat": [2],
    "stagger_starts": [True],
    "eval_every": [2],
    "value_clip": [0.2],
    "explore_coef": [0.1],
    "advantage": ["vtrace"],
    "bootstrap_tail": [False],
    "recompute_advantages": [True],
    "critic_lr": [1e-3],
    "critic_l2": [1e-3],
    "target_kl": [1e-4],
    "lr_halve_after": [1],
    "adaptive_kl": [0.01],
    "normalize_obs": [True],
    "normalize_reward": [True],
    "normalize_value": [True],
    "normalize_advantages": ["batch", None],
    "reward_scale": [0.1],
    "torso": ["cnn"],
    "layer_norm": [True],
    "share_torso": [True],
    "rnn": ["gru", "lstm"],
    "rnn_layers": [2],
    "min_std": [0.1],
    "state_dependent_std": [True],
    "actor_obs": ["image"],
    "dtype": ["bfloat16"],
}
OPTIONS = SETTINGS | {
    "actions": ["multi", "gaussian", "tanh", "beta"],
    "rule": ["trpo", "own"],
    "agents": [2],
    "agent": ["plain", "recurrent"],
    "randomize": [True],
    "optimizer": [True],
    "extra_loss": [True],
}


def has_meaning(on):
    gaussian = on.get("actions") in ("gaussian", "tanh")
    return not (
        ("rule" in on and on.keys() & {"target_kl", "adaptive_kl"})
        or (
            on.get("rule") == "own"
            and on.keys() & {"optimizer", "critic_lr", "recompute_advantages"}
        )
        or ("share_torso" in on and (on.get("rule") == "trpo" or "agent" in on))
        or ("lr_halve_after" in on and "target_kl" not in on)
        or ("rnn_layers" in on and "rnn" not in on)
        or (not gaussian and on.keys() & {"min_std", "state_dependent_std"})
    )


def pairs_of(on):
    return set(itertools.combinations(sorted(on.items()), 2))


@functools.cache
def candidates():
    draw, found = random.Random(0), []
    for _ in range(2000):
        on, wanted = (
            {},
            [name for name in draw.sample(list(OPTIONS), len(OPTIONS)) if draw.random() < 0.7],
        )
        for name in wanted * 2:  # twice, as some have a meaning only beside another
            more = {name: draw.choice(OPTIONS[name])} | on
            on = more if has_meaning(more) else on
        found.append((on, pairs_of(on)))
    return found


def covering():
    """Greedily, configs that hold every pair."""
    missing = set().union(*(pairs for _, pairs in candidates()))
    while missing:
        on, pairs = max(candidates(), key=lambda candidate: len(candidate[1] & missing))
        missing -= pairs
        yield on


COVER = list(covering())


def build(on):
    actions = on.get("actions", "discrete")
    kind = actions if actions in ("discrete", "multi") else "box"
    settings = {name: on[name] for name in SETTINGS if name in on}
    settings["algorithm"] = "trpo" if on.get("rule") == "trpo" else "ppo"
    settings["action_dist"] = actions if kind == "box" else "gaussian"
    parts = {
        "randomize": lambda key: {"wind": jax.random.uniform(key) / 5},
        "optimizer": optax.rmsprop,
        "extra_loss": lambda params, batch, outputs, key: (1e-3 * outputs.value.mean(), {}),
        "agent": Agent(critic=Net(1) if on.get("agent") == "plain" else Remembering(1)),
    }
    return make_train(
        small(3, rnn_size=8, eval_episodes=4, **settings),
        env=Everything(kind=kind, num_agents=on.get("agents"), family=actions),
        update_rule=(lambda params: (), plain_rule) if on.get("rule") == "own" else None,
        **{name: part for name, part in parts.items() if name in on},
    )


def test_the_cover_holds_every_pair_that_has_a_meaning():
    covered = set().union(*map(pairs_of, COVER))
    needs = [{}, {"target_kl": 1}, {"rnn": "gru"}, {"actions": "tanh"}]
    values = [(name, value) for name, values in sorted(OPTIONS.items()) for value in values]
    for pair in itertools.combinations(values, 2):
        helped = (a | b | dict(pair) for a, b in itertools.product(needs, needs))
        if pair[0][0] != pair[1][0] and any(map(has_meaning, helped)):
            assert pair in covered
    assert len(COVER) <= 25


@pytest.mark.parametrize("index", range(len(COVER)))
def test_each_traces_under_vmap(index):
    outs = jax.eval_shape(jax.vmap(build(COVER[index])), jax.random.split(KEY, 2))
    assert outs.metrics.policy_loss.shape == (2, 3)


@pytest.mark.parametrize("index", [0, *(pytest.param(x, marks=LONG) for x in range(1, 6))])
def test_a_sample_trains_and_stays_finite(index):
    outs = jax.jit(jax.vmap(build(COVER[index])))(jax.random.split(KEY, 2))
    assert is_finite((outs.policy, outs.metrics, outs.evals))
    assert not outs.metrics.diverged.any()
    jax.clear_caches()


UNBOUNDED = Bandit(lambda sign, action: 0.0, Box(0, float("inf"), (1,)))
OWN_RULE = (lambda params: (), plain_rule)


@pytest.mark.parametrize(
    ("settings", "parts", "reason"),
    [
        ({"algorithm": "trpo", "share_torso": True}, {}, "TRPO cannot use share_torso"),
        ({"algorithm": "trpo", "target_kl": 0.1}, {}, "bounded by max_kl"),
        ({"algorithm": "trpo", "adaptive_kl": 0.1}, {}, "bounded by max_kl"),
        ({"lr_halve_after": 2}, {}, "target_kl, which is off"),
        ({"algorithm": "trpo"}, {"update_rule": OWN_RULE}, "TRPO would do nothing"),
        ({}, {"update_rule": OWN_RULE, "optimizer": optax.sgd}, "optimizer would do nothing"),
        ({}, {"update_rule": plain_rule}, r"\(init, update\)"),
        ({}, {"optimizer": optax.sgd(0.1)}, "must be a function"),
        (
            {"share_torso": True, "actor_obs": "image", "critic_obs": ("image", "secret")},
            {"env": Everything()},
            "there is one torso",
        ),
        ({"share_torso": True, "critic_hidden": (3,)}, {}, "critic_hidden"),
        ({"share_torso": True}, {"agent": Agent(critic=Net(1))}, "agent="),
        ({"rnn": "gru"}, {"agent": Agent(actor=Net(3), critic=Net(1))}, "replaces both"),
        ({"dtype": "bfloat16"}, {"agent": Agent(actor=Net(3), critic=Net(1))}, "dtype is that"),
        ({"num_minibatches": 8}, {"agent": Agent(actor=Remembering(3))}, "4 sequences"),
        ({"torso": "cnn"}, {}, r"\(height, width\)"),
        ({"actor_obs": "x"}, {}, "not a dict"),
        ({"critic_obs": "x"}, {"env": Everything()}, "the keys are"),
        ({"action_dist": "beta"}, {}, "needs a Box"),
        ({"action_dist": "beta"}, {"env": UNBOUNDED}, "unbounded"),
        ({"action_dist": "tanh"}, {"env": UNBOUNDED}, "unbounded"),
        ({"state_dependent_std": True}, {}, "discrete"),
        ({"min_std": 0.6}, {"env": UNBOUNDED}, "under init_std"),
        ({"explore_coef": 0.1}, {}, "exploration_priors"),
        ({"stagger_starts": True}, {"env": Counter()}, "max_episode_steps"),
    ],
)
def test_a_combination_without_a_meaning_is_refused_with_the_reason(settings, parts, reason):
    with pytest.raises(ValueError, match=reason):
        make_train(small(**settings), **{"env": Walk()} | parts)
