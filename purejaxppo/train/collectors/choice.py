"""The one place that asks what kind of environment there is, and chooses its collector."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

from gymnasium.vector import VectorEnv

from purejaxppo.config.config import Config
from purejaxppo.config.draws import RANGES
from purejaxppo.config.frozen import FrozenDict
from purejaxppo.config.validators import PARAMS
from purejaxppo.envs.adapter import Adapter
from purejaxppo.envs.compiled import CompiledTask
from purejaxppo.envs.host.kinds import is_host
from purejaxppo.envs.host.task import HostTask
from purejaxppo.envs.parameters import as_saved, check_name, inert
from purejaxppo.envs.registry import full_name, name_of
from purejaxppo.envs.task import EnvSpec, Randomize, Task
from purejaxppo.envs.wrapper import layers
from purejaxppo.envs.wrappers import is_built_in, wrapped
from purejaxppo.networks.policy import Policy
from purejaxppo.train.collectors.base import Collector
from purejaxppo.train.collectors.compiled import Compiled
from purejaxppo.train.collectors.games import Games
from purejaxppo.train.collectors.host import Host
from purejaxppo.trees import is_traced
from purejaxppo.types import Scalars

_SIMULATORS = 8  # that `evaluate` opens on the host


class CompiledGames(Games, Compiled):
    pass


class HostGames(Games, Host):
    pass


def for_training(
    cfg: Config,
    env: Any,
    randomize: Randomize | None,
    fixed: Collection[str] = (),
    beside: Any = None,
    steered: bool = False,
) -> Collector:
    """For `env` as the config has it.

    Neither `randomize` nor `max_episode_steps` changes the parameters in `fixed`. `beside` is the
    task of the same run's training, if this one is for its evaluations. With `steered`, an
    extension chooses the levels.
    """
    limit = cfg.max_episode_steps
    if is_host(env):
        how = cfg.action_repeat or 1, cfg.vectorization_mode, beside and beside.shown
        task: Task = HostTask(env, cfg.env_params, cfg.wrappers, limit, *how)
    elif cfg.vectorization_mode != "sync":
        raise ValueError("vectorization_mode is for simulators in Python, and this is in JAX.")
    else:
        env = wrapped(env, cfg.env_params, cfg.wrappers)
        usual = inner.action_repeat if isinstance(inner := layers(env)[-1], Adapter) else 1
        apart = bool(cfg.opponent_pool or not cfg.share_agents)
        task = CompiledTask(env, limit, cfg.action_repeat or usual, keep=fixed, apart=apart)
    task = task.steered() if steered else task
    return _collector(cfg, _randomised(task, randomize, cfg.randomize, fixed))


def for_policy(
    policy: Policy,
    env: Any,
    env_params: Mapping | None,
    randomize: Randomize | Mapping | None = None,
) -> tuple[Collector, Scalars]:
    """In which `policy` plays `env`, an object or a name, and the parameters to play it with."""
    given = dict(env_params or {})
    traced = {k: v for k, v in given.items() if is_traced(v)}
    changes = PARAMS.apply("env_params", {k: v for k, v in given.items() if k not in traced})
    origin, params = policy.origin, None
    if isinstance(env, VectorEnv):
        task: Task = HostTask(env, changes)
    elif is_host(env):  # a function keeps its own parameters, even under the same name
        same = name_of(env) == origin.name
        inherits, limit = same and isinstance(env, str), origin.max_episode_steps if same else None
        own = {**(origin.env_params if inherits else {}), **changes}
        task = HostTask(env, own, origin.wrappers, limit, origin.action_repeat)
        params = task.inherited(task, policy.env_params if inherits else {}, changes)
    elif isinstance(env, str) and full_name(env) == origin.name:
        task = _named(origin, changes)
        params = task.inherited(_named(origin, FrozenDict({})), policy.env_params, changes)
    elif isinstance(env, str):
        other = origin._replace(name=env, env_params=FrozenDict({}), max_episode_steps=None)
        task = _named(other, changes)
    else:
        env = wrapped(env, changes, () if any(map(is_built_in, layers(env))) else origin.wrappers)
        limit = origin.max_episode_steps if name_of(env) == origin.name else None
        task = CompiledTask(env, limit, origin.action_repeat, keep=given)
    params = (params or task.params) | task.checked_parameters(traced)
    if isinstance(randomize, Mapping):
        task = _randomised(task, None, RANGES.apply("randomize", randomize), tuple(given))
    else:
        task = _randomised(task, randomize, {}, tuple(given))
    return _collector(Config(num_envs=_SIMULATORS), task), params


def _randomised(
    task: Task, function: Randomize | None, ranges: Mapping, fixed: Collection[str]
) -> Task:
    return task.randomised(function, ranges, fixed) if function is not None or ranges else task


def _collector(cfg: Config, task: Task) -> Collector:
    alone, game = (Host, HostGames) if isinstance(task, HostTask) else (Compiled, CompiledGames)
    return (game if task.num_seats > 1 or task.in_turns else alone)(cfg, task)


@functools.lru_cache(maxsize=16)
def _named(origin: EnvSpec, changes: FrozenDict) -> Task:
    """Kept, so that a second evaluation by name compiles nothing."""
    with as_saved():
        env = wrapped(origin.name, {**origin.env_params, **changes}, origin.wrappers)
    for name in changes.keys() & inert(env).keys():
        check_name(env, name)
    return CompiledTask(env, origin.max_episode_steps, origin.action_repeat, keep=changes)
