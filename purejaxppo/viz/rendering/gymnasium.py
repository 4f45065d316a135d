"""An episode of a Gymnasium environment, in its own pictures."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from purejaxppo.envs.gymnasium.simulators import LENGTH, RETURN, Simulators
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.train.gymnasium import episodes
from purejaxppo.viz.rendering.episode import Frame
from purejaxppo.viz.rendering.painters import Painter, enlarged

_ATARI_FPS = 15  # its 60 frames a second, of which an action lasts four


def painter_for(simulators: Simulators, action_repeat: int) -> Painter:
    """A frame's `instance` is its pixels."""
    rate = simulators.envs.metadata.get("render_fps") or _ATARI_FPS
    return Painter(lambda pixels: enlarged(np.asarray(pixels)), action_repeat / rate)


def frames(policy: Policy, simulators: Simulators, seed: int, max_steps: int) -> Iterator[Frame]:
    """The first picture, and the one after each action. Keys are drawn as `play` does."""
    key = derive(as_key(jax.random.key(seed)), 0)
    steps = episodes(simulators, policy, key, 1)
    pictures = [_pixels(simulators, simulators.obs)]
    simulators.watch = lambda obs: pictures.append(_pixels(simulators, obs))
    yield Frame(pictures.pop(), 0, 0.0, last=False, cut=False)
    for step in steps:
        length, total = int(step.totals[0, LENGTH]), float(step.totals[0, RETURN])
        ended = bool(step.finished[0] or step.broken[0])
        cut = bool(step.broken[0]) or (length >= max_steps and not ended)
        yield Frame(pictures.pop(), length, total, last=ended or cut, cut=cut)
        if ended or cut:
            return


def _pixels(simulators: Simulators, obs: Any) -> Any:
    if (pixels := simulators.frame()) is not None:
        return np.array(pixels)
    if type(simulators.envs.unwrapped).__name__ == "AtariVectorEnv":  # which cannot render
        newest = obs[0, -1]
        return newest if newest.ndim == 3 else np.dstack([newest] * 3)
    raise ValueError("The environment has no picture: it must render in the mode 'rgb_array'.")
