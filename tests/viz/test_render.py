"""`render`: the episode is the one that `evaluate` plays, and the pixels agree with the state."""

import base64
import json
import re
import subprocess
import sys
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageSequence

from purejaxppo import evaluate, make_env, make_learner
from purejaxppo.viz.rendering import canvas, classic, minatar
from purejaxppo.viz.rendering.gif import CAPTION_HEIGHT
from purejaxppo.viz.rendering.render import render
from tests.helpers import KEY, assert_close, small
from tests.toys import Counter, Everything, Walk
from tests.viz.pixels import pixels_in, pixels_of, place_of

pytestmark = pytest.mark.slow


class Shown(Counter):
    """Its picture is its step count in red, and its pay in green."""

    def render(self, state):
        return np.full((4, 6, 3), (state % 256, self.pay, 0), np.uint8)


def untrained(cfg=None, **parts):
    """Random weights, which are quicker to make than a learner's own first ones."""
    learner, random = make_learner(cfg or small(), **parts), np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: learner.policy(learner.init(KEY)))
    params = jax.tree.map(lambda x: random.normal(0, 0.5, x.shape).astype(x.dtype), shapes.params)
    return jax.jit(lambda: learner.policy(learner.init(KEY)).replace(params=params))()


def frames(path):
    with Image.open(path) as gif:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def durations(path):
    with Image.open(path) as gif:
        return [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]


def counts(path):
    return [int(frame[0, 0, 0]) for frame in frames(path)]


def lean(picture):
    """The orange pole's angle, clockwise from upright."""
    x, y = pixels_in(canvas.ORANGE, picture).T
    return np.arctan(np.polyfit(y, x, 1)[0])


@pytest.fixture(scope="module")
def counter():
    return untrained(env=Shown())


@pytest.fixture(scope="module")
def cart_pole():
    return untrained(small(env="CartPole-v1", env_params={"length": 0.25}))


@pytest.fixture
def gif(tmp_path):
    return tmp_path / "new" / "episode.gif"


@pytest.mark.parametrize("ends_by", ["terminated", "truncated"])
def test_an_episode_of_t_steps_has_t_plus_one_frames(counter, gif, ends_by):
    recording = render(counter, gif, env=Shown(ends_by=(ends_by,)), env_params={"pay": 3.0})
    assert (recording.length, recording.episode_return, recording.cut) == (4, 12, False)
    assert counts(recording.path) == [0, 1, 2, 3, 4]
    assert frames(gif)[0][0, 0, 1] == 3
    assert list(gif.parent.iterdir()) == [gif]


def test_the_same_holds_while_training_goes_on(gif):
    learner = make_learner(small(num_steps=6, hidden=(), update_epochs=1), env=Shown())
    step, state = jax.jit(learner.step), jax.jit(learner.init)(KEY)
    for _ in range(2):  # the first update leaves every instance in mid-episode
        state, _ = step(state)
        render(learner.policy(state), gif, env=Shown())
        assert counts(gif) == [0, 1, 2, 3, 4]


def test_each_step_of_a_repeated_action_has_a_frame(gif):
    policy = untrained(small(action_repeat=3), env=Shown())
    assert render(policy, gif, env=Shown(length=7)).episode_return == 7
    assert counts(gif) == list(range(8))


def test_a_still_picture_keeps_its_frames_and_the_caption_moves_on(counter, gif):
    class Still(Counter):
        dt = 0.025

        def render(self, state):
            return jnp.zeros((30, 2, 3), jnp.uint8)

    render(counter, gif, env=Still())
    assert len({frame[-CAPTION_HEIGHT:, :100].tobytes() for frame in frames(gif)}) == 5
    assert len({frame[-CAPTION_HEIGHT:, 100:].tobytes() for frame in frames(gif)}) == 5
    assert sum(durations(gif)[:-1]) == 100


def test_the_episode_always_ends(counter, monkeypatch):
    monkeypatch.setattr("purejaxppo.viz.rendering.render.DEFAULT_MAX_STEPS", 9)
    endless = render(counter, env=Shown(ends_by=()))
    assert (endless.length, endless.cut) == (9, True)
    assert render(counter, env=Shown(), max_steps=3).cut
    assert not render(counter, env=Shown(), max_steps=4).cut


def test_a_state_that_is_not_finite_ends_the_episode_and_is_not_drawn(gif):
    class Faulty(Walk):
        def render(self, x):
            assert np.isfinite(x).all()
            return np.zeros((1, 1, 3), np.uint8)

    recording = render(untrained(env=Walk()), gif, env=Faulty(faults=2.0))
    assert (recording.length, recording.episode_return, recording.cut) == (1, 0, True)
    assert len(frames(gif)) == 2


def test_memory_masks_agents_and_repeats_play_as_in_evaluate():
    class Seen(Everything):
        max_episode_steps = 11

        def render(self, x):
            return np.zeros((1, 1, 3), np.uint8)

    env = Seen(wind=-0.1, num_agents=3)
    policy = untrained(small(rnn="gru", rnn_size=8, action_repeat=2), env=env)
    recording = render(policy, env=env, seed=5, deterministic=False)
    result = evaluate(policy, env, jax.random.key(5), num_episodes=1, deterministic=False)
    assert recording.length == result.lengths[0] == 11
    assert_close(recording.episode_return, result.returns[0])


