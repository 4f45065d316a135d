"""`Learner`: one update at a time. `step` is the one training loop's whole body."""

import functools
from collections.abc import Callable

import chex

from purejaxppo.algorithms.advantages import make_batch
from purejaxppo.algorithms.loss import Objective
from purejaxppo.algorithms.minibatches import Minibatches
from purejaxppo.algorithms.optimizer import annealed_share, scheduled
from purejaxppo.algorithms.scaling import (
    in_critic_units,
    in_new_units,
    scale_rewards,
    updated_value_moments,
    with_running_advantages,
    with_standard_advantages,
)
from purejaxppo.algorithms.update_rule import Context
from purejaxppo.train.collectors.assemble import with_values
from purejaxppo.train.reporting import as_metrics, completed, has_diverged
from purejaxppo.train.setup import Setup
from purejaxppo.train.state import State
from purejaxppo.trees import select
from purejaxppo.types import Batch, Metrics, PyTree, Rollout, Scalars


class Learner(Setup):
    """What `make_learner` builds. Its structure is fixed, and every method is a pure function."""

    def step(self, state: State) -> tuple[State, Metrics]:
        """One update: `update(*collect(state))`."""
        return self._step(state)

    def collect(self, state: State) -> tuple[State, Rollout]:
        """`num_steps` steps of every instance, by the present policy."""
        return self.collector.collect(state, self.acting(state), self.hooks.chooser(state))

    def update(self, state: State, rollout: Rollout) -> tuple[State, Metrics]:
        """Learn from a rollout of the present policy, and report."""
        chex.assert_equal_shape([rollout.reward, rollout.value, rollout.log_prob, rollout.valid])
        cfg, policy, learned = self.cfg, self.in_training(state), state.learned()
        settings = scheduled(cfg, state.settings, state.update)
        state, key = state.with_next_key()

        # 1. Estimate advantages and value targets.
        state, steps, rollout_metrics = self.hooks.on_rollout(state, policy, rollout)
        state, steps = _with_scaled_rewards(state, steps, settings)
        estimates = make_batch(cfg, settings, policy, steps)
        moments = updated_value_moments(state.value_moments, estimates)
        reestimate = functools.partial(self._anew, state.replace(value_moments=moments), steps)
        state, batch, batch_metrics = self._prepared(state, estimates, moments)

        # 2. Improve the parameters. By default this is `PPO.update`, in `algorithms/ppo.py`.
        terms = self.loss_terms.bound(settings) + self.hooks.loss_terms(state, policy)
        context = Context(
            key=key,
            settings=settings,
            anneal=annealed_share(cfg, state.update),
            minibatches=Minibatches(cfg.num_minibatches, self.model.recurrent, self.model.agents),
            reestimate=reestimate,
            objective=Objective(cfg, settings, policy, terms, self.hooks.surrogate(state)),
        )
        params, rule_state, found = self.rule.update(state.params, state.rule_state, batch, context)
        found = completed(found, params, batch, context) | rollout_metrics | batch_metrics

        # 3. Keep what was learned. The observations' moments move only now, so the first ρ was 1.
        state = state.replace(
            params=params,
            rule_state=rule_state,
            obs_moments=self.model.view.updated(state.obs_moments, steps.obs, batch.mask),
            value_moments=moments,
            update=state.update + 1,
            diverged=state.diverged | has_diverged(params, found, rollout),
        )
        metrics = as_metrics(self.task, state, rollout.report, estimates, found)
        state = self.hooks.on_update(state, metrics, self.set)
        # A run that has diverged keeps the last that it learned while it was finite.
        return state.replace(**select(state.diverged, learned, state.learned())), metrics

    def _prepared(
        self, state: State, batch: Batch, moments: PyTree
    ) -> tuple[State, Batch, Scalars]:
        """As the loss takes it: with targets in the units of `moments`, and standard advantages."""
        batch = in_critic_units(batch, state.value_moments, moments)
        state, batch, metrics = self.hooks.on_batch(state, self.in_training(state), batch)
        batch, running = with_running_advantages(batch, state.advantage_spread)
        batch = with_standard_advantages(self.cfg, "batch", batch)
        return state.replace(advantage_spread=running), batch, metrics

    def _anew(self, state: State, steps: Rollout, params: PyTree) -> Batch:
        """For `recompute_advantages`: the batch by the critic that `params` holds."""
        state = state.replace(params=params)
        settings = scheduled(self.cfg, state.settings, state.update)
        steps = with_values(self.acting(state), steps)[0]
        estimates = make_batch(self.cfg, settings, self.in_training(state), steps)
        return self._prepared(state, estimates, state.value_moments)[1]

    @functools.cached_property
    def _step(self) -> Callable[[State], tuple[State, Metrics]]:
        return self.kernels.compiled(lambda state: self.update(*self.collect(state)))

    def __repr__(self) -> str:
        return f"Learner(env={self.origin.name!r}, {self.cfg!r}, kernels: {self.kernels})"


def _with_scaled_rewards(state: State, steps: Rollout, settings: Scalars) -> tuple[State, Rollout]:
    so_far = state.reward_moments, state.episodes.running_returns
    steps, moments, returns = scale_rewards(steps, settings, *so_far)  # type: ignore[assignment]
    episodes = state.episodes.replace(running_returns=returns)
    running = in_new_units(state.advantage_spread, state.reward_moments, moments)
    state = state.replace(reward_moments=moments, advantage_spread=running, episodes=episodes)
    return state, steps
