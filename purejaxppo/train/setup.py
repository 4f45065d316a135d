"""How numbers get into a state: `learner.init` and `learner.set`, with their checks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from purejaxppo.config.config import CONTINUOUS, FIELDS, check_names
from purejaxppo.envs.gymnasium.task import GymnasiumTask
from purejaxppo.envs.task import Task
from purejaxppo.envs.tracing import held
from purejaxppo.maths.statistics import Moments
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, streams
from purejaxppo.train.games import first_pool
from purejaxppo.train.gymnasium import blank_record
from purejaxppo.train.rollout import initial_carry
from purejaxppo.train.state import State
from purejaxppo.train.warm_start import started_from
from purejaxppo.types import Array, Rollout, Scalars

if TYPE_CHECKING:
    from purejaxppo.train.learner import Learner

Given = Mapping[str, Any]


def first_state(
    learner: "Learner",
    key: Array,
    policy: Policy | None,
    env_params: Given | None,
    overrides: Given,
) -> State:
    """The state before the first update, with the weights of `policy` if there is one."""
    cfg, task, model = learner.cfg, learner.task, learner.model
    on = {name: jnp.float32(x) for name in CONTINUOUS if (x := getattr(cfg, name)) is not None}
    settings = on | held(learner.hooks.settings, learner.changing)
    settings |= _checked_settings(learner, overrides)
    env_params = held(task.params, learner.changing) | _checked_env_params(task, env_params)
    if policy is not None and "init_std" in overrides:
        raise ValueError("init_std only shapes the first parameters, which init_policy gives.")

    rows, outside = cfg.num_envs * task.num_agents, isinstance(task, GymnasiumTask)
    key, model_key, hooks_key = streams(as_key(key), 3)
    state = State(
        key=jax.random.key_data(key),
        update=jnp.int32(0),
        settings=settings,
        env_params=env_params,
        instances=None if outside else learner.envs.init(env_params, cfg.num_devices),  # type: ignore[arg-type]
        carry={},
        running_returns=jnp.zeros(rows, jnp.float32) if cfg.normalize_reward else None,
        params=model.init(model_key, settings, task.bounds(env_params)),
        rule_state=None,
        extensions={},
        obs_moments=model.initial_moments() if cfg.normalize_obs else {},
        value_moments=Moments.create() if cfg.normalize_value else None,
        reward_moments=Moments.create() if cfg.normalize_reward else None,
        diverged=jnp.array(False),
    )
    if policy is not None:
        state = started_from(policy, model, cfg, state)
    first = learner.in_training(state).replace(dtype="float32")
    state = state.replace(carry=initial_carry(first, rows), opponents=first_pool(cfg, first))
    if learner.hooks.extensions:
        like = rollout_like(learner, state)
        state = learner.hooks.init(hooks_key, state, first, like, learner.set)
    return state.replace(rule_state=learner.rule.init(state.params))


def rollout_like(learner: "Learner", state: State) -> Rollout:
    """The shapes of a rollout."""
    if not isinstance(learner.task, GymnasiumTask):
        return jax.eval_shape(learner.collect, state)[1]
    shape = learner.task, learner.cfg.num_steps, learner.cfg.num_envs
    return jax.eval_shape(lambda state: learner.from_record(state, blank_record(*shape)), state)[1]


def with_overrides(
    learner: "Learner", state: State, env_params: Given | None, overrides: Given
) -> State:
    """`state` with other settings and environment parameters."""
    if "init_std" in overrides:
        raise ValueError("init_std only shapes the first parameters: give it to init.")
    return state.replace(
        settings=state.settings | _checked_settings(learner, overrides),
        env_params=state.env_params | _checked_env_params(learner.task, env_params),
    )


def _checked_settings(learner: "Learner", overrides: Given) -> Scalars:
    checked = {k: learner.hooks.checked_setting(k, x) for k, x in overrides.items() if "." in k}
    for name, value in overrides.items():
        if name in checked:
            continue
        check_names([name])
        if name not in CONTINUOUS:
            raise ValueError(f"{name} fixes shapes or the program's structure: set it in Config.")
        if getattr(learner.cfg, name) is None:
            raise ValueError(
                f"{name} is off: set it in Config to turn it on, and then override it."
            )
        if need := learner.unused.get(name):
            raise ValueError(f"{name} is off here, and would do nothing. It needs {need}.")
        if value is None:
            raise ValueError(f"{name}=None changes the program's structure: set it in Config.")
        if not isinstance(value, jax.core.Tracer):
            value = FIELDS[name].metadata["validator"].apply(name, value)
        elif value.shape != ():
            raise ValueError(f"{name} has shape {value.shape}, not (). For many, use jax.vmap.")
        checked[name] = jnp.asarray(value, jnp.float32)
    return checked


def _checked_env_params(task: Task, values: Given | None) -> Scalars:
    checked = task.checked_parameters(values or {})
    if checked and task.randomize:
        drawn = jax.eval_shape(task.reset, jax.random.key(0), task.params).drawn
        if both := sorted(set(checked) & set(drawn)):
            raise ValueError(f"env_params would do nothing for {both}, which randomize draws.")
    return checked
