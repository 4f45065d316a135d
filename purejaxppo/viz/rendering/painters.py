"""Which picture an environment has. A suite is imported only for an environment of its own."""

import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from purejaxppo.envs.adapter import Adapter, Physical
from purejaxppo.envs.compiled import Instance
from purejaxppo.envs.registry import name_of
from purejaxppo.envs.suites.built import Clocked
from purejaxppo.envs.wrapper import Wrapper
from purejaxppo.train.collectors.base import Frame
from purejaxppo.types import PyTree
from purejaxppo.viz.rendering import classic, minatar

if TYPE_CHECKING:
    import mujoco

_DEFAULT_SECONDS = 0.05
_LEAST_WIDTH = 240  # room for the caption


class Painter(NamedTuple):
    draw: Callable[[Instance], Image.Image]
    seconds: float  # that one step takes


def as_drawn(env: Any, frames: Iterator[Frame]) -> tuple[Any, Iterator[Frame]]:
    """The environment and its states, from under the wrappers that have no picture of their own."""
    if not isinstance(env, Wrapper) or hasattr(type(env), "render"):
        return env, frames

    def inner(frame: Frame) -> Frame:
        state = frame.instance.state[0] if env.stateful else frame.instance.state
        return frame._replace(instance=frame.instance.replace(state=state, obs=None))

    return as_drawn(env.env, map(inner, frames))


def painter_for(env: Any) -> Painter:
    painter = None
    if (physics := physics_of(env)) is not None:
        painter = _brax_painter(physics)
    elif isinstance(env, Adapter) and env.name.startswith("gymnax/"):
        painter = _gymnax_painter(env)
    elif _offers_render(env):
        painter = _own_painter(env, lambda state: state)
    elif isinstance(env, Physical) and not isinstance(env, Adapter):
        painter = mujoco_painter(env.model, float(env.dt))  # type: ignore[attr-defined]
    elif (task := _playground_task(env)) is not None:
        painter = mujoco_painter(task.mj_model, float(task.dt))
    if painter is None:
        raise ValueError(
            f"The environment {name_of(env)} has no picture. There are pictures of gymnax's "
            "classic control and MinAtar, and of brax, Playground and a MujocoEnv. For your own "
            "environment, add a method render(state) that returns a uint8 array of shape (height, "
            "width, 3)."
        )
    return painter


def mujoco_painter(model: "mujoco.MjModel", seconds: float) -> Painter:
    """For states that hold the model's data: the first node that has `qpos`, as `mjx.Data` does."""
    import mujoco

    from purejaxppo.viz.rendering.bodies import Bodies

    bodies, data = Bodies(model), mujoco.MjData(model)

    def holds_physics(node: Any) -> bool:
        return hasattr(node, "qpos")

    def draw(now: Instance) -> Image.Image:
        nodes = jax.tree.leaves(now.state, is_leaf=holds_physics)
        physics = next(filter(holds_physics, nodes), None)
        if physics is None:
            raise ValueError(
                "The state cannot be drawn, because nothing in it has the attribute qpos. Keep the "
                "mjx.Data in the state, or give the environment a method render(state)."
            )
        for name in ("qpos", "mocap_pos", "mocap_quat") if model.nmocap else ("qpos",):
            value, place = np.asarray(getattr(physics, name)), getattr(data, name)
            if value.shape != place.shape:
                raise ValueError(
                    f"The state cannot be drawn: its {name} has the shape {value.shape}, and the "
                    f"model's has {place.shape}."
                )
            place[:] = value
        mujoco.mj_kinematics(model, data)
        return bodies.draw(data.xpos[1:], data.xquat[1:])

    return Painter(draw, seconds)


def physics_of(env: Any) -> Any:
    """brax's raw environment, if `env` is one that has a physics system, or else None."""
    is_brax = isinstance(env, Adapter) and env.name.startswith("brax/")
    raw = env.env.unwrapped if is_brax else None
    return raw if hasattr(raw, "sys") else None


