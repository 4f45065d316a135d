"""`Learner`: one update at a time. `step` is the one training loop's whole body."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import chex
import numpy as np

from purejaxppo.algorithms.advantages import make_batch
from purejaxppo.algorithms.loss import Objective
from purejaxppo.algorithms.loss_terms import LossTerms
from purejaxppo.algorithms.minibatches import Minibatches
from purejaxppo.algorithms.optimizer import annealed_share, scheduled
from purejaxppo.algorithms.scaling import (
    in_critic_units,
    scale_rewards,
    updated_value_moments,
    with_standard_advantages,
)
from purejaxppo.algorithms.update_rule import Context, UpdateRule
from purejaxppo.config.config import Config
from purejaxppo.envs.task import Task
from purejaxppo.envs.vector import VectorEnv
from purejaxppo.kernels.choice import Kernels
from purejaxppo.networks.model import Model
from purejaxppo.networks.policy import EnvSpec, Policy
from purejaxppo.train.games import with_opponent
from purejaxppo.train.gymnasium import Record, as_rollout
from purejaxppo.train.hooks import Hooks
from purejaxppo.train.reporting import as_metrics, completed, has_diverged
from purejaxppo.train.rollout import collect, with_values
from purejaxppo.train.setup import first_state, with_overrides
from purejaxppo.train.state import LEARNED, State
from purejaxppo.trees import select
from purejaxppo.types import Array, Batch, Metrics, PyTree, Rollout


@dataclasses.dataclass(eq=False, repr=False)
class Learner:
    """What `make_learner` builds. Its structure is fixed, and every method is a pure function.

    Attributes:
        cfg: the config.
        task: one instance of the environment, with its limit, repeats and checks.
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
    task: Task
    model: Model
    rule: UpdateRule
    loss_terms: LossTerms
    hooks: Hooks
    kernels: Kernels
    origin: EnvSpec
    unused: Mapping[str, str]
    changing: Collection[str] = ()

    def __post_init__(self) -> None:
        cfg = self.cfg
        self.envs = VectorEnv(self.task, cfg.num_envs // cfg.num_devices, cfg.stagger_starts)
        self.step = self.kernels.compiled(self.step)  # type: ignore[method-assign]

    def step(self, state: State) -> tuple[State, Metrics]:
        """One update: gather a rollout, and learn from it."""
        return self.update(*self.collect(state))

    def collect(self, state: State) -> tuple[State, Rollout]:
        """`num_steps` steps of every instance, by the present policy."""
        state, key = state.with_next_key()
        policy, acting = self.in_training(state), self.kernels.acting
        pool, opponent = with_opponent(self.cfg, key, state.update, policy, state.opponents)
        episodes = self.envs, state.instances, state.carry, self.cfg.num_steps
        instances, carry, rollout = collect(
            key, acting(policy), *episodes, opponent and acting(opponent)
        )
        return state.replace(instances=instances, carry=carry, opponents=pool), rollout

    def from_record(self, state: State, record: Record) -> tuple[State, Rollout]:
        """In place of `collect`, from the steps that Gymnasium's simulators have made."""
        policy = self.kernels.acting(self.in_training(state))
        carry, rollout = as_rollout(self.task, policy, state.carry, record)
        return state.replace(carry=carry), rollout

    def update(self, state: State, rollout: Rollout) -> tuple[State, Metrics]:
        """Learn from a rollout of the present policy, and report."""
        chex.assert_equal_shape([rollout.reward, rollout.value, rollout.log_prob, rollout.valid])
        cfg, policy = self.cfg, self.in_training(state)
        settings = scheduled(cfg, state.settings, state.update)
        before, key = state.with_next_key()

        # 1. Estimate advantages and value targets.
        state, steps, rollout_metrics = self.hooks.on_rollout(before, policy, rollout)
        steps, reward_moments, returns = scale_rewards(
            steps, settings, state.reward_moments, state.running_returns
        )
        estimates = make_batch(cfg, settings, policy, steps)
        value_moments = updated_value_moments(state.value_moments, estimates)
        batch = in_critic_units(estimates, state.value_moments, value_moments)
        hooked, batch, batch_metrics = self.hooks.on_batch(state, policy, batch)
        batch = with_standard_advantages(cfg, "batch", batch)

        def reestimate(params: PyTree) -> Batch:  # only for `recompute_advantages`
            now = self.in_training(before.replace(params=params, value_moments=value_moments))
            anew = make_batch(cfg, settings, now, with_values(self.kernels.acting(now), steps)[0])
            anew = in_critic_units(anew, value_moments, value_moments)
            anew = self.hooks.on_batch(state.replace(params=params), now, anew)[1]
            return with_standard_advantages(cfg, "batch", anew)

        # 2. Improve the parameters. By default this is `PPO.update`, in `algorithms/ppo.py`.
        terms = self.loss_terms.bound(settings) + self.hooks.loss_terms(hooked, policy)
        context = Context(
            key=key,
            settings=settings,
            anneal=annealed_share(cfg, state.update),
            minibatches=Minibatches(cfg.num_minibatches, self.model.recurrent, self.model.agents),
            reestimate=reestimate,
            objective=Objective(cfg, settings, policy, terms),
        )
        params, rule_state, found = self.rule.update(state.params, state.rule_state, batch, context)
        found = completed(found, params, batch, context) | rollout_metrics | batch_metrics

        # 3. Keep what was learned. The observations' moments move only now, so the first ρ was 1.
        diverged = state.diverged | has_diverged(params, found, rollout)
        state = hooked.replace(
            params=params,
            rule_state=rule_state,
            obs_moments=self.model.view.updated(state.obs_moments, steps.obs, batch.mask),
            value_moments=value_moments,
            reward_moments=reward_moments,
            running_returns=returns,
            update=state.update + 1,
            diverged=diverged,
        )
        metrics = as_metrics(rollout.report, estimates, found, diverged)
        state = self.hooks.on_update(state, metrics, self.set)
        # A run that has diverged keeps the last that it learned while it was finite.
        old, new = ({name: getattr(x, name) for name in LEARNED} for x in (before, state))
        return state.replace(**select(diverged, old, new)), metrics

    def init(
        self,
        key: Array,
        *,
        init_policy: Policy | None = None,
        env_params: Mapping[str, Any] | None = None,
        **overrides: Any,
    ) -> State:
        """A fresh state. Any continuous setting or environment parameter may be a traced value."""
        return first_state(self, key, init_policy, env_params, overrides)

    def set(
        self, state: State, *, env_params: Mapping[str, Any] | None = None, **overrides: Any
    ) -> State:
        """The state with other continuous settings or environment parameters."""
        return with_overrides(self, state, env_params, overrides)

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

    def timesteps(self, state: State) -> Any:
        """The steps so far, exact at any size. It runs on the host, not under jit."""
        return np.asarray(state.update, np.int64) * self.cfg.steps_per_update

    def __repr__(self) -> str:
        return f"Learner(env={self.origin.name!r}, {self.cfg!r}, kernels: {self.kernels})"
