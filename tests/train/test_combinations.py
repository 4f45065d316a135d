"""Every pair of features trains, with first ratios of 1, or is refused by name."""

import collections
import functools
import itertools

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from purejaxppo import Agent, TimeStep, make_learner, make_train
from purejaxppo.extensions import RND, Curriculum, Distill, Lagrangian, Mirror
from tests.helpers import KEY, assert_close, is_finite, small
from tests.toys import Bandit, Counter, Everything, Walk, static
from tests.train.test_own_parts import Net, Remembering

pytestmark = pytest.mark.slow

PEDALS = Box(-1.0, 2.0, (2,))
SPACES = {
    "discrete": Discrete(3),
    "multi": MultiDiscrete([2, 3]),
    "mixed": Dict(gear=Discrete(3), pedals=PEDALS),
}


@struct.dataclass
class Arena:
    """An image and a vector, labelled endings and a cost, for any kind of action and of game."""

    wind: float = 0.1
    drag: float = 0.0
    actions: str = static("discrete")
    game: str | None = static(None)
    masks: bool = static(False)
    max_episode_steps, num_players = 6, 2

    @property
    def action_space(self):
        return SPACES.get(self.actions, PEDALS)

    @property
    def num_agents(self):
        return 2 if self.game in ("agents", "unlike agents") else None

    @property
    def exploration_priors(self):
        if self.actions in ("discrete", "multi"):
            chances = [0.6, 0.3, 0.1] if self.actions == "discrete" else [0.9, 0.1]
            return {1: {0: distrax.Categorical(probs=np.array(chances))}}
        return {1: {1: distrax.Beta(2.0, 3.0) if self.actions == "beta" else distrax.Normal(0, 1)}}

    def reset(self, key):
        return jnp.zeros(()), self._seen(key, 0.0)

    def step(self, key, x, action):
        x += self.wind - self.drag + 0.1 * sum(map(jnp.mean, jax.tree.leaves(action)))
        reward = jnp.cos(x + jnp.arange(2)) if self.game else jnp.cos(x)
        ending = {"terminated": x > 0.9, "ending": 1, "info": {"cost": x}}
        return x, self._seen(key, x).replace(reward=reward, **ending)

    def _seen(self, key, x):
        agents = (2,) if self.num_agents else ()
        noise = jax.random.uniform(key, (*agents, 32))
        obs = {"image": noise.reshape(*agents, 4, 4, 2), "secret": noise[..., :2] + x}
        return TimeStep(
            obs,
            action_mask=noise[..., : 3 + 2 * (self.actions == "multi")] > 0.3
            if self.masks
            else None,
            active=noise[..., 9] > 0.3 if agents else None,
            player=noise[10] > 0.5 if self.game == "turns" else None,
        )


class Ratios:
    """Reports how far the first ratios lie from 1."""

    def on_batch(self, params, state, batch, policy):
        gaps = policy.outputs(batch).dist.log_prob(batch.action) - batch.log_prob
        return state, batch, {"gap": jnp.abs(gaps * batch.mask).max()}


def plain_rule(params, state, batch, context):
    grads, _ = jax.grad(context.loss, has_aux=True)(params, batch, context.key)
    return jax.tree.map(lambda x, g: x - context.lr * g, params, grads), state, {}


