"""`Trials` and `LastAction` in NumPy, around each single environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from purejaxppo.envs.host.layers import AGENTS, attribute, facts
from purejaxppo.envs.host.masks import MASK
from purejaxppo.envs.host.scores import GOES_ON, SO_FAR
from purejaxppo.envs.sensing import EPISODE_ENDED, FIRST_RETURN, LAST, LAST_RETURN


class Trials(gymnasium.Wrapper):
    """As `purejaxppo.wrappers.Trials`. A level is the seed of a reset."""

    def __init__(self, env: gymnasium.Env, episodes: int) -> None:
        super().__init__(_of_one_agent(env, "Trials"))
        self._episodes, self._chance = episodes, np.random.default_rng()
        self._max_episode_steps = (limit := facts(env)["limit"]) and episodes * limit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if seed is not None:
            self._chance = np.random.default_rng([seed, 2])
        self._level, self._episode = int(self._chance.integers(2**31)), 0
        self._earlier = self._score = 0.0
        return self.env.reset(seed=self._level, options=options)

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        info = {name: x for name, x in info.items() if name != GOES_ON}
        paid = np.asarray(reward).item()
        # A wrapper inside may know the true score, which is then that of its own episode.
        score = info[SO_FAR] + self._earlier if SO_FAR in info else self._score + paid
        gained, self._score = score - self._score, score
        ended, is_last = bool(terminated or truncated), self._episode + 1 >= self._episodes
        info |= {FIRST_RETURN: gained * (self._episode == 0), LAST_RETURN: gained * is_last}
        info |= {EPISODE_ENDED: ended} | ({SO_FAR: score} if SO_FAR in info else {})
        if is_last or not ended:
            return obs, reward, terminated, truncated, info
        self._episode, self._earlier = self._episode + 1, score
        obs, first = self.env.reset(seed=self._level)
        (self.unwrapped.np_random,) = self._chance.spawn(1)  # the start repeats, and not the dice
        return obs, reward, False, False, info | ({MASK: first[MASK]} if MASK in first else {})


class LastAction(gymnasium.Wrapper):
    """As `purejaxppo.wrappers.LastAction`."""

    def __init__(self, env: gymnasium.Env, reward: bool) -> None:
        super().__init__(_of_one_agent(env, "LastAction"))
        self._reward, inner = reward, env.observation_space
        self._size = spaces.flatdim(env.action_space) + reward + 1
        self._is_vector = isinstance(inner, spaces.Box) and len(inner.shape) == 1
        if self._is_vector:
            self.observation_space = spaces.Box(-np.inf, np.inf, (inner.shape[0] + self._size,))  # type: ignore[index]
            return
        parts = dict(inner) if isinstance(inner, spaces.Dict) else {"obs": inner}
        if LAST in parts:
            raise ValueError(f"LastAction needs the key {LAST!r}, which the observation has.")
        own = spaces.Box(-np.inf, np.inf, (self._size,))
        self.observation_space = spaces.Dict(parts | {LAST: own})

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        obs, info = self.env.reset(**arguments)
        return self._shown(obs, np.zeros(self._size, np.float32)), info

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        ended = info.get(EPISODE_ENDED, False) and not truncated
        parts: Any = spaces.flatten(self.action_space, action), *[reward] * self._reward, ended
        return (
            self._shown(obs, np.hstack(parts, dtype=np.float32)),
            reward,
            terminated,
            truncated,
            info,
        )

    def _shown(self, obs: Any, last: np.ndarray) -> Any:
        if self._is_vector:
            return np.concatenate([obs, last], dtype=np.float32)
        return {**(obs if isinstance(obs, dict) else {"obs": obs}), LAST: last}


def _of_one_agent(env: gymnasium.Env, wrapper: str) -> gymnasium.Env:
    if attribute(env, AGENTS):
        raise ValueError(f"{wrapper} takes several agents only in an environment in JAX.")
    return env
