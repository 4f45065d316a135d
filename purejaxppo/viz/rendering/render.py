"""`render`: play one episode, and write it as a GIF, a still, or brax's viewer page."""

import base64
import contextlib
import dataclasses
import html
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from purejaxppo.config.validators import COUNT, Validator, optional
from purejaxppo.envs.registry import full_name
from purejaxppo.files import PathLike, replacing
from purejaxppo.networks.policy import Policy, check_single
from purejaxppo.speed.keys import as_key
from purejaxppo.train.collectors.choice import for_policy
from purejaxppo.train.evaluation import acting, check_fit
from purejaxppo.viz.rendering.gif import write_gif
from purejaxppo.viz.rendering.painters import as_drawn, painter_for, physics_of
from purejaxppo.viz.rendering.strip import write_strip

DEFAULT_MAX_STEPS = 2_500  # Freeway's limit, the longest of the environments that have pictures

_PICTURES = {".gif": write_gif, ".png": write_strip}
_SEED = Validator("a 64-bit whole number", lambda value: type(value) is int and abs(value) < 2**63)


@dataclasses.dataclass(frozen=True)
class Recording:
    """What `render` returns. As the last value of a notebook's cell, it plays.

    Attributes:
        path: the file, or None if it is kept in memory.
        episode_return: the sum of the raw rewards.
        length: in environment steps. There is one frame more.
        cut: whether it was stopped at `max_steps`, or by something not finite.
    """

    path: Path | None
    episode_return: float
    length: int
    cut: bool
    _gif: bytes = dataclasses.field(default=b"", repr=False)  # only where there is no file

    def _repr_html_(self) -> str:
        content = self._gif if self.path is None else self.path.read_bytes()
        kind = "gif" if self.path is None else self.path.suffix.lower()[1:]
        if kind != "html":
            source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
            return f'<img src="{source}" alt="An episode of {self.length} steps">'
        page = html.escape(content.decode())
        return f'<iframe srcdoc="{page}" width="100%" height="480" style="border: 0"></iframe>'


def render(
    policy: Policy,
    out: PathLike | None = None,
    *,
    env: Any = None,
    seed: int = 0,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    env_params: Mapping[str, Any] | None = None,
) -> Recording:
    """Record the episode that `evaluate` plays with `jax.random.key(seed)` and `num_episodes=1`.

    Args:
        policy: the policy of one run.
        out: a `.gif` or `.png` file, or for brax also `.html`. With None, a GIF is kept in memory.
        env: a name or an object, as for `evaluate`. By default, the training environment.
        seed: fixes the start, the environment's chance and any sampled actions.
        deterministic: whether to take the most likely action. By default, `eval_actions` decides.
        max_steps: where to stop an episode that goes on. The default is 2,500.
        env_params: changes to the environment's parameters.
    """
    path = None if out is None else Path(out).expanduser().absolute()
    suffix = ".gif" if path is None else path.suffix.lower()
    if suffix not in (*_PICTURES, ".html"):
        raise ValueError(
            f"Cannot record to {str(out)!r}: end it in .png or .gif, or for brax in .html."
        )
    if path is not None and path.is_dir():
        raise ValueError(f"Cannot record to {str(out)!r}, which is a folder: name a file.")
    check_single(policy, "render")
    seed, policy = _SEED.apply("seed", seed), acting(policy, deterministic)
    max_steps = optional(COUNT).apply("max_steps", max_steps) or DEFAULT_MAX_STEPS

    collector, params = for_policy(
        policy, _training_env(policy) if env is None else env, env_params
    )
    check_fit(policy, collector.task)
    frames = collector.frames(
        collector.actor(policy), params, as_key(jax.random.key(seed)), max_steps
    )
    drawn, episode = as_drawn(collector.task.env_at(params), frames)
    memory = io.BytesIO()
    with contextlib.closing(frames):  # type: ignore[type-var]
        if path is None:
            last = write_gif(memory, episode, painter_for(drawn))
        elif suffix in _PICTURES:
            painter = painter_for(drawn)
            with replacing(path) as partial, partial.open("wb") as file:
                last = _PICTURES[suffix](file, episode, painter)
        elif (physics := physics_of(drawn)) is None:
            raise ValueError(
                f"Cannot record to {str(out)!r}: a page needs a brax environment with a physics "
                "system. End the name in .gif."
            )
        else:
            from purejaxppo.viz.rendering.page import write_page  # it imports brax

            last = write_page(path, episode, physics)
    return Recording(path, last.episode_return, last.step, last.cut, memory.getvalue())


def _training_env(policy: Policy) -> str:
    name, cause = policy.origin.name, ""
    try:
        # A name without a suite is that of a user's class, even if a suite has it too.
        if "/" in name:
            return full_name(name)
    except ValueError as error:
        cause = f" {error}"
    raise ValueError(
        f"The policy was trained in {name}, which cannot be built from its name. Pass the "
        f"environment itself, as in render(policy, env=...).{cause}"
    )
