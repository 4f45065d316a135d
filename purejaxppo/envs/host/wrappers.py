"""`Config.wrappers` in NumPy, around each single environment."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from purejaxppo.envs.host.layers import AGENTS, attribute
from purejaxppo.envs.host.masks import MASK
from purejaxppo.envs.host.trials import LastAction, Trials
from purejaxppo.envs.sensing import on_keys, sensed


class History(gymnasium.Wrapper):
    """As `purejaxppo.wrappers.History`."""

    def __init__(self, env: gymnasium.Env, length: int, keys: Sequence[str] | None) -> None:
        super().__init__(env)
        self._keys, self._past = keys, collections.deque[Any](maxlen=length)
        space = env.observation_space
        self._axis = int(bool(attribute(env, AGENTS)))  # after any axis of agents
        stacked = on_keys(self._stacked_space, keys, space)
        self.observation_space = spaces.Dict(stacked) if isinstance(space, Mapping) else stacked

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        obs, info = self.env.reset(**arguments)
        self._past.extend([_copied(obs)] * (self._past.maxlen or 0))
        return self._stacked(obs), info

    def step(self, action: Any) -> tuple:
        obs, *rest = self.env.step(action)
        self._past.append(_copied(obs))
        return self._stacked(obs), *rest

    def _stacked_space(self, space: Any) -> Any:
        one: Any = batch_space(space, self._past.maxlen or 0)
        if not self._axis:
            return one
        return spaces.Box(one.low.swapaxes(0, 1), one.high.swapaxes(0, 1), dtype=one.dtype)

    def _stacked(self, obs: Any) -> Any:
        return on_keys(lambda _, *past: np.stack(past, self._axis), self._keys, obs, *self._past)


class Noise(gymnasium.ObservationWrapper):
    """As `purejaxppo.wrappers.Noise`."""

    def __init__(self, env: gymnasium.Env, scale: Any, keys: Sequence[str] | None) -> None:
        super().__init__(env)
        self._scale, self._keys = np.asarray(scale), _sensed(env) if keys is None else keys
        self._chance, kinds = np.random.default_rng(), list[str]()
        on_keys(lambda space: kinds.append(space.dtype.kind), self._keys, env.observation_space)
        if "f" not in kinds:
            raise ValueError("Noise would do nothing: no observation that it disturbs is a float.")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if seed is not None:  # a stream apart from the environment's own
            self._chance = np.random.default_rng([seed, 1])
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        def noisy(x: Any) -> Any:
            if (x := np.asarray(x)).dtype.kind != "f":
                return x
            return x + (self._scale * self._chance.standard_normal(x.shape)).astype(x.dtype)

        return on_keys(noisy, self._keys, observation)


class Delay(gymnasium.Wrapper):
    """As `purejaxppo.wrappers.Delay`."""

    def __init__(self, env: gymnasium.Env, steps: int, of: str) -> None:
        super().__init__(env)
        self._late_actions, self._keys = of == "action", _sensed(env)
        self._queue = collections.deque[Any](maxlen=steps + 1)

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        obs, info = self.env.reset(**arguments)
        if self._late_actions and MASK in info:
            raise ValueError("A late action may no longer be legal: use Delay with of='obs'.")
        waiting = _idle(self.action_space) if self._late_actions else _copied(obs)
        self._queue.extend([waiting] * (self._queue.maxlen or 0))
        return obs, info

    def step(self, action: Any) -> tuple:
        if self._late_actions:
            self._queue.append(action)
            return self.env.step(self._queue[0])
        obs, *rest = self.env.step(action)
        self._queue.append(_copied(obs))
        return on_keys(lambda _, late: late, self._keys, obs, self._queue[0]), *rest


KINDS = {kind.__name__: kind for kind in (History, Noise, Delay, LastAction, Trials)}


def _idle(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _idle(part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_idle, space))
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, space.dtype)
    if not isinstance(space, spaces.Box):
        return space.start
    bounded = space.bounded_below & space.bounded_above
    middle = (np.where(bounded, space.low, 0) + np.where(bounded, space.high, 0)) / 2
    return np.clip(middle, space.low, space.high).astype(space.dtype)


def _sensed(env: gymnasium.Env) -> list[str] | None:
    return sensed(env.observation_space, attribute(env, "privileged_obs"))


def _copied(obs: Any) -> Any:
    """An environment may write its next observation into the same array."""
    return on_keys(np.array, None, obs)