def pose_of(instance: Instance) -> tuple[np.ndarray, np.ndarray]:
    """The positions [links, 3] and quaternions [links, 4] of a brax body."""
    links = instance.state.inner.pipeline_state.x
    return np.array(links.pos), np.array(links.rot)


def _playground_task(env: Any) -> Any:
    """Told by its model, since one that a user passes in has no suite in its name."""
    task = getattr(env, "env", None) if isinstance(env, Adapter) else None
    return task if hasattr(task, "mjx_model") else None


def _brax_painter(physics: Any) -> Painter:
    """Two of brax's backends move each link freely, so the joints' angles do not place them."""
    from purejaxppo.viz.rendering.bodies import Bodies  # it imports MuJoCo

    bodies = Bodies(physics.sys.mj_model)
    return Painter(lambda now: bodies.draw(*pose_of(now)), float(physics.dt))


def _gymnax_painter(adapter: Any) -> Painter | None:
    from gymnax.wrappers.purerl import GymnaxWrapper

    from purejaxppo.envs.suites.gymnax import WrappedGymnaxEnv

    layers = [adapter.env]
    while isinstance(layers[-1], GymnaxWrapper):
        layers.append(layers[-1]._env)
    core = layers[-1]
    stock: Any = next(filter(_is_gymnax, type(core).__mro__), object)
    known = {**classic.SCENES, **minatar.SCENES}.get(stock.__name__)
    if known is None and not _offers_render(core):
        return None

    # gymnax's `step` resets at the end, so behind it only the observation shows the last state.
    untouched = all(_is_gymnax(type(layer)) for layer in layers)
    if isinstance(adapter, WrappedGymnaxEnv) and not untouched:
        raise ValueError(
            f"{type(adapter.env).__name__} cannot be drawn: its `step` resets it, and so hides the "
            "last state. Pass the environment without the wrapper, or override `step_env` instead."
        )

    def unclocked(state: PyTree) -> PyTree:
        return state.inner if isinstance(state, Clocked) else state

    if known is None or _offers_render(core):
        return _own_painter(core, unclocked)

    # A subclass may hide or add things, and the picture needs what the original observes.
    observe = jax.jit(lambda state: stock.get_obs(core, unclocked(state), adapter.params))
    values = jax.device_get(adapter.parameters)

    def draw(now: Instance) -> Image.Image:
        obs = now.obs if untouched and now.obs is not None else observe(now.state)
        return known.draw(np.array(obs).ravel(), values)

    return Painter(draw, float(values.get("tau", values.get("dt", known.seconds))))


def enlarged(pixels: np.ndarray) -> Image.Image:
    """Wide enough for a caption."""
    zoom = -(-_LEAST_WIDTH // max(pixels.shape[:2]))
    picture = Image.fromarray(pixels.repeat(zoom, axis=0).repeat(zoom, axis=1))
    margin = max(_LEAST_WIDTH - picture.width, 0) // 2
    return picture.crop((-margin, 0, picture.width + margin, picture.height))


def _is_gymnax(kind: type) -> bool:
    return kind.__module__.startswith("gymnax.")


def _offers_render(env: Any) -> bool:
    """gymnax's `render(state, params)` draws with matplotlib, and so does not count."""
    try:
        inspect.signature(env.render).bind("state")
    except (AttributeError, TypeError):
        return False
    return True


def _own_painter(env: Any, own_state: Callable[[PyTree], PyTree]) -> Painter:
    def draw(now: Instance) -> Image.Image:
        pixels = np.asarray(env.render(own_state(now.state)))
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise ValueError(
                f"{name_of(env)}.render must return a uint8 array of shape (height, width, 3), "
                f"not {pixels.dtype} of shape {pixels.shape}."
            )
        return enlarged(pixels)

    seconds = np.asarray(getattr(env, "dt", None))
    is_number = seconds.shape == () and seconds.dtype.kind in "fi"
    return Painter(draw, float(seconds) if is_number else _DEFAULT_SECONDS)