# Each option's values beside "off".
SETTINGS = {
    "action_repeat": [2],
    "stagger_starts": [True],
    "eval_every": [2],
    "eval_actions": ["sample"],
    "eval_env_params": [(("wind", 0.2),)],
    "eval_opponent": ["random"],
    "score": ["cost"],
    "opponent_pool": [2],
    "value_clip": [0.2],
    "final_ent_coef": [0.01],
    "final_clip_eps": [0.1],
    "kl_limit": [1e-4],
    "noise_correlation": [0.9],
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
    "normalize_advantages": ["running", "batch", None],
    "reward_scale": [0.1],
    "torso": ["cnn"],
    "layer_norm": [True],
    "share_torso": [True],
    "rnn": ["gru", "lstm", "transformer"],
    "rnn_layers": [2],
    "min_std": [0.1],
    "state_dependent_std": [True],
    "actor_obs": ["image"],
    "dtype": ["bfloat16"],
}
EXTENSIONS = ("RND", "Lagrangian", "Curriculum", "Mirror", "Distill")
OPTIONS = (
    SETTINGS
    | {name: [True] for name in (*EXTENSIONS, "History", "Noise")}
    | {name: [True] for name in ("masks", "randomize", "optimizer", "extra_loss")}
    | {
        "Delay": ["action", "obs"],
        "actions": ["multi", "gaussian", "tanh", "beta", "mixed"],
        "game": ["agents", "unlike agents", "turns"],
        "rule": ["trpo", "own"],
        "agent": ["plain", "recurrent"],
    }
)
GAUSSIANS = [("actions", kind) for kind in ("gaussian", "tanh", "mixed")]
# What has a meaning only beside one of some others.
NEEDS = {
    "lr_halve_after": [("target_kl", 1e-4)],
    "rnn_layers": [("rnn", kind) for kind in OPTIONS["rnn"]],
    "min_std": GAUSSIANS,
    "state_dependent_std": GAUSSIANS,
    "opponent_pool": [("game", kind) for kind in OPTIONS["game"]],
    "eval_opponent": [("game", kind) for kind in OPTIONS["game"]],
}
MEMORIES = [*NEEDS["rnn_layers"], ("agent", "recurrent")]
BOXES = [("actions", kind) for kind in ("gaussian", "tanh", "beta")]


def each_with(first, others):
    """A name stands for all its values."""
    values = (
        [
            pair
            for x in side
            for pair in ([(x, v) for v in OPTIONS[x]] if isinstance(x, str) else [x])
        ]
        for side in (first, others)
    )
    return list(map(frozenset, itertools.product(*values)))


# The combinations that are refused, by a word of the error.
REFUSED = {
    "target_kl": each_with(["rule"], ["target_kl"]),
    "adaptive_kl": each_with(["rule"], ["adaptive_kl"]),
    "optimizer": each_with([("rule", "own")], ["optimizer"]),
    "share_torso": each_with(["share_torso"], [("rule", "trpo"), "agent"]),
    "game of turns": each_with([("game", "turns")], ["Delay", "action_repeat"]),
    "action_mask": each_with(["masks"], BOXES),
    "late action": each_with(["masks"], [("Delay", "action")]),
    "explore_coef": each_with(["explore_coef"], [("actions", "mixed")]),
    "Mirror": [
        *each_with(["Mirror"], [("actions", "mixed")]),
        frozenset({("Mirror", True), ("masks", True), ("actions", "multi")}),
    ],
}
# These are allowed, but left to `test_memory_in_games.py`, which follows each seat's memory.
ELSEWHERE = [
    *each_with(["opponent_pool"], MEMORIES),
    *each_with([("game", "turns")], [*MEMORIES, "History"]),
]
NEVER = [combination for each in (*REFUSED.values(), ELSEWHERE) for combination in each]


def has_meaning(on):
    items = set(on.items())
    lacks = any(name in on and items.isdisjoint(needs) for name, needs in NEEDS.items())
    return not lacks and not any(map(items.issuperset, NEVER))


def with_needs(on):
    """Each way to give `on` what it needs, without a change to it."""
    for more in itertools.product(*(NEEDS[name] for name in on if name in NEEDS)):
        yield dict(more) | on


def pairs_of(on):
    return set(itertools.combinations(sorted(on.items()), 2))


VALUES = [(name, value) for name, values in sorted(OPTIONS.items()) for value in values]
PAIRS = [(a, b) for a, b in itertools.combinations(VALUES, 2) if a[0] != b[0]]


@functools.cache
def covering():
    """Configs that hold every pair that has a meaning. Each takes the missing ones while it can."""
    missing = [pair for pair in PAIRS if any(map(has_meaning, with_needs(dict(pair))))]
    found = []
    while missing:
        # The values that miss the most pairs go first, so that few configs need to be large.
        left = collections.Counter(itertools.chain(*missing))
        missing.sort(key=lambda pair: -left[pair[0]] - left[pair[1]])
        on = {}
        for pair in missing:
            if all(on.get(name, value) == value for name, value in pair):
                on = next(filter(has_meaning, with_needs(on | dict(pair))), on)
        found.append(on)
        missing = [pair for pair in missing if not set(pair) <= set(on.items())]
    return found


