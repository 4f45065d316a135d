"""`Alike`: one space of observations and one of actions for agents that have unlike ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from purejaxppo.envs.host.masks import MASK_NAMES, flat_mask, num_choices
from purejaxppo.nesting import flat


class Alike:
    """Agents are known by their numbers. What is shorter than the longest is padded."""

    def __init__(self, sees: Sequence, does: Sequence, privileged: Any) -> None:
        """Each agent's spaces, and the keys of the observation that only a critic may see."""
        self._sees, self._does, self.action = sees, does, _common_action(does)
        self._sizes = list(map(num_choices, does))
        self._parts = [_unmasked(flat(space)) for space in sees]
        self.privileged = [privileged] if isinstance(privileged, str) else privileged or ()
        self._same = all(parts == self._parts[0] for parts in self._parts)
        if self._same:
            self.observation = _named({name: _box(x) for name, x in self._parts[0].items()})
        elif self.privileged:
            raise TypeError("privileged_obs needs the same observation space for every agent.")
        else:
            longest = max(sum(map(spaces.flatdim, x.values())) for x in self._parts)
            self.observation = {"obs": spaces.Box(-np.inf, np.inf, (longest,))}

    def observed(self, each: Mapping[int, Any]) -> dict[str, np.ndarray]:
        """With a first axis of agents, and zeros for those that are not in `each`."""
        count = len(self._sees)
        found = {k: np.zeros((count, *x.shape), x.dtype) for k, x in self.observation.items()}
        for agent, obs in each.items():
            given = flat(obs, self._sees[agent])
            parts = {k: _array(x, given[k]) for k, x in self._parts[agent].items()}
            if not self._same:
                parts = {"obs": np.concatenate([x.ravel() for x in parts.values()])}
            for name, x in _named(parts).items():
                found[name][agent, : len(x)] = x
        return found

    def mask(self, given: Sequence) -> np.ndarray | None:
        """End to end, from each agent's own or None. It is None if all is legal for all."""
        sizes = self._sizes
        if not max(sizes) or (len(set(sizes)) == 1 and all(x is None for x in given)):
            return None
        mask = np.zeros((len(sizes), max(sizes)), bool)
        for row, own, space, size in zip(mask, given, self._does, sizes, strict=True):
            row[:size] = flat_mask(own, space)
        return mask.ravel()

    def fitted(self, agent: int, action: Any) -> Any:
        """An action of the common space, in that agent's own."""
        if isinstance(space := self._does[agent], spaces.Box) and len(space.shape) == 1:
            return np.clip(action[: space.shape[0]], space.low, space.high).astype(space.dtype)
        return action


def _unmasked(parts: dict) -> dict:
    return {name: x for name, x in parts.items() if name.partition(".")[0] not in MASK_NAMES}


def _named(parts: dict) -> dict:
    return parts if len(parts) > 1 else {"obs": next(iter(parts.values()))}


def _box(space: Any) -> Any:
    """Choices are seen one-hot."""
    return space if isinstance(space, spaces.Box) and space.shape else spaces.flatten_space(space)


def _array(space: Any, value: Any) -> np.ndarray:
    if isinstance(space, spaces.Box):
        return np.reshape(value, space.shape or 1)
    return np.asarray(spaces.flatten(space, value))


def _common_action(each: Sequence) -> Any:
    if all(x == each[0] for x in each):
        return each[0]
    if all(isinstance(x, spaces.Discrete) and not x.start for x in each):
        return max(each, key=lambda x: x.n)
    if not all(isinstance(x, spaces.Box) and len(x.shape) == 1 for x in each):
        raise TypeError(f"unlike agents must all have a Discrete or all a flat Box, not {each}.")
    low, high = min(x.low.min() for x in each), max(x.high.max() for x in each)
    return spaces.Box(low, high, max(x.shape for x in each))
