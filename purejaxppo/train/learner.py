"""`Learner`: one update at a time. `step` is the one training loop's whole body."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.kernels.choice import Kernels
from purejaxppo.kernels.merging import merged
from purejaxppo.kernels.networks import NativePolicy
from purejaxppo.maths.keys import as_key, streams
from purejaxppo.maths.statistics import Moments
from purejaxppo.maths.trees import select
from purejaxppo.parts.envs.task import Task
from purejaxppo.parts.model import Model
from purejaxppo.parts.observations import updated_moments
from purejaxppo.parts.policy import Origin, Policy
from purejaxppo.parts.priors import Priors
from purejaxppo.settings.config import CONTINUOUS, Config
from purejaxppo.settings.params import Params
from purejaxppo.steps.instances import VectorEnv
from purejaxppo.steps.minibatches import Minibatches
from purejaxppo.steps.objective import ExtraLoss, Objective
from purejaxppo.steps.pace import anneal
from purejaxppo.steps.rollout import collect, initial_carry, with_values
from purejaxppo.steps.rule import Context, UpdateRule
from purejaxppo.steps.targets import VALUE_DECAY, in_critic_units, make_batch, scale_rewards
from purejaxppo.train.reporting import as_metrics, completed, has_diverged
from purejaxppo.train.state import State, checked_overrides
from purejaxppo.train.warm_start import started_from
from purejaxppo.types import Array, Batch, Metrics, PyTree, Rollout, Scalars


class Learner:
    """Structure is fixed here. Numbers arrive with the state, and every method is pure."""

    def __init__(
        self,
        cfg: Config,
        env_name: str,
        task: Task,
        model: Model,
        rule: UpdateRule,
        extra_loss: ExtraLoss | None,
        unused: Mapping[str, str],
        kernels: Kernels,
    ) -> None:
        self.cfg, self.task, self.model, self.rule = cfg, task, model, rule
        self._extra_loss, self._unused, self.kernels = extra_loss, unused, kernels
        self._envs = VectorEnv(task, cfg.num_envs // cfg.num_devices, cfg.stagger_starts)
        self._minibatches = Minibatches(cfg.num_minibatches, sequences=model.recurrent)
        self._priors = None
        if cfg.explore_coef is not None:
            self._priors = Priors(task.env.exploration_priors, model.actions)
        built_with = {**(task.env.arguments if task.is_suite else {}), **cfg.env_params}
        timing = cfg.max_episode_steps, task.action_repeat
        self.origin = Origin(env_name, Params(built_with), *timing, task.masked)
        if kernels.library:
            self.step = merged(self.step)  # type: ignore[method-assign]

    def step(self, state: State) -> tuple[State, Metrics]:
        return self.update(*self.collect(state))

    def collect(self, state: State) -> tuple[State, Rollout]:
        state, key = _next_key(state)
        policy = self._for_rollout(self._acting(state))
        instances, carry, rollout = collect(
            key, policy, self._envs, state.instances, state.carry, self.cfg.num_steps
        )
        return state.replace(instances=instances, carry=carry), rollout

    def update(self, state: State, rollout: Rollout) -> tuple[State, Metrics]:
        cfg, settings, policy = self.cfg, state.settings, self._acting(state)
        state, key = _next_key(state)

        # Estimate advantages.
        steps, reward_moments, running_returns = scale_rewards(
            rollout, settings, state.reward_moments, state.running_returns
        )
        estimates = make_batch(cfg, settings, policy, steps)
        value_moments = state.value_moments
        if value_moments is not None:
            value_moments = value_moments.update(estimates.target, estimates.valid, VALUE_DECAY)
        batch = in_critic_units(estimates, state.value_moments, value_moments)

        def reestimate(params: PyTree) -> Batch:
            now = policy.replace(params=params, value_moments=value_moments)
            anew = make_batch(cfg, settings, now, with_values(self._for_rollout(now), steps)[0])
            return in_critic_units(anew, value_moments, value_moments)

        # Update. The observation moments move only afterwards, so that the first ratio is 1.
        objective = Objective(cfg, settings, policy, self._priors, self._extra_loss)
        annealed = anneal(cfg, state.update)
        context = Context(key, settings, annealed, self._minibatches, reestimate, objective)
        params, rule_state, figures = self.rule.update(
            state.params, state.rule_state, batch, context
        )
        figures = completed(figures, params, batch, context)
        learned = {
            "params": params,
            "rule_state": rule_state,
            "obs_moments": updated_moments(state.obs_moments, rollout.obs, batch.mask),
            "value_moments": value_moments,
            "reward_moments": reward_moments,
        }

        # Report. A run that has diverged keeps the last that it learned while finite.
        diverged = state.diverged | has_diverged(params, figures, rollout)
        before = {name: getattr(state, name) for name in learned}
        kept = select(diverged, before, learned)
        state = state.replace(
            **kept, update=state.update + 1, running_returns=running_returns, diverged=diverged
        )
        return state, as_metrics(rollout.report, estimates, figures, diverged)

    def init(
        self,
        key: Array,
        *,
        init_policy: Policy | None = None,
        env_params: Mapping[str, Any] | None = None,
        **overrides: Any,
    ) -> State:
        """A fresh state. Any continuous setting or environment parameter may be a traced value."""
        cfg, rows = self.cfg, self.cfg.num_envs * self.task.num_agents
        settings = {
            name: jnp.float32(getattr(cfg, name))
            for name in CONTINUOUS
            if getattr(cfg, name) is not None
        } | checked_overrides(cfg, self._unused, overrides)
        env_params = self.task.params | self._checked_env_params(env_params)
        if init_policy is not None and "init_std" in overrides:
            raise ValueError("init_std only shapes the first parameters, which init_policy gives.")

        key, model_key = streams(as_key(key), 2)
        state = State(
            key=jax.random.key_data(key),
            update=jnp.int32(0),
            settings=settings,
            env_params=env_params,
            instances=self._envs.init(env_params, cfg.num_devices),
            carry={},
            running_returns=jnp.zeros(rows, jnp.float32) if cfg.normalize_reward else None,
            params=self.model.init(model_key, settings, self.task.bounds(env_params)),
            rule_state=None,
            obs_moments=self.model.initial_moments() if cfg.normalize_obs else {},
            value_moments=Moments.create() if cfg.normalize_value else None,
            reward_moments=Moments.create() if cfg.normalize_reward else None,
            diverged=jnp.array(False),
        )
        if init_policy is not None:
            state = started_from(init_policy, self.model, cfg, state)
        return state.replace(
            carry=initial_carry(self.policy(state), rows), rule_state=self.rule.init(state.params)
        )

    def set(
        self, state: State, *, env_params: Mapping[str, Any] | None = None, **overrides: Any
    ) -> State:
        """The state with other continuous settings or environment parameters."""
        if "init_std" in overrides:
            raise ValueError("init_std only shapes the first parameters: give it to init.")
        return state.replace(
            settings=state.settings | checked_overrides(self.cfg, self._unused, overrides),
            env_params=state.env_params | self._checked_env_params(env_params),
        )

    def policy(self, state: State) -> Policy:
        return Policy(
            params=state.params,
            obs_moments=state.obs_moments,
            value_moments=state.value_moments,
            reward_moments=state.reward_moments,
            obs_clip=state.settings.get("obs_clip"),
            min_std=state.settings.get("min_std"),
            bounds=self.task.bounds(state.env_params),
            env_params=state.env_params,
            model=self.model,
            origin=self.origin,
        )

    def _acting(self, state: State) -> Policy:
        return self.policy(state).replace(dtype=self.cfg.dtype)

    def _for_rollout(self, policy: Policy) -> Policy:
        library = self.kernels.library
        return NativePolicy.of(policy, library, self.cfg.activation) if library else policy

    def _checked_env_params(self, values: Mapping[str, Any] | None) -> Scalars:
        checked = self.task.checked_parameters(values or {})
        if checked and self.task.randomize:
            drawn = jax.eval_shape(self.task.reset, jax.random.key(0), self.task.params).drawn
            if both := sorted(set(checked) & set(drawn)):
                raise ValueError(f"env_params would do nothing for {both}, which randomize draws.")
        return checked

    def timesteps(self, state: State) -> Any:
        """The steps so far, exact at any size. It runs on the host, not under jit."""
        return np.asarray(state.update, np.int64) * self.cfg.steps_per_update


def _next_key(state: State) -> tuple[State, Array]:
    kept, key = streams(as_key(state.key), 2)
    return state.replace(key=jax.random.key_data(kept)), key
