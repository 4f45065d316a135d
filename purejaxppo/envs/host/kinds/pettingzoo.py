"""PettingZoo's parallel environments. Their agents are padded alike, as JaxMARL's are."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from purejaxppo.config.extras import require
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.host import explained
from purejaxppo.envs.host.agents import Alike
from purejaxppo.envs.host.masks import MASK, MASK_NAMES
from purejaxppo.envs.host.single import ENDING, NUMBERS, STATUS, Status
from purejaxppo.envs.host.source import Source, defaults_of
from purejaxppo.nesting import flat


class Together(gymnasium.Env):
    """All agents as one environment, in the form that `Status` describes."""

    def __init__(self, env: Any) -> None:
        if hasattr(env, "agent_iter"):
            raise TypeError("PettingZoo's agents must act at once: give its parallel_env.")
        self.simulator, self._agents = env, list(env.possible_agents)
        self.agents_at_once = count = len(self._agents)
        self.metadata = {"render_modes": ["rgb_array"], **getattr(env, "metadata", {})}
        self.exploration_priors = getattr(env.unwrapped, "exploration_priors", None)
        sees, does = (list(map(x, self._agents)) for x in (env.observation_space, env.action_space))
        self._alike = Alike(sees, does, getattr(env.unwrapped, "privileged_obs", None))
        self.privileged_obs, self._state = (*self._alike.privileged, "world_state"), _state_of(env)
        own = spaces.Dict(self._alike.observation)
        world = self._state or spaces.Box(-np.inf, np.inf, (count * spaces.flatdim(own),))
        one = {"agent": spaces.MultiBinary(count), "world_state": world, **own}
        self.observation_space = batch_space(spaces.Dict(one), count)
        self.action_space = spaces.Tuple([self._alike.action] * count)

    @property
    def _max_episode_steps(self) -> int:
        return self.simulator.unwrapped.max_cycles

    @_max_episode_steps.setter
    def _max_episode_steps(self, limit: int) -> None:
        self.simulator.unwrapped.max_cycles = limit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        obs, infos = self.simulator.reset(seed=seed, options=options)
        here = [agent in self.simulator.agents for agent in self._agents]
        self._status = np.where(here, Status.ACTIVE, Status.TERMINATED)
        self._last: dict[int, Any] = {}
        return self._seen(obs, infos)

    def step(self, action: Any) -> tuple:
        before, own = set(self.simulator.agents), enumerate(self._agents)
        actions = {x: self._alike.fitted(i, action[i]) for i, x in own if x in before}
        obs, rewards, terminated, truncated, infos = self.simulator.step(actions)
        left = []
        for i, agent in enumerate(self._agents):
            # Some environments list an agent for a while after they have said that it is done.
            dead, cut = terminated.get(agent), truncated.get(agent)
            if dead or cut or agent not in self.simulator.agents:
                if self._status[i] == Status.ACTIVE:
                    left.append(Status.TRUNCATED if cut and not dead else Status.TERMINATED)
                    self._status[i] = left[-1]
            elif agent in terminated or agent not in before:
                self._status[i] = Status.ACTIVE
        seen, info = self._seen(obs, infos)
        paid = [float(rewards.get(agent, 0)) for agent in self._agents]
        info |= _numbers(infos) | {f"return_{i}": x for i, x in enumerate(paid)}
        over, is_cut = Status.ACTIVE not in self._status, Status.TRUNCATED in left
        return seen, np.mean(paid), over and not is_cut, over and is_cut, info

    def render(self) -> Any:
        self.simulator.unwrapped.render_mode = self.render_mode
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()

    def _seen(self, obs: dict, infos: dict) -> tuple[dict, dict]:
        """An agent that has left keeps its last observation, which a truncation is valued by."""
        self._last |= {i: obs[x] for i, x in enumerate(self._agents) if x in obs}
        seen, count = self._alike.observed(self._last), len(self._agents)
        world = _as_array(self.simulator.state() if self._state else seen)
        ours = {"agent": np.eye(count, dtype=np.int8), "world_state": np.stack([world] * count)}
        mask = self._alike.mask([_mask_in(obs.get(x), infos.get(x)) for x in self._agents])
        return ours | seen, {STATUS: self._status.copy()} | ({} if mask is None else {MASK: mask})


class Named(Source):
    is_own, limit_argument = False, "max_cycles"

    def defaults(self) -> dict[str, Any]:
        with explained(), contextlib.closing((spec := _registry()[self.name]).make()) as env:
            return defaults_of(type(env.unwrapped)) | spec.kwargs

    def maker(self, drawn: bool) -> Callable[..., gymnasium.Env]:
        drawing = {"render_mode": "rgb_array"} if drawn else {}
        return functools.partial(_made, _registry()[self.name], **drawing)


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


def _made(spec: Any, /, **arguments: Any) -> gymnasium.Env:
    return Together(spec.make(**arguments))


def _state_of(env: Any) -> Any:
    """The space of `state()`, or None if it has none."""
    if isinstance(space := getattr(env, "state_space", None), spaces.Box):
        return space
    env.reset()  # at which some put an array in that method's place
    with contextlib.suppress(NotImplementedError):
        return (
            spaces.Box(-np.inf, np.inf, _as_array(env.state()).shape)
            if callable(env.state)
            else None
        )


def _as_array(state: Any) -> np.ndarray:
    if isinstance(state, dict):
        return np.concatenate([np.ravel(x) for x in flat(state).values()])
    return np.atleast_1d(state)


def _mask_in(*given: Any) -> Any:
    return next(
        (x[name] for x in given if isinstance(x, dict) for name in MASK_NAMES if name in x), None
    )


def _numbers(infos: dict) -> dict[str, float]:
    """Each as a mean over the agents that give it. An ending's label is the highest of theirs."""
    found: dict[str, list] = {}
    for info in [infos, *(x for x in infos.values() if isinstance(x, dict))]:
        for name, value in info.items():
            if isinstance(name, str) and isinstance(value, NUMBERS):
                found.setdefault(name, []).append(float(value))
    return {name: max(x) if name == ENDING else sum(x) / len(x) for name, x in found.items()}
