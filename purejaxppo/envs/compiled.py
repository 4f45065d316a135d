"""`CompiledTask`: one instance of an environment in JAX, as the loop needs it.

It adds what is the same for all of them: checked and stable types, traced and randomised
parameters, a time limit, action repeat, and the guard against what is not finite.
"""

import copy
import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxppo.config.config import Config
from purejaxppo.config.frozen import FrozenDict
from purejaxppo.config.validators import INSTANCES
from purejaxppo.envs import parameters
from purejaxppo.envs.actions import bounds_of, read_action_space
from purejaxppo.envs.adapter import Adapter, Physical, Simulation
from purejaxppo.envs.checks import (
    as_state,
    cast,
    checked,
    common_spec,
    one_agent,
    privileged_keys,
)
from purejaxppo.envs.draws import RESET_KEY, Draws
from purejaxppo.envs.innermost import with_innermost
from purejaxppo.envs.registry import full_name, name_of
from purejaxppo.envs.sensing import EPISODE_ENDED
from purejaxppo.envs.task import EnvSpec, Randomize, Task, control_of
from purejaxppo.envs.tracing import traceable
from purejaxppo.envs.trials import Trials
from purejaxppo.envs.wrapper import Wrapper, layers
from purejaxppo.envs.wrappers import History, peeled
from purejaxppo.speed.keys import as_key, split, streams
from purejaxppo.trees import add_axis, all_finite, select, take, zeros_like
from purejaxppo.types import Array, PyTree, Scalars, TimeStep

# An accelerator rounds the factors of a product by default. That suits a network, but not physics.
_PRECISION = "highest"


class Instance(struct.PyTreeNode):
    """An episode in progress. A is the axis of agents."""

    state: PyTree
    drawn: Scalars  # its randomised parameters
    obs: PyTree  # [A, ...], and always finite
    action_mask: Array | None  # [A, choices]
    active: Array  # [A]
    time: Array  # environment steps so far
    broken: Array  # the environment gave something not finite; `obs` is zeros in its place
    player: Array | None = None  # whose turn it is, in a game of turns
    reset_key: Array | None = None  # kept only if an extension chooses the levels

    @property
    def level(self) -> Scalars:
        return self.drawn if self.reset_key is None else self.drawn | {RESET_KEY: self.reset_key}