def test_a_still_shows_five_evenly_spaced_steps(counter, tmp_path):
    recording = render(counter, tmp_path / "still.png", env=Shown(length=8))
    frames = np.hsplit(np.asarray(Image.open(recording.path)), 5)
    assert [frame[..., 0].max() for frame in frames] == [0, 2, 4, 6, 8]
    assert "data:image/png" in recording._repr_html_()


def test_a_recording_shows_itself_in_a_notebook(counter, gif):
    kept, written = render(counter, env=Shown()), render(counter, str(gif), env=Shown())
    assert kept.path is None
    assert kept._repr_html_() == written._repr_html_()
    assert base64.b64encode(gif.read_bytes()).decode() in kept._repr_html_()
    assert len(repr(kept)) < 100


def test_cart_pole_ends_on_the_fallen_pole_at_its_trained_length(cart_pole, gif):
    recording = render(cart_pole, gif)
    result = evaluate(cart_pole, "CartPole-v1", KEY, num_episodes=1)
    pictures = frames(gif)
    assert len(pictures) - 1 == recording.length == result.lengths[0]
    assert abs(lean(pictures[0])) < 0.06
    assert abs(lean(pictures[-1])) > 0.2
    assert set(durations(gif)[:-1]) == {20}

    render(cart_pole, gif, env_params={"length": 0.5}, max_steps=1)
    short, long = (np.ptp(pixels_of(canvas.ORANGE, p[0])[:, 1]) for p in (pictures, frames(gif)))
    assert 1.7 < long / short < 2.1


def test_wrappers_and_subclasses_show_the_true_state(cart_pole, gif):
    from gymnax.environments import CartPole
    from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper

    class Blind(CartPole):
        def get_obs(self, state, params=None, key=None):
            return jnp.zeros(4)

    class Painted(CartPole):
        def render(self, state):
            return np.full((1, 1, 3), state.time, np.uint8)

    class Own(GymnaxWrapper):
        pass

    for env in (LogWrapper(CartPole()), Blind()):
        render(cart_pole, gif, env=env)
        assert abs(lean(frames(gif)[-1])) > 0.2
    render(cart_pole, gif, env=Painted(), max_steps=2)
    assert counts(gif) == [0, 1, 2]
    with pytest.raises(ValueError, match="without the wrapper"):
        render(cart_pole, env=Own(CartPole()))


def picture_of(name, env_params=None, **fields):
    env = make_env(name, **env_params or {})
    state = jax.eval_shape(env.reset, KEY)[0]
    obs = env.env.get_obs(jax.tree.map(lambda x: 0.0, state).replace(**fields))
    return classic.SCENES[type(env.env).__name__].draw(np.array(obs), env.parameters)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_cart_and_its_pole_are_where_the_state_says(side):
    picture = picture_of("CartPole-v1", x=side * 2.4, theta=side * 0.2)
    assert_close(lean(picture), side * 0.2, atol=0.02)
    edge = side * pixels_of(canvas.RED, picture)[:, 0].max()
    assert_close(place_of(canvas.BLUE, picture)[0], edge, atol=3)


def test_the_pendulum_and_the_acrobot_point_where_the_state_says():
    x, y = place_of(canvas.ORANGE, picture_of("Pendulum-v1", theta=2.0))
    assert_close(np.arctan2(-x, y), 2.0, atol=0.03)
    shorter = place_of(canvas.ORANGE, picture_of("Pendulum-v1", {"l": 0.5}, theta=2.0))
    assert 0.45 < np.hypot(*shorter) / np.hypot(x, y) < 0.6

    # The first link is level, and the second stands on it, up to the goal.
    picture = picture_of("Acrobot-v1", joint_angle1=np.pi / 2, joint_angle2=np.pi / 2)
    link = place_of(canvas.GREEN, picture)[1]
    assert_close(place_of(canvas.BLUE, picture), [link / 2, 0], atol=5)
    assert_close(place_of(canvas.ORANGE, picture), [link, link / 2], atol=5)


@pytest.mark.parametrize("name", ["MountainCar-v0", "MountainCarContinuous-v0"])
def test_the_car_climbs_to_the_flag(name):
    valley, goal = (picture_of(name, {"goal_position": 0.3}, position=x) for x in (-0.52, 0.3))
    assert (place_of(canvas.BLUE, goal) - place_of(canvas.BLUE, valley) > 100).all()
    assert_close(place_of(canvas.BLUE, goal)[0], pixels_of(canvas.GREEN, goal)[:, 0].min(), atol=12)


