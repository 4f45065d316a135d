"""What goes around each single environment, so that all look alike to `Simulators`."""

import copy
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from purejaxppo.envs.host import SimulatorError, described
from purejaxppo.envs.host.layers import attribute, facts
from purejaxppo.envs.host.masks import (
    MASK,
    MASK_NAMES,
    flat_mask,
    is_in_observation,
    masker_of,
    masks_of,
)
from purejaxppo.envs.host.scores import GOES_ON, SO_FAR, game_of, recorded_score, recorder_of
from purejaxppo.nesting import flat

ENDING = "ending"  # in `info`, where it is no metric
STEPS = "purejaxppo/steps"  # in `info`: how many steps an action lasted
ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_NUMBERS = (int, float, np.bool_, np.integer, np.floating)
_NOT_SUMMED = (ENDING, SO_FAR, GOES_ON)
_open: weakref.WeakValueDictionary[int, gymnasium.Env] = weakref.WeakValueDictionary()


class Plain(gymnasium.Wrapper):
    """Next to the user's environment. It puts any mask, and the true score, into `info`."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._recorder, self._masker = recorder_of(env), None
        self._shows_mask = is_in_observation(env.observation_space, env.action_space)
        self._next: tuple | None = None  # a reset that has been made already

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        made, self._next = self._next, None
        if made is None or seed is not None:
            # A vector environment hands on what is left of its own options: an empty dict.
            made = self.env.reset(seed=seed, options=options or None)
        self._masker = self._masker or masker_of(self.env)  # which a reset may have set up
        return made[0], self._with_mask(made[0], made[1], over=False)

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._recorder or "episode" in info:
            score, ended = recorded_score(self._recorder, info)
            info = info if score is None else info | {SO_FAR: score}
            if self._recorder and terminated and not (ended or truncated):
                obs, info = copy.deepcopy(obs), info | {GOES_ON: float(self._goes_on())}
        if info or self._masker or self._shows_mask:
            info = self._with_mask(obs, info, terminated or truncated)
        return obs, reward, terminated, truncated, info

    def _goes_on(self) -> bool:
        """A wrapper has ended the episode. Only its reset shows whether the game ends with it."""
        game, self._next = game_of(self._recorder), self.env.reset()
        return game_of(self._recorder) is game

    def _with_mask(self, obs: Any, info: dict, over: Any) -> dict:
        if name := next((x for x in MASK_NAMES if x in info), None):
            mask = info[name]
        elif self._shows_mask:
            mask = obs[MASK]
        elif self._masker and not over:
            mask = masks_of(self._masker)
        else:
            return info
        return info | {MASK: flat_mask(mask, self.action_space)}


class Flat(gymnasium.ObservationWrapper):
    """A nested observation as one dict, without the parts that are no arrays, such as text."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        parts = flat(env.observation_space)
        self.unreadable = [name for name, x in parts.items() if not isinstance(x, ARRAYS)]
        self._kept = [name for name in parts if name not in self.unreadable]
        self.observation_space = spaces.Dict({name: parts[name] for name in self._kept})

    def observation(self, observation: Any) -> Any:
        parts = flat(observation, self.env.observation_space)
        return {name: parts[name] for name in self._kept}


class Repeated(gymnasium.Wrapper):
    """Outermost. Each action lasts `repeats` steps. Of `info`, it keeps the mask and the numbers.

    They become floats, or a vector environment would round all to the first instance's type.
    """

    def __init__(self, env: gymnasium.Env, repeats: int) -> None:
        super().__init__(env)
        if _open.get(id(env.unwrapped)) is env.unwrapped:
            raise ValueError(
                "the function returned the same environment twice, so that several instances would "
                "step one simulator. It must make a new one at each call."
            )
        _open[id(env.unwrapped)], self._repeats = env.unwrapped, repeats
        self.metadata = dict(env.metadata)  # a vector environment writes into it
        self.resting = False  # then it is neither stepped nor reset, while the others play on
        self._last: Any = None

    @property
    def facts(self) -> dict[str, Any]:
        """What a worker process is asked for."""
        return facts(self) | {"unreadable": attribute(self, "unreadable") or []}

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        if self.resting:
            return self._last, {}
        self._last, info = self.env.reset(**arguments)
        return self._last, {MASK: info[MASK]} if MASK in info else {}

    def step(self, action: Any) -> tuple:
        if self.resting:
            return self._last, 0.0, False, False, {}
        total = 0.0
        sums: dict[str, Any] = {}
        for _ in range(self._repeats):
            self._last, reward, terminated, truncated, info = self.env.step(action)
            total += np.asarray(reward).item() if hasattr(reward, "ndim") else float(reward)
            if self._repeats > 1:
                sums[STEPS] = sums.get(STEPS, 0) + 1
            for name, value in info.items():
                if isinstance(value, _NUMBERS):
                    sums[name] = float(value) + (0 if name in _NOT_SUMMED else sums.get(name, 0))
            if terminated or truncated:
                break
        if MASK in info:
            sums[MASK] = info[MASK]
        return self._last, total, terminated, truncated, sums

    def close(self) -> None:
        _open.pop(id(self.unwrapped), None)
        super().close()


class InWorker(gymnasium.Wrapper):
    """Errors leave as text. Gymnasium waits for ever for one that cannot be pickled."""

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        return _reporting(self.env.reset, **arguments)

    def step(self, action: Any) -> tuple:
        return _reporting(self.env.step, action)

    def render(self) -> Any:
        return _reporting(self.env.render)


def _reporting(method: Callable, *args: Any, **keywords: Any) -> Any:
    try:
        return method(*args, **keywords)
    except Exception as error:
        raise SimulatorError(described(error)) from error