class CompiledTask(Task):
    """`reset` and `step` are pure functions of `params`: parameters that can be traced."""

    _draws: Draws | None = None
    _is_steered = False

    def __init__(
        self,
        env: Any,
        max_episode_steps: int | None = None,
        action_repeat: int = 1,
        *,
        keep: Collection[str] = (),
        apart: bool = False,
    ) -> None:
        """`keep` names parameters that were given last, so `max_episode_steps` leaves them be.

        With `apart`, and in a game of turns, `info` also has each seat's reward.
        """
        self._apart = apart
        self.is_suite = isinstance(layers(env)[-1], Adapter)
        self._limit_name = env.limit_parameter if self.is_suite else "max_episode_steps"
        if max_episode_steps and self._limit_name in set(parameters.parameters(env)) - set(keep):
            with jax.ensure_compile_time_eval():
                env = parameters.with_parameters(env, {self._limit_name: max_episode_steps})
        self.env = env
        self._trials = next((layer for layer in layers(env) if isinstance(layer, Trials)), None)
        self.max_episode_steps = max_episode_steps
        self.action_repeat = action_repeat
        declared = getattr(env, "num_agents", None)
        self._agents = None if declared is None else INSTANCES.apply("num_agents", declared)
        self.num_agents = self._agents or 1
        with jax.ensure_compile_time_eval():
            self.actions = read_action_space(env.action_space)

        # Jitted so that each is traced once, however often the loop calls it.
        self._reset, self._step = jax.jit(self._checked_reset), jax.jit(self._checked_step)
        self.params, self._obstacles = self._traceable_parameters()
        self._state_spec, obs_spec, self.masked, later = self._specs(self.params)
        self.info_names, self.in_turns = sorted(later.info), later.player is not None
        self.num_seats = len(later.reward)
        binary = self.is_suite and env.binary_obs
        self.obs_spec = jax.ShapeDtypeStruct(obs_spec.shape, bool) if binary else obs_spec
        self.privileged = privileged_keys(env, obs_spec, strict=not self.is_suite)
        self.stacked = next((x.keys or True for x in layers(env) if isinstance(x, History)), False)
        with jax.ensure_compile_time_eval():
            self.eval_params = self.checked_parameters(env.eval_parameters if self.is_suite else {})

    def origin(self, cfg: Config, by_name: bool) -> EnvSpec:
        name = full_name(cfg.env) if cfg.env and by_name else name_of(self.env)
        given = FrozenDict({**(self.env.arguments if self.is_suite else {}), **cfg.env_params})
        timing = cfg.max_episode_steps, self.action_repeat
        spec = EnvSpec(name, given, *timing, self.masked, peeled(self.env)[1], self.in_turns)
        with jax.ensure_compile_time_eval():
            inner = layers(self.env)[-1]
            facts = inner.control_facts if isinstance(inner, Physical) else {}
            control = control_of(facts | {"dt": getattr(self.env, "dt", facts.get("dt"))})
        return spec._replace(randomize=FrozenDict(cfg.randomize), control=control)

    @functools.cached_property
    def model_fields(self) -> Scalars:  # type: ignore[override]
        dtype = jnp.result_type(float)
        return {k: np.asarray(x, dtype) for k, x in parameters.model_fields(self.env).items()}  # type: ignore[misc]

    def randomised(
        self, randomize: Randomize | None, ranges: Mapping, fixed: Collection[str] = ()
    ) -> Self:
        task = copy.copy(self)
        task.randomize, task._draws = randomize, Draws(self, randomize, ranges, fixed)
        return task

    def steered(self) -> Self:
        task = copy.copy(self)
        task._is_steered = True
        return task

    def drawn(self) -> Collection[str]:
        return self._draws.absolute() if self._draws else ()

    def level(self, key: Array, params: Scalars) -> Scalars:
        """All that decides an episode's start: its drawn parameters, and its reset's key."""
        drawn = {}
        if self._draws:
            key, draw_key = streams(key, 2)
            drawn = self._draws(draw_key, params)
        return drawn | {RESET_KEY: jax.random.key_data(key)}

    def start(self, level: Scalars, params: Scalars) -> Instance:
        drawn = {name: x for name, x in level.items() if name != RESET_KEY}
        key = jax.random.wrap_key_data(level[RESET_KEY], impl="threefry2x32")
        state, first = self._reset(key, self.params | params | drawn)
        instance = self._instance(state, drawn, first, jnp.int32(0), jnp.array(False))
        return instance.replace(reset_key=level[RESET_KEY] if self._is_steered else None)

    def reset(self, key: Array, params: Scalars) -> Instance:
        """An episode's start, in a fresh level."""
        return self.start(self.level(as_key(key), params), params)

    def step(
        self, key: Array, instance: Instance, action: Array, params: Scalars
    ) -> tuple[Instance, TimeStep]:
        """One decision, with `action` [A, ...]. Rewards and `info` are summed over the repeats."""
        return self.repeated(key, instance, action, params)[0]

    def repeated(self, key: Array, instance: Instance, action: Array, params: Scalars) -> tuple:
        """What `step` gives, and the same after each of the repeats, along a first axis."""
        if self.action_repeat == 1:
            return (last := self._step_once(key, instance, action, params)), add_axis(last)

        def repeat(so_far: tuple[Instance, TimeStep], key: Array) -> tuple[tuple, tuple]:
            before, total = so_far
            after, now = self._step_once(key, before, action, params)
            reward, info = jax.tree.map(jnp.add, (total.reward, total.info), (now.reward, now.info))
            over = total.terminated | total.truncated
            over |= total.info[EPISODE_ENDED] > 0 if self._trials else False
            return (select(over, so_far, (after, now.replace(reward=reward, info=info))),) * 2

        nothing = zeros_like(jax.eval_shape(self._step_once, key, instance, action, params)[1])
        return jax.lax.scan(repeat, (instance, nothing), split(key, (self.action_repeat,)))

    def follow(self, last: Instance, fresh: Instance, params: Scalars) -> Instance:
        """The next episode, with whatever the environment carries over from the last."""
        if not hasattr(self.env, "carry_over"):
            return fresh
        state = self._carried(last.state, fresh.state, self.params | params | fresh.drawn)
        # An instance that has never stepped has nothing to carry over.
        return fresh.replace(
            state=select(last.time > 0, cast(state, self._state_spec), fresh.state)
        )

    def limit(self, params: Scalars) -> Any:
        limit = self._episode_limit(params)
        return limit * self._trials.episodes if self._trials and limit is not None else limit

    def env_at(self, params: Scalars) -> Any:
        return parameters.replace(self.env, params)

    def bounds(self, params: Scalars) -> tuple[Array, Array] | None:
        env = self.env_at(params)
        return bounds_of(env.traced_action_space if self.is_suite else env.action_space)

    def checked_parameters(self, values: Mapping[str, Any]) -> Scalars:
        if not isinstance(values, Mapping):
            raise ValueError(f"Environment parameters come as a dict by name, not {values!r}.")
        for name, value in values.items():
            parameters.check_name(self.env, name)
            if dataclasses.is_dataclass(value) or isinstance(value, Mapping) or callable(value):
                raise ValueError(
                    f"The environment parameter {name!r} is a {type(value).__name__}, and only "
                    "numbers and arrays can be set or traced. Give it to the environment object."
                )
        return {k: parameters.conform(k, x, self.present(k)) for k, x in values.items()}

    def _episode_limit(self, params: Scalars) -> Any:
        otherwise = self.max_episode_steps or getattr(self.env, "max_episode_steps", None)
        return {**parameters.parameters(self.env), **params}.get(self._limit_name, otherwise)

    @property
    def _keeps_time(self) -> bool:
        """Otherwise a suite's own clock ends the episodes."""
        return bool(self.max_episode_steps) or not self.is_suite

    def present(self, name: str) -> Array:
        """The value of a parameter that can be traced."""
        if name in self.params:
            return self.params[name]
        parameters.check_name(self.env, name)
        if name in self.model_fields:
            return self.model_fields[name]
        cause = self._obstacles.get(name)
        is_shape = not cause or "Shapes must be" in cause
        why = "fixes shapes or structure" if is_shape else "is needed as a plain value"
        raise ValueError(
            f"The environment parameter {name!r} {why}, so it cannot be traced or "
            "randomised: set it in Config(env_params=...)."
            + (f" When it is traced, the environment raises {cause}" if cause else "")
        )

    def first_steps(self, values: Scalars) -> PyTree:
        """All that parameters can act on."""
        key, params = jax.random.key(0, impl="threefry2x32"), self.params | values
        first = self.reset(key, params)
        action = zeros_like(self._action_spec())
        return first, self._step_once(key, first, action, params), self.follow(first, first, params)

    def _action_spec(self) -> PyTree:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self.num_agents, *x.shape), x.dtype), self.actions.spec
        )

    def _step_once(
        self, key: Array, before: Instance, action: Array, params: Scalars
    ) -> tuple[Instance, TimeStep]:
        params = self.params | params | before.drawn
        limit = self.limit(params) if self._keeps_time else None
        at_limit = np.False_ if limit is None else before.time + 1 >= limit
        state, now = self._step(key, before.state, action, params, at_limit)
        after = self._instance(state, before.drawn, now, before.time + 1, before.broken)
        after = after.replace(reset_key=before.reset_key)
        if hasattr(self.env, "carry_over"):  # or it would carry a NaN on for ever
            after = after.replace(state=select(after.broken, before.state, after.state))
        return after, now.replace(
            obs=after.obs,
            reward=jnp.where(after.broken, 0.0, now.reward),
            terminated=now.terminated | after.broken,
            truncated=(now.truncated | at_limit) & ~now.terminated & ~after.broken,
            ending=jnp.where(after.broken, 0, now.ending),
            info=select(after.broken, zeros_like(now.info), now.info),
        )

    def _instance(
        self, state: PyTree, drawn: Scalars, seen: TimeStep, time: Array, broken: Array
    ) -> Instance:
        obs = cast(seen.obs, self.obs_spec)
        broken |= ~all_finite((obs, seen.reward, _clocks(state)))
        obs = select(broken, zeros_like(obs), obs)
        state = cast(state, self._state_spec)
        return Instance(state, drawn, obs, seen.action_mask, seen.active, time, broken, seen.player)

    def _checked_reset(self, key: Array, params: Scalars) -> tuple[PyTree, TimeStep]:
        with jax.default_matmul_precision(_PRECISION):
            return self._checked(self._played(params, False).reset(key), "reset")

    def _checked_step(
        self, key: Array, state: PyTree, action: Array, params: Scalars, at_limit: Array
    ) -> tuple[PyTree, TimeStep]:
        env = self._played(params, at_limit)
        with jax.default_matmul_precision(_PRECISION):
            result = env.step(key, state, action if self._agents else take(action, 0))
        state, now = self._checked(result, "step")
        if self._apart or now.player is not None:
            now = now.replace(info=now.info | {f"return_{i}": x for i, x in enumerate(now.reward)})
        return state, now

    def _played(self, params: Scalars, at_limit: Any) -> Any:
        env = self.env_at(params)
        limit = self._episode_limit(params) if self._keeps_time else None
        return with_innermost(env, at_limit, limit) if isinstance(env, Wrapper) else env

    def _carried(self, last: PyTree, fresh: PyTree, params: Scalars) -> PyTree:
        state = as_state(self.env_at(params).carry_over(last, fresh), "carry_over")
        common_spec("state", fresh, state, "carry_over", strict=True)
        return state

    def _checked(self, result: Any, method: str) -> tuple[PyTree, TimeStep]:
        players = getattr(self.env, "num_players", None)
        return checked(result, method, self._agents, self.actions.num_choices or None, players)

    def _specs(self, params: Scalars) -> tuple[PyTree, PyTree, bool, TimeStep]:
        """The shapes of state and observation, whether there is a mask, and those of a step."""
        key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
        action = self._action_spec()
        jax.eval_shape(self.bounds, params)
        first_state, first = self._reset.eval_shape(key, params)
        strict = not self.is_suite

        # A state may start as the number 0 and become a float, and so change another in turn.
        spec, settled = common_spec("state", first_state, first_state, "reset", strict), None
        # By leaves, since a state's class may have an `==` of its own that wants arrays.
        while settled is None or jax.tree.leaves(spec) != jax.tree.leaves(settled):
            state, later = self._step.eval_shape(key, spec, action, params, np.False_)
            spec, settled = common_spec("state", first_state, state, "step", strict), spec
            spec = common_spec("state", settled, spec, "step", strict=False)
        if hasattr(self.env, "carry_over"):
            jax.eval_shape(self._carried, spec, spec, params)
        common_spec("TimeStep.player", first.player, later.player, "step", strict)
        before, after = (one_agent((now.obs, now.action_mask)) for now in (first, later))
        common_spec("TimeStep.action_mask", before[1], after[1], "step", strict)
        obs_spec = common_spec("TimeStep.obs", before[0], after[0], "step", strict)
        return spec, obs_spec, first.action_mask is not None, later

    def _traceable_parameters(self) -> tuple[Scalars, dict[str, str | None]]:
        """The numeric parameters that can be traced, and for each of the others why it cannot."""
        numeric = parameters.numeric_parameters(self.env)
        with jax.ensure_compile_time_eval():  # a task can outlive the trace that built it
            values = {k: jnp.asarray(v, jnp.result_type(v)) for k, v in numeric.items()}

        def trace(names: list[str]) -> None:
            try:
                self._specs({name: values[name] for name in names})
            except Exception as error:
                if names or not isinstance(self.env, Wrapper):
                    raise
                CompiledTask(self.env.env)  # so that the innermost wrapper at fault is named
                raise ValueError(f"In the wrapper {type(self.env).__name__}: {error}") from error

        obstacles = traceable(values, trace)
        return {name: x for name, x in values.items() if obstacles[name] is None}, obstacles


def _clocks(state: PyTree) -> list[Array]:
    """A task may hide a failed simulation from its observation, as `nan_to_num` does."""
    parts = jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, Simulation))
    return [x.time for x in parts if isinstance(x, Simulation)]
