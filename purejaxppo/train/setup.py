"""`Setup`: a learner's parts, and how numbers get into a state and out of it."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.algorithms.loss_terms import LossTerms
from purejaxppo.algorithms.scaling import Spread
from purejaxppo.algorithms.update_rule import UpdateRule
from purejaxppo.config.config import CONTINUOUS, FIELDS, Config, check_names
from purejaxppo.envs.task import EnvSpec, Task
from purejaxppo.kernels.choice import Kernels
from purejaxppo.maths.statistics import Moments
from purejaxppo.networks.model import Model
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, streams
from purejaxppo.train.collectors.base import Collector
from purejaxppo.train.hooks import Hooks
from purejaxppo.train.state import State
from purejaxppo.train.warm_start import started_from
from purejaxppo.types import Array, Rollout, Scalars

Given = Mapping[str, Any]


@dataclasses.dataclass(eq=False, repr=False)
class Setup:
    """All of a `Learner` but its update.

    Attributes:
        cfg: the config.
        collector: what steps the environment.
        model: the structure of the actor and the critic.
        rule: what improves the parameters on a batch: PPO, TRPO or a user's own.
        loss_terms: what is added to PPO's loss.
        hooks: the extensions. Without any, each of its methods returns what it was given.
        kernels: the native kernels, if they are in use.
        origin: how to build the environment again.
        unused: the settings that would do nothing here, each with what it needs.
        changing: the large arrays among the settings and parameters that an extension changes.
    """

    cfg: Config
    collector: Collector
    model: Model
    rule: UpdateRule
    loss_terms: LossTerms
    hooks: Hooks
    kernels: Kernels
    origin: EnvSpec
    unused: Mapping[str, str]
    changing: Collection[str] = ()

    @property
    def task(self) -> Task:
        """What is known of the environment."""
        return self.collector.task

    def init(
        self,
        key: Array,
        *,
        init_policy: Policy | None = None,
        env_params: Given | None = None,
        **overrides: Any,
    ) -> State:
        """A fresh state. Any continuous setting or environment parameter may be a traced value."""
        cfg, task, model = self.cfg, self.task, self.model
        on = {name: jnp.float32(x) for name in CONTINUOUS if (x := getattr(cfg, name)) is not None}
        settings = on | self.hooks.held(self.changing) | self._checked_settings(overrides)
        env_params = task.held(self.changing) | self._checked_env_params(env_params)
        if init_policy is not None and "init_std" in overrides:
            raise ValueError("init_std only shapes the first parameters, which init_policy gives.")

        key, model_key, hooks_key = streams(as_key(key), 3)
        state = State(
            key=jax.random.key_data(key),
            update=jnp.int32(0),
            settings=settings,
            env_params=env_params,
            episodes=None,  # type: ignore[arg-type]
            params=model.init(model_key, settings, task.bounds(env_params)),
            rule_state=None,
            extensions={},
            obs_moments=model.initial_moments() if cfg.normalize_obs else {},
            value_moments=Moments.create() if cfg.normalizes_value else None,
            reward_moments=Moments.create() if cfg.normalize_reward else None,
            advantage_spread=Spread.create() if cfg.normalize_advantages == "running" else None,
            diverged=jnp.array(False),
        )
        if init_policy is not None:
            state = started_from(init_policy, model, cfg, state)
        first = self.in_training(state).replace(dtype="float32")
        state = self.collector.init(state, first)
        if self.hooks.extensions:
            state = self.hooks.init(hooks_key, state, first, self.rollout_like(state), self.set)
        return state.replace(rule_state=self.rule.init(state.params))

    def set(self, state: State, *, env_params: Given | None = None, **overrides: Any) -> State:
        """The state with other continuous settings or environment parameters."""
        if "init_std" in overrides:
            raise ValueError("init_std only shapes the first parameters: give it to init.")
        return state.replace(
            settings=state.settings | self._checked_settings(overrides),
            env_params=state.env_params | self._checked_env_params(env_params),
        )

    def policy(self, state: State) -> Policy:
        """The networks and statistics of `state`, ready to act, to be scored or exported."""
        scored = self.hooks.on_evaluation(state, self.set)
        env_params = scored.env_params | self.task.eval_params
        return self.in_training(state).replace(env_params=env_params, dtype="float32")

    def in_training(self, state: State) -> Policy:
        """The policy, with the present environment parameters and in the precision of `dtype`."""
        return Policy(
            params={role: state.params[role] for role in ("actor", "critic")},
            obs_moments=state.obs_moments,
            value_moments=state.value_moments,
            reward_moments=state.reward_moments,
            reward_scale=state.settings.get("reward_scale"),
            obs_clip=state.settings.get("obs_clip"),
            min_std=state.settings.get("min_std"),
            bounds=self.task.bounds(state.env_params),
            env_params=state.env_params,
            model=self.model,
            origin=self.env_spec,
            eval_actions=self.cfg.eval_actions,
            dtype=self.cfg.dtype,
        )

    @property
    def env_spec(self) -> EnvSpec:
        """`origin`, with what a simulator has shown since."""
        return self.origin._replace(masked=self.task.masked)

    def acting(self, state: State) -> Policy:
        """The same for a rollout, which needs no gradient."""
        return self.kernels.acting(self.in_training(state))

    def rollout_like(self, state: State) -> Rollout:
        """The shapes of a rollout."""
        return jax.eval_shape(lambda x: self.collector.collect(x, self.in_training(x)), state)[1]

    def timesteps(self, state: State) -> Any:
        """The steps so far, exact at any size. It runs on the host, not under jit."""
        return np.asarray(state.update, np.int64) * self.cfg.steps_per_update

    def _checked_settings(self, overrides: Given) -> Scalars:
        checked = {k: self.hooks.checked_setting(k, x) for k, x in overrides.items() if "." in k}
        for name, value in overrides.items():
            if name in checked:
                continue
            check_names([name])
            if name not in CONTINUOUS:
                raise ValueError(
                    f"{name} fixes shapes or the program's structure: set it in Config."
                )
            if getattr(self.cfg, name) is None:
                raise ValueError(
                    f"{name} is off: set it in Config to turn it on, and then override it."
                )
            if need := self.unused.get(name):
                raise ValueError(f"{name} is off here, and would do nothing. It needs {need}.")
            if value is None:
                raise ValueError(f"{name}=None changes the program's structure: set it in Config.")
            if not isinstance(value, jax.core.Tracer):
                value = FIELDS[name].metadata["validator"].apply(name, value)
            elif value.shape != ():
                raise ValueError(f"{name} has shape {value.shape}, not (). For many, use jax.vmap.")
            checked[name] = jnp.asarray(value, jnp.float32)
        return checked

    def _checked_env_params(self, values: Given | None) -> Scalars:
        checked = self.task.checked_parameters(values or {})
        if both := checked and sorted(set(checked) & set(self.task.drawn())):
            raise ValueError(f"env_params would do nothing for {both}, which randomize draws.")
        return checked
