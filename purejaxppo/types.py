"""The records that pass between the layers. T is time; B is instances times agents."""

import dataclasses
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from flax import struct

Array: TypeAlias = jax.Array
PyTree: TypeAlias = Any
Scalars: TypeAlias = dict[str, Array]


class TimeStep(struct.PyTreeNode):
    """What an environment's `reset` and `step` report.

    With `num_agents = N`, then `obs`, `reward`, `action_mask` and `active` have a leading axis of
    N. The flags are scalars for the whole episode.
    """

    obs: PyTree  # an array, or a dict of arrays
    _: dataclasses.KW_ONLY
    reward: Any = 0.0
    terminated: Any = False  # the task itself ended: nothing follows
    truncated: Any = False  # a limit cut it short: what follows still has value
    action_mask: Any = None  # which actions are legal after this observation
    active: Any = None  # which agents act on this observation
    ending: Any = 0  # how the episode ended: a key of `env.exploration_priors`, or 0
    info: dict[str, Any] = struct.field(default_factory=dict)  # scalars for `metrics.info`


class Steps(struct.PyTreeNode):
    """Sequences of experience. Every field is [T, B, ...] but `carry`, which is [B, ...]."""

    carry: PyTree  # the networks' memory before the first step
    start: Array  # this observation is an episode's first
    obs: PyTree  # raw
    action_mask: Array | None
    active: Array
    action: Array  # as sampled: before any clipping, squashing or scaling
    log_prob: Array
    dist: Any  # the distribution that the action was sampled from
    reward: Array
    next_obs: PyTree  # where an episode ends, its true last observation
    terminated: Array
    truncated: Array
    ending: Array
    valid: Array  # false where the environment gave something not finite
    value: Array
    next_value: Array


class Report(struct.PyTreeNode):
    """What happened in the environments during one rollout."""

    episode_return_sum: Array
    episode_length_sum: Array
    episode_info_sum: Scalars
    episode_count: Array
    env_errors: Array
    info: Scalars


class Rollout(Steps):
    """What `learner.collect` gathers. Rewards are raw."""

    report: Report


class Batch(Steps):
    """What an update rule learns from, and, as [L, B, ...], each minibatch of it.

    Rewards are scaled. `value` and `target` are in the units of the critic's output.
    """

    advantage: Array
    target: Array
    mask: Array  # valid and active: the samples that count. The critic learns from all valid ones
    prior: Array | None  # the label of the ending that this step leads up to, or 0


class Outputs(struct.PyTreeNode):
    """What the networks give for a batch."""

    dist: Any
    value: Array


class Metrics(Report):
    """One update's figures. `make_train` stacks them along a first axis."""

    policy_loss: Array
    value_loss: Array
    entropy: Array
    approx_kl: Array
    clip_fraction: Array
    explained_variance: Array
    grad_norm: Array
    lr: Array
    action_std: Array | None
    diverged: Array

    @property
    def episode_return(self) -> Array:
        """The mean raw return of the episodes that ended; NaN where none did."""
        return self._per_episode(self.episode_return_sum)

    @property
    def episode_length(self) -> Array:
        """Their mean length in environment steps; NaN where none ended."""
        return self._per_episode(self.episode_length_sum)

    @property
    def episode_info(self) -> Scalars:
        """For each name, the mean of their sums of `TimeStep.info[name]`; NaN where none ended."""
        return {name: self._per_episode(total) for name, total in self.episode_info_sum.items()}

    def _per_episode(self, total: Array) -> Array:
        # Derived on access, so that the compiled program holds no NaN for jax_debug_nans to find.
        with jax.debug_nans(False):
            return jnp.divide(total, self.episode_count)


class Evaluation(struct.PyTreeNode):
    """One entry for each episode."""

    returns: Array
    lengths: Array
    cut: Array  # stopped by `max_steps`, or broken
    broken: Array  # the simulator failed. Its return is then the lowest of all the episodes
    agent_returns: Array  # with a last axis of agents
    info: Scalars  # each summed over the episode


def fields_of(record: Any, base: type) -> dict[str, Any]:
    """Those fields of `record` that it inherits from `base`."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(base)}
