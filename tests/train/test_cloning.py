"""`clone` fits each kind of action, in the environment's units, and refuses bad data by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from purejaxppo import Config, TimeStep, clone, make_learner
from tests.helpers import KEY, assert_close, assert_same, distance, run_of

CFG = Config(hidden=(16,))
PEDAL, GEAR = Box(10.0, 30.0, (1,)), Discrete(3, start=-1)
# Far from standard, so that nothing fits without the statistics.
OBS = np.random.default_rng(0).uniform(-1, 1, (600, 2))
RAW = 5000 + 100 * OBS
PEDALS, GEARS = 20 + 8 * OBS[:, :1], np.where(OBS[:, 1] > 0, 1, -1)


class Spaces:
    privileged_obs = None

    def __init__(self, action_space, obs=None):
        self.action_space, self.obs = action_space, np.zeros(2) if obs is None else obs

    def reset(self, key):
        return (), TimeStep(self.obs)

    def step(self, key, state, action):
        return self.reset(key)


@pytest.mark.parametrize(
    "family", ["gaussian", *(pytest.param(x, marks=pytest.mark.slow) for x in ("tanh", "beta"))]
)
def test_a_dict_of_actions_is_fitted_from_the_actors_keys_and_keeps_its_doubt(family):
    env = Spaces(Dict(gear=GEAR, pedal=PEDAL), {"seen": np.zeros(2), "secret": np.zeros(3)})
    env.privileged_obs, cfg = "secret", CFG.replace(action_dist=family)
    policy = clone(cfg, {"seen": RAW}, {"gear": GEARS, "pedal": PEDALS}, KEY, env=env)
    action = jax.vmap(policy.act)({"seen": RAW})[0]
    assert (action["gear"] == GEARS).mean() > 0.97
    assert np.abs(action["pedal"] - PEDALS).mean() < 0.3
    keys = jax.random.split(KEY, 500)
    tried = jax.vmap(lambda key: policy.act({"seen": np.full(2, 5000.0)}, key=key)[0])(keys)
    assert 1.6 < tried["pedal"].std() < 2.4

    learner = make_learner(cfg.replace(critic_hidden=(3,)), env=env)
    first = jax.jit(lambda: learner.policy(learner.init(KEY, init_policy=policy)))()
    assert_close(jax.vmap(first.act)({"seen": RAW})[0], action, atol=1e-4)


def test_under_vmap_each_key_fits_its_own_within_masks_for_the_steps_that_were_asked_for():
    env, choices = Spaces(MultiDiscrete([2, 2])), (OBS > 0).astype(int)
    mask = np.ones((600, 4), bool)
    how = {"env": env, "action_mask": mask, "steps": 200}
    both = jax.jit(jax.vmap(lambda key: clone(CFG, RAW, choices, key, **how)))(
        jax.random.split(KEY)
    )
    assert distance(run_of(both.params, 0), run_of(both.params, 1)) > 0.1
    assert (
        jax.vmap(lambda x, m: run_of(both, 1).act(x, action_mask=m)[0])(RAW, mask) == choices
    ).mean() > 0.95


@pytest.mark.slow
def test_a_memory_learns_from_episodes_of_unlike_lengths():
    """Only an episode's first observation has the cue."""
    lengths, cues = np.arange(80) % 4 + 2, np.random.default_rng(0).integers(2, size=80)
    start = np.concatenate([np.arange(n) == 0 for n in lengths])
    obs = np.repeat(2 * cues - 1, lengths)[:, None] * start[:, None] * np.ones(2)
    cfg, env = CFG.replace(rnn="gru", rnn_size=8), Spaces(Discrete(2))
    policy = clone(cfg, obs, np.repeat(cues, lengths), KEY, env=env, start=start, steps=300)
    for cue in (0, 1):
        actions, carry = [], None
        for seen in [np.full(2, 2.0 * cue - 1), *np.zeros((3, 2))]:
            action, carry = policy.act(seen, carry=carry)
            actions.append(action)
        assert_same(jnp.array(actions), [cue] * 4)


def spoilt(array, value):
    array = np.array(array, float)
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("space", "obs", "actions", "more", "message"),
    [
        (PEDAL, RAW[:, :1], PEDALS, {}, r"obs has shape \(600, 1\); it must have shape \(N, 2\)"),
        (PEDAL, RAW, PEDALS[:, 0], {}, r"actions has shape \(600,\); .* \(600, 1\)"),
        (PEDAL, RAW, PEDALS[1:], {}, r"actions has shape \(599, 1\)"),
        (PEDAL, [[1, 2], [3]], PEDALS, {}, "obs must be one array"),
        (PEDAL, spoilt(RAW, np.nan), PEDALS, {}, "obs is NaN or infinite, in 1 .* first is 7"),
        (PEDAL, RAW, spoilt(PEDALS, np.inf), {}, "actions is NaN or infinite"),
        (PEDAL, RAW, spoilt(PEDALS, 0.5), {}, "outside the Box's bounds, in 1 .* first is 7"),
        (GEAR, RAW, spoilt(GEARS, 2), {}, "no choices of the action space"),
        (GEAR, RAW, spoilt(GEARS, 0.5), {}, "no choices of the action space"),
        (GEAR, RAW, GEARS, {"action_mask": np.tile([1, 1, 0], (600, 1))}, "illegal by action_mask"),
        (Dict(gear=GEAR, pedal=PEDAL), RAW, {"gear": GEARS}, {}, "'pedal': "),
        (Dict(gear=GEAR), RAW, {"gear": spoilt(GEARS, np.nan)}, {}, r"actions\['gear'\] is NaN"),
        (GEAR, RAW[:1], GEARS[:1], {}, "at least two steps"),
        (GEAR, RAW, GEARS, {"rnn": "gru"}, "give start"),
        (GEAR, RAW, GEARS, {"start": np.arange(600) // 30}, "neither true nor false"),
    ],
)
def test_bad_data_is_refused_by_name(space, obs, actions, more, message):
    cfg, keywords = CFG.replace(rnn=more.get("rnn")), {k: more[k] for k in more.keys() - {"rnn"}}
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: clone(cfg, obs, actions, KEY, env=Spaces(space), **keywords))