@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_minatar_shows_each_channel_in_its_cell(game):
    env = make_env(f"{game}-MinAtar")
    shape, draw = env.observation_space.shape, minatar.SCENES[type(env.env).__name__].draw
    empty, looks = np.array(draw(np.zeros(shape), {})), set()
    channels = set(range(shape[2])) - ({2, 3} if game == "SpaceInvaders" else set())
    for channel in channels:
        obs = np.zeros(shape)
        obs[2, 7, channel] = 1
        picture = np.array(draw(obs.ravel(), {}))
        assert (np.argwhere((picture != empty).any(axis=-1)) // 32 == (2, 7)).all()
        looks.add(picture.tobytes())
    assert len(looks - {empty.tobytes()}) == len(channels)


def test_breakout_ends_on_the_lost_ball(gif):
    recording = render(untrained(small(env="Breakout-MinAtar")), gif)
    boards = [frame[:-CAPTION_HEIGHT] for frame in frames(gif)]
    assert len(boards) == recording.length + 1
    assert [(160 - place_of(canvas.PAPER, boards[t])[1]) // 32 for t in (0, -1)] == [3, 9]


def test_mistakes_are_named_before_the_episode_is_compiled(counter, gif, monkeypatch):
    monkeypatch.delattr("purejaxppo.train.collectors.compiled.Compiled._started")
    batch = jax.tree.map(lambda x: np.stack([x, x]), counter)
    for cure, policy, out, more in [
        (r"\.gif, or for brax in \.html", counter, gif.with_suffix(".mp4"), {"env": Shown()}),
        ("a page needs a brax", counter, gif.with_suffix(".html"), {"env": Shown()}),
        (r"batch of policies.*x\[0\]", batch, gif, {"env": Shown()}),
        (r"out\.policy", counter.params, gif, {}),
        (r"Counter has no picture.*render\(state\)", counter, gif, {"env": Counter()}),
        (r"trained in Shown.*env=", counter, gif, {}),
        ("max_steps=0", counter, gif, {"env": Shown(), "max_steps": 0}),
        ("seed=0.5", counter, gif, {"env": Shown(), "seed": 0.5}),
        ("Catch-bsuite has no picture", untrained(small(env="Catch-bsuite")), gif, {}),
    ]:
        with pytest.raises(ValueError, match=cure):
            render(policy, out, **more)
    assert not gif.parent.exists()


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (lambda state: np.zeros((4, 4, 3)), "uint8.*not float64"),
        (lambda state: np.zeros((4, 4), np.uint8), r"shape \(4, 4\)"),
        (lambda state: np.zeros((4 + int(state), 9, 3), np.uint8), "same shape"),
    ],
)
def test_a_wrong_picture_is_named_and_leaves_the_old_file(counter, tmp_path, picture, message):
    out = tmp_path / "old.gif"
    out.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        render(counter, out, env=type("Wrong", (Counter,), {"render": staticmethod(picture)})())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_importing_imports_no_suite():
    code = "import sys, purejaxppo.viz.rendering.render; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "PIL" in modules
    assert not {"gymnax", "brax", "mujoco", "matplotlib"} & set(modules)


def test_a_brax_episode_as_a_gif_and_as_a_page(gif):
    policy = untrained(small(env="brax/inverted_pendulum", env_params={"backend": "spring"}))
    recording = render(policy, gif)
    page = render(policy, gif.with_suffix(".html"))
    packed = re.search(r'var system = "(.*?)"', page.path.read_text())[1]
    system = json.loads(zlib.decompress(base64.b64decode(packed)))

    pictures, states = frames(gif), system["states"]["x"]
    assert not recording.cut
    assert len(pictures) == len(states) == recording.length + 1 == page.length + 1
    w, _, y, _ = states[-1]["rot"][1]
    assert abs(2 * np.arctan2(y, w)) > 0.2
    assert_close(lean(pictures[-1]), 2 * np.arctan2(y, w), atol=0.04)
    assert_close(system["opt"]["timestep"], durations(gif)[0] / 1000)
    assert page._repr_html_().startswith('<iframe srcdoc="&lt;!DOCTYPE')


def test_a_playground_episode_shows_the_pole_where_the_state_has_it(gif):
    name = "playground/CartpoleSwingup"
    recording = render(untrained(small(env=name)), gif, max_steps=2)
    first, *_, last = frames(gif)
    assert len(frames(gif)) == recording.length + 1 == 3
    # The pole starts hanging down, where the model's own pose has it upright.
    assert pixels_in(canvas.ORANGE, first)[:, 1].mean() < -10
    assert len(pixels_in(canvas.ORANGE, last)) > 100


def test_only_what_changed_is_stored_and_each_frame_is_still_whole(counter, gif):
    noise = np.random.default_rng(0).integers(0, 4, (240, 240, 3), np.uint8) * 60

    class Marked(Counter):
        def render(self, state):
            pixels = noise.copy()
            pixels[0, state] = pixels[-1, -1 - state] = 255
            return pixels

    render(counter, gif, env=Marked(), max_steps=1)
    short = gif.stat().st_size
    render(counter, gif, env=Marked())
    assert gif.stat().st_size < 1.2 * short
    for step, frame in enumerate(frames(gif)):
        assert_close(frame[:-CAPTION_HEIGHT].astype(int), Marked().render(step), atol=8)
