"""What goes around each single environment, so that all look alike to `Simulators`."""

import contextlib
import copy
import enum
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from purejaxppo.envs.host import SimulatorError, described
from purejaxppo.envs.host.layers import AGENTS, attribute, facts
from purejaxppo.envs.host.masks import (
    MASK,
    MASK_NAMES,
    flat_mask,
    is_in_observation,
    masker_of,
    masks_of,
)
from purejaxppo.envs.host.scores import GOES_ON, SO_FAR, game_of, recorded_score, recorder_of
from purejaxppo.envs.sensing import EPISODE_ENDED
from purejaxppo.nesting import flat

ENDING = "ending"  # in `info`, where it is no metric
STEPS = "purejaxppo/steps"  # in `info`: how many steps an action lasted
STATUS = "purejaxppo/status"
ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
NUMBERS = (int, float, np.bool_, np.integer, np.floating)
_NOT_SUMMED = (ENDING, SO_FAR, GOES_ON)
_open: weakref.WeakValueDictionary[int, gymnasium.Env] = weakref.WeakValueDictionary()


class Status(enum.IntEnum):
    """Of each agent, as an array under `STATUS` in every `info`, where several act at once.

    Such an environment has their number as `agents_at_once`, and as the first axis of each Box in
    its observation. Its action is a Tuple of one space for each, and its mask has theirs end to
    end. Its reward is the mean of theirs, which `info` has as "return_0" and so on.
    """

    ACTIVE, TERMINATED, TRUNCATED = range(3)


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
        self._core = attribute(env, "simulator") if attribute(env, AGENTS) else env.unwrapped
        if _open.get(id(self._core)) is self._core:
            raise ValueError(
                "the function returned the same environment twice, so that several instances would "
                "step one simulator. It must make a new one at each call."
            )
        _open[id(self._core)], self._repeats = self._core, repeats
        self.metadata = dict(env.metadata)  # a vector environment writes into it
        self.resting = False  # then it is neither stepped nor reset, while the others play on
        self._last: Any = None

    @property
    def facts(self) -> dict[str, Any]:
        """What a worker process is asked for."""
        return facts(self) | {
            "unreadable": attribute(self, "unreadable") or [],
            AGENTS: attribute(self, AGENTS),
        }

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        if self.resting:
            return self._last, {}
        self._last, info = self.env.reset(**arguments)
        return self._last, _arrays(info)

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
                if isinstance(value, NUMBERS):
                    sums[name] = float(value) + (0 if name in _NOT_SUMMED else sums.get(name, 0))
            if terminated or truncated or (info and info.get(EPISODE_ENDED)):
                break
        return self._last, total, terminated, truncated, sums | _arrays(info)

    def render(self) -> Any:
        with contextlib.suppress(NotImplementedError):
            return self.env.render()

    def close(self) -> None:
        _open.pop(id(self._core), None)
        super().close()


class InWorker(gymnasium.Wrapper):
    """Errors leave as text. Gymnasium waits for ever for one that cannot be pickled."""

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        return _reporting(self.env.reset, **arguments)

    def step(self, action: Any) -> tuple:
        return _reporting(self.env.step, action)

    def render(self) -> Any:
        return _reporting(self.env.render)


def _arrays(info: dict) -> dict:
    return {name: info[name] for name in (MASK, STATUS) if name in info} if info else {}


def _reporting(method: Callable, *args: Any, **keywords: Any) -> Any:
    try:
        return method(*args, **keywords)
    except Exception as error:
        raise SimulatorError(described(error)) from error
