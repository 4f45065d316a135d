"""Images learn alike whatever their type, and wherever their channels and frames lie."""

import functools
import json
import shutil

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from purejaxppo import Config, evaluate, load_policy, resume, run
from purejaxppo.networks import network
from purejaxppo.networks.observations import View
from purejaxppo.train.build import any_learner
from tests.commands import ROOT, python
from tests.helpers import KEY, assert_close, assert_same, collected, small
from tests.toys import Everything


def view_of(shape, dtype=np.float32, **settings):
    space, cfg = Box(0, 255, shape, dtype), Config(torso="cnn", **settings)
    return View.of(jax.ShapeDtypeStruct(shape, dtype), space, cfg, exact=True)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((4, 40, 40), (40, 40, 4)),
        ((3, 210, 160), (210, 160, 3)),
        ((17, 9, 9), (9, 9, 17)),
        ((4, 40, 30, 3), (40, 30, 12)),
        ((4, 3, 64, 96), (64, 96, 12)),
        ((4, 10, 10, 4), (10, 10, 16)),
        ((40, 40, 3, 4), (40, 40, 12)),
        # Grids of the suites, whose channels are last.
        *((x, x) for x in [(10, 10, 10), (6, 7, 2), (8, 8, 119), (4, 5, 26), (5, 9, 26), (9, 7)]),
        *((x, x) for x in [(20, 10, 8), (6, 12, 16), (10, 20, 16), (4, 9, 8)]),
    ],
)
def test_the_channels_are_found(shape, seen, dtype):
    (field,) = view_of(shape, dtype).fields
    assert (field.seen_shape, field.moments_shape) == (seen, seen[2:])


def test_frames_that_a_wrapper_has_stacked_are_channels_whatever_their_shape():
    class Strip(Codes):
        def __init__(self):
            self.observation_space = Box(0, 1, (8, 32))

    def framed():
        return gymnasium.wrappers.FrameStackObservation(Strip(), 4)

    for env, wrappers in ((framed, ()), (Strip, "History")):
        (field,) = any_learner(small(torso="cnn", wrappers=wrappers), env=env).model.view.fields
        assert field.seen_shape == (8, 32, 4)


def test_each_pixel_keeps_its_place_with_its_frames_as_channels():
    frames = np.random.default_rng(0).random((5, 2, 9, 8, 3), np.float32)
    seen = view_of(frames.shape[1:]).inputs(frames, {}, None)
    assert_same(seen, np.concatenate([frames[:, 0], frames[:, 1]], axis=-1))


def test_fixed_images_are_seen_as_before_format_3():
    (floats,), (frames,) = (view_of((4, 9, 9), x, images="fixed").fields for x in ("f4", "u1"))
    assert (floats.seen_shape, floats.standardized) == ((4, 9, 9), True)
    assert (frames.seen_shape, frames.standardized) == ((9, 9, 4), False)


@pytest.mark.parametrize("settings", [{}, {"rnn": "gru"}, {"share_agents": False}])
def test_slices_give_what_the_whole_gives(settings, monkeypatch):
    learner, state, rollout = collected(
        small(torso="cnn", **settings), env=Everything(num_agents=2)
    )
    monkeypatch.setattr(network, "LARGEST_SLICE", 200)
    outputs = jax.jit(lambda: learner.policy(state).outputs(rollout))()
    assert_close(outputs.value, rollout.value)


class Codes(gymnasium.Env):
    """A grid of small codes, of which one cell says which action pays."""

    action_space = Discrete(3)

    def __init__(self, dtype=np.uint8):
        self.observation_space = Box(0, 255, (7, 7, 3), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grid = np.ones((7, 7, 3), self.observation_space.dtype)
        self.grid[3, 3] = self.np_random.integers(3), 5, 10
        return self.grid, {}

    def step(self, action):
        return self.grid, float(action == self.grid[3, 3, 0]), True, False, {}


@pytest.mark.slow
def test_codes_in_bytes_learn_as_floats_do():
    for dtype in (np.uint8, np.float32):
        env = functools.partial(Codes, dtype)
        out = run(Config(total_timesteps=20_000), env=env, progress=False)
        assert evaluate(out.policy, env, KEY).returns.mean() > 0.9


@pytest.mark.slow
def test_a_run_of_format_2_keeps_seeing_bytes_as_it_did(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "saved_runs" / "pixels-of-format-2", tmp_path / "run")
    obs = np.random.default_rng(0).integers(0, 256, (7, 7, 3), np.uint8)
    wanted = json.loads((folder / "expected.json").read_text())
    old = load_policy(folder)
    assert_close(old.distribution(obs)[0].probs, wanted)
    later = resume(folder, env=Codes, total_timesteps=96, progress=False).policy
    assert (later.model, later.obs_moments) == (old.model, {})
    assert load_policy(folder).model == old.model
    cfg = small(torso="cnn", hidden=[2], normalize_obs=True)
    with pytest.raises(ValueError, match="images='fixed'"):
        run(cfg, env=Codes, init_policy=old)
    run(cfg.replace(images="fixed"), env=Codes, init_policy=old, progress=False)


@pytest.mark.long
@pytest.mark.optimised
def test_an_atari_sized_rollout_takes_little_memory_and_the_estimate_knows():
    code = """
import resource, psutil
from purejaxppo import Config, run
cfg = Config(env="gymnasium/ALE/Pong-v5", torso="cnn", hidden=[512], num_envs=32, update_epochs=1)
out = run(cfg.replace(total_timesteps=2 * cfg.steps_per_update), progress=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, out._parallel.memory(False))
"""
    peak, estimate = map(int, python(code).stdout.split())
    assert peak < 2e9
    assert peak / 2 < estimate < 2 * peak


def test_heads_keep_their_precision_on_an_accelerator():
    learner, state, rollout = collected(small(kernels="xla"), env=Everything())

    def loss(params):
        outputs = learner.policy(state).replace(params=params).outputs(rollout)
        return jnp.square(outputs.value).sum() + outputs.dist.entropy().sum()

    traced = jax.jit(jax.value_and_grad(loss)).trace(state.params)
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert text.count("precision = [HIGHEST, HIGHEST]") >= 2
