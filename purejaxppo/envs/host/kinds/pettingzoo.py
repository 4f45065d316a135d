"""PettingZoo's parallel environments. Their agents are padded alike, as JaxMARL's are."""

import contextlib
import functools
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from purejaxppo.config.extras import require
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.host.masks import MASK, flat_mask, num_choices
from purejaxppo.envs.host.single import NUMBERS, STATUS, Status
from purejaxppo.envs.host.source import Source, finished
from purejaxppo.envs.host.vectors import Make


class Together(gymnasium.Env):
    """All agents as one environment, in the form that `Status` describes."""

    privileged_obs = ("world_state",)

    def __init__(self, env: Any) -> None:
        if hasattr(env, "agent_iter"):
            raise TypeError("PettingZoo's agents must act at once: give its parallel_env.")
        self.simulator, self._agents = env, list(env.possible_agents)
        self.agents_at_once = count = len(self._agents)
        self.metadata = {"render_modes": ["rgb_array"], **getattr(env, "metadata", {})}
        self.max_episode_steps = getattr(env.unwrapped, "max_cycles", None)
        self._sees = [_unmasked(env.observation_space(agent)) for agent in self._agents]
        self._does = [env.action_space(agent) for agent in self._agents]
        self._obs, self._state = _common_obs(self._sees), _state_space(env)
        world = self._state or spaces.flatten_space(batch_space(self._obs, count))
        one = {"obs": self._obs, "agent": spaces.MultiBinary(count), "world_state": world}
        self.observation_space = batch_space(spaces.Dict(one), count)
        self.action_space = spaces.Tuple([_common_action(self._does)] * count)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        obs, info = self.simulator.reset(seed=seed, options=options)
        self._last = np.zeros((len(self._agents), *self._obs.shape), self._obs.dtype)
        self._status = np.full(len(self._agents), Status.TERMINATED, np.int8)
        return self._seen(obs, info)

    def step(self, action: Any) -> tuple:
        present = set(self.simulator.agents)
        each = zip(self._agents, action, self._does, strict=True)
        actions = {agent: _fitted(x, space) for agent, x, space in each if agent in present}
        obs, rewards, terminated, _, infos = self.simulator.step(actions)
        left = [i for i, x in enumerate(self._agents) if x in present - set(self.simulator.agents)]
        ended = [terminated.get(self._agents[i]) for i in left]
        self._status[left] = np.where(ended, Status.TERMINATED, Status.TRUNCATED)
        seen, info = self._seen(obs, infos)
        paid = [float(rewards.get(agent, 0)) for agent in self._agents]
        info |= _means(infos.values()) | {f"return_{i}": x for i, x in enumerate(paid)}
        over = not self.simulator.agents
        return seen, np.mean(paid), over and all(ended), over and not all(ended), info

    def render(self) -> Any:
        self.simulator.unwrapped.render_mode = self.render_mode
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()

    def _seen(self, obs: dict, infos: dict) -> tuple[dict, dict]:
        """An agent that has left keeps its last observation, which a truncation is valued by."""
        self._status[[agent in self.simulator.agents for agent in self._agents]] = Status.ACTIVE
        count, choices = len(self._agents), num_choices(self.action_space[0])  # type: ignore[index]
        mask, masks = np.zeros((count, choices), bool), len(set(map(num_choices, self._does))) > 1
        for i, (agent, sees, does) in enumerate(
            zip(self._agents, self._sees, self._does, strict=True)
        ):
            legal = infos.get(agent, {}).get(MASK)
            if (own := obs.get(agent)) is not None:
                legal = own.get(MASK, legal) if isinstance(own, dict) else legal
                own = _unmasked(own) if sees == self._obs else spaces.flatten(sees, _unmasked(own))
                self._last[i, : len(own)] = own
            if choices:
                mask[i, : num_choices(does)], masks = (
                    flat_mask(legal, does),
                    masks or legal is not None,
                )
        world = self.simulator.state() if self._state else self._last.ravel()
        seen = {"obs": self._last.copy(), "agent": np.eye(count, dtype=np.int8)}
        seen["world_state"] = np.stack([world] * count)
        return seen, {STATUS: self._status.copy()} | ({MASK: mask.ravel()} if masks else {})


class Named(Source):
    is_own = False

    def single(self, drawn: bool) -> Make:
        arguments = {**self.env_params, **({"render_mode": "rgb_array"} if drawn else {})}
        spec = _registry()[self.env.partition("/")[2]]
        return functools.partial(_made, spec, arguments, self.max_episode_steps, drawn)


def names() -> list[str]:
    return list(_registry())


def kind(name: str) -> type[Source]:
    if name.startswith("mpe/"):
        require("mpe2", extra="mpe")
    if name not in _registry():
        raise unknown_name("parallel environment", name, names())
    return Named


def _registry() -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        require("mpe2", extra="mpe")  # which registers the particle tasks
    return require("pettingzoo", extra="pettingzoo").parallel_registry


def _made(spec: Any, arguments: dict, limit: int | None, drawn: bool) -> gymnasium.Env:
    return finished(Together(spec.make(**arguments)), limit, drawn)


def _unmasked(given: Any) -> Any:
    """An observation or its space without the mask. A dict of one other part is that part."""
    if not isinstance(given, dict | spaces.Dict) or MASK not in list(given):
        return given
    rest = {name: x for name, x in given.items() if name != MASK}
    return type(given)(rest) if len(rest) > 1 else rest.popitem()[1]


def _common_obs(each: list) -> Any:
    if isinstance(each[0], spaces.Box) and each[0].shape and all(x == each[0] for x in each):
        return each[0]
    return spaces.Box(-np.inf, np.inf, (max(map(spaces.flatdim, each)),))


def _common_action(each: list) -> Any:
    if all(x == each[0] for x in each):
        return each[0]
    if all(isinstance(x, spaces.Discrete) and not x.start for x in each):
        return max(each, key=lambda x: x.n)
    if not all(isinstance(x, spaces.Box) and len(x.shape) == 1 for x in each):
        raise TypeError(f"unlike agents must all have a Discrete or all a flat Box, not {each}.")
    low, high = min(x.low.min() for x in each), max(x.high.max() for x in each)
    return spaces.Box(low, high, max(x.shape for x in each))


def _fitted(action: Any, space: Any) -> Any:
    if isinstance(space, spaces.Box) and space.shape:
        return np.clip(action[: space.shape[0]], space.low, space.high).astype(space.dtype)
    return action


def _state_space(env: Any) -> Any:
    """That of `state()`, or None if it has none."""
    if isinstance(space := getattr(env, "state_space", None), spaces.Box):
        return space
    env.reset()
    with contextlib.suppress(NotImplementedError):
        return spaces.Box(-np.inf, np.inf, np.shape(env.state()))


def _means(infos: Any) -> dict[str, float]:
    """Of each number, over the agents that give it."""
    each = [x for x in infos if isinstance(x, dict)]
    names = {name for x in each for name, value in x.items() if isinstance(value, NUMBERS)}
    return {name: float(np.mean([x[name] for x in each if name in x])) for name in sorted(names)}
