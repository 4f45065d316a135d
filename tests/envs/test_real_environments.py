"""Environments that nobody here wrote."""

import functools
import warnings

import gymnasium
import numpy as np
import pytest

from purejaxppo import Config, evaluate, run
from tests.helpers import KEY, is_finite, small

pytestmark = pytest.mark.slow
quiet = functools.partial(run, progress=False)
# One of each kind of space and of simulator. The others are left to the long tests.
SAMPLE = ("Blackjack-v1", "Taxi-v4", "tabular/CliffWalking-v0", "phys2d/Pendulum-v0", "Hopper-v5")
NAMES = [
    pytest.param(name, marks=[] if name in SAMPLE else pytest.mark.long)
    for name, spec in gymnasium.registry.items()
    if str(spec.entry_point).startswith("gymnasium.envs.")
]


@pytest.mark.parametrize("name", NAMES)
def test_each_of_gymnasiums_own_takes_an_update_and_an_evaluation(name):
    with warnings.catch_warnings(action="ignore"):  # of older versions
        try:
            gymnasium.make(name).close()
        except Exception as error:
            assert name not in SAMPLE
            pytest.skip(f"Gymnasium itself cannot build it: {error}")
        cfg = small(env=f"gymnasium/{name}", num_envs=2, normalize_obs=True, normalize_reward=True)
        out = quiet(cfg)
        played = evaluate(out.policy, cfg.env, KEY, num_episodes=2, max_steps=20)
    assert is_finite((out.policy, out.metrics, played))
    assert not np.any([*out.metrics.diverged, *out.metrics.env_errors, *played.broken])


@pytest.mark.long
@pytest.mark.optimised
@pytest.mark.parametrize("torso", ["mlp", "cnn"])
def test_minigrid_learns_from_its_bytes(torso):
    import minigrid  # noqa: F401

    name = "gymnasium/MiniGrid-Empty-Random-6x6-v0"
    cfg = Config(env=name, actor_obs=["image", "direction"], torso=torso, total_timesteps=40_000)
    assert evaluate(quiet(cfg).policy, name, KEY).returns.mean() > 0.9