def build(on, updates=2):
    actions, game = on.get("actions", "discrete"), on.get("game")
    env = Arena(actions=actions, game=game, masks="masks" in on)
    family = {"action_dist": actions if actions in ("tanh", "beta") else "gaussian"}
    settings = {name: on[name] for name in SETTINGS if name in on} | family
    settings["eval_env_params"] = dict(settings.get("eval_env_params", ()))
    settings["algorithm"] = "trpo" if on.get("rule") == "trpo" else "ppo"
    settings["share_agents"] = game != "unlike agents"
    wrappers = {"Delay": {"of": on.get("Delay")}, "Noise": {}, "History": {"length": 2}}
    settings["wrappers"] = {name: x for name, x in wrappers.items() if name in on}
    if on.get("rnn") == "transformer":
        settings["attention_window"] = 3

    def teacher():
        learner = make_learner(small(**family), env=env)
        return jax.jit(lambda: learner.policy(learner.init(KEY)))()

    extensions = {
        "RND": lambda: RND(width=8),
        "Lagrangian": lambda: Lagrangian(limit=1.0, width=8),
        "Curriculum": lambda: Curriculum("drag", start=0, end=0.1, threshold=-9, episodes=1),
        "Mirror": lambda: Mirror(obs=lambda x: x | {"secret": -x["secret"]}, action=lambda x: x),
        "Distill": lambda: Distill(teacher=teacher()),
    }
    parts = {
        "randomize": lambda key: {"wind": jax.random.uniform(key) / 5},
        "optimizer": optax.rmsprop,
        "extra_loss": lambda params, batch, outputs, key: (1e-3 * outputs.value.mean(), {}),
        "agent": Agent(critic=Net(1) if on.get("agent") == "plain" else Remembering(1)),
    }
    return make_train(
        small(updates, rnn_size=8, eval_episodes=4, hidden=(8,), **settings),
        env=env,
        update_rule=(lambda params: (), plain_rule) if on.get("rule") == "own" else None,
        extensions={"ratios": Ratios()} | {k: x() for k, x in extensions.items() if k in on},
        **{name: part for name, part in parts.items() if name in on},
    )


def test_the_cover_holds_every_pair_but_those_that_are_refused_or_lack_what_they_need():
    covered = set().union(*map(pairs_of, covering()))
    assert all(map(has_meaning, covering()))
    for pair in set(PAIRS) - covered:
        assert not any(map(has_meaning, with_needs(dict(pair))))
    assert len(covered) > 0.95 * len(PAIRS)


@pytest.mark.parametrize("index", range(len(covering())))
def test_each_trains_under_vmap_with_first_ratios_of_one(index):
    on = covering()[index]
    train, is_trpo = build(on), on.get("rule") == "trpo"
    # At a rate of 0, the ratios of every minibatch are first ones.
    name = "max_kl" if is_trpo else "lr"
    rates = jnp.array([1e-30 if is_trpo else 0.0, 1e-3])
    outs = jax.jit(jax.vmap(train))(jax.random.split(KEY, 2), **{name: rates})
    assert is_finite((outs.policy, outs.metrics, outs.evals))
    assert not outs.metrics.diverged.any()
    rounding = 0.02 if "dtype" in on else 1e-4
    assert_close(outs.metrics.info["ratios/gap"], 0, atol=rounding)
    assert_close(outs.metrics.approx_kl[0], 0, atol=rounding**2 + 1e-6)
    jax.clear_caches()


@pytest.mark.parametrize("word", REFUSED)
def test_the_other_pairs_are_refused_by_name(word):
    for combination in REFUSED[word]:
        with pytest.raises(ValueError, match=word):
            build(next(with_needs(dict(combination))))


@pytest.mark.parametrize("name", sorted(NEEDS.keys() - {"rnn_layers"}))
def test_an_option_without_what_it_needs_is_refused_by_name(name):
    with pytest.raises(ValueError, match=name):
        build({name: OPTIONS[name][0]})


UNBOUNDED = Bandit(lambda sign, action: 0.0, Box(0, float("inf"), (1,)))
OWN_RULE = (lambda params: (), plain_rule)


@pytest.mark.parametrize(
    ("settings", "parts", "reason"),
    [
        ({"algorithm": "trpo", "share_torso": True}, {}, "TRPO cannot use share_torso"),
        ({"algorithm": "trpo", "target_kl": 0.1}, {}, "bounded by max_kl"),
        ({"algorithm": "trpo", "adaptive_kl": 0.1}, {}, "bounded by max_kl"),
        ({"clip_eps": None, "final_clip_eps": 0.1}, {}, "clip_eps goes, which is off"),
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
