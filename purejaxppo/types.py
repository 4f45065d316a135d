"""The records that pass between the layers.

In shapes, T is the rollout's steps, B is instances times agents, and L is a minibatch's length.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from flax import struct

Array: TypeAlias = jax.Array
PyTree: TypeAlias = Any
Scalars: TypeAlias = dict[str, Array]
AnySteps = TypeVar("AnySteps", bound="Steps")


class TimeStep(struct.PyTreeNode):
    """What an environment's `reset` and `step` report.

    With `num_agents = N`, then `obs`, `reward`, `action_mask` and `active` have a leading axis of
    N. The flags are scalars for the whole episode.

    Attributes:
        obs: an array, or a dict of arrays.
        reward: for the step that led here.
        terminated: the task itself ended, and nothing follows.
        truncated: a limit cut it short, and what follows still has value.
        action_mask: which actions are legal after this observation.
        active: which agents act on this observation.
        player: in a game of turns, who moves next. `obs` and `action_mask` are then that player's,
            and `reward` has an entry for each of the environment's `num_players`.
        ending: how the episode ended, as a key of `env.exploration_priors`, or 0.
        info: scalars for the metrics and for extensions.
    """

    obs: PyTree
    _: dataclasses.KW_ONLY
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    action_mask: Any = None
    active: Any = None
    player: Any = None
    ending: Any = 0
    info: dict[str, Any] = struct.field(default_factory=dict)


class Steps(struct.PyTreeNode):
    """Sequences of experience. Every field is [T, B, ...] but `carry`, which is [B, ...].

    Attributes:
        carry: the memory of the actor and of the critic before the first step.
        start: whether this observation is an episode's first.
        obs: the raw observation.
        action_mask: the legal actions, or None.
        active: whether this agent acts here.
        action: as sampled, before any clipping, squashing or scaling.
        log_prob: of that action, under the policy that took it.
        dist: the distribution that it was sampled from.
        reward: for the action.
        next_obs: the observation after it. Where an episode ends, that is its true last one.
        terminated: the task ended here.
        truncated: a limit ended the episode here.
        ending: the label of that ending.
        info: the environment's `TimeStep.info` by name, the same for all of an instance's agents.
        levels: what `randomize` drew for this episode, by name. If an extension chooses the
            levels, "reset_key" has the raw key of its reset.
        valid: false where the simulator gave something not finite, or exploded.
        value: the critic's value of `obs`.
        next_value: its value of `next_obs`, or 0 after a termination.
    """

    carry: PyTree
    start: Array
    obs: PyTree
    action_mask: Array | None
    active: Array
    action: Array
    log_prob: Array
    dist: Any
    reward: Array
    next_obs: PyTree
    terminated: Array
    truncated: Array
    ending: Array
    info: dict[str, Array]
    levels: dict[str, Array]
    valid: Array
    value: Array
    next_value: Array

    @property
    def happened(self) -> Array:
        """False for the steps that only fill up a row after its last. A memory ends before them."""
        return self.start | self.active | self.valid


class Report(struct.PyTreeNode):
    """What happened in the environments during one rollout.

    Attributes:
        episode_return_sum: the raw returns of the episodes that ended, added up.
        episode_length_sum: their lengths, added up.
        episode_info_sum: their sums of each `info`, added up.
        episode_count: how many they were.
        terminated_sum: how many of them terminated. The others were truncated.
        env_errors: the steps at which a simulator failed.
        info: the mean of each `info` over the steps. `Metrics` adds what the update reports.
    """

    episode_return_sum: Array
    episode_length_sum: Array
    episode_info_sum: Scalars
    episode_count: Array
    terminated_sum: Array
    env_errors: Array
    info: Scalars


class Rollout(Steps):
    """What `learner.collect` gathers: the fields of `Steps`, with raw rewards.

    Attributes:
        report: the episodes' statistics. Changing `reward` leaves them as they are.
    """

    report: Report


class Batch(Steps):
    """What an update learns from, and, as [L, B, ...], each minibatch of it.

    It has the fields of `Steps`, with scaled rewards. `value` and `target` are in the units of the
    critic's output.

    Attributes:
        advantage: of the action, and 0 outside `mask`.
        target: what the critic's output should be.
        mask: `valid & active`, the samples that the actor learns from. The critic takes all valid.
        prior: with `explore_coef`, the label of the ending that this step leads up to, or 0.
        extras: arrays that extensions have added, by name.
    """

    advantage: Array
    target: Array
    mask: Array
    prior: Array | None
    extras: dict[str, PyTree]


class Outputs(struct.PyTreeNode):
    """What the networks give for a batch, as [L, B, ...].

    Attributes:
        dist: the action distributions.
        value: the critic's output.
        extras: what users' own modules return beside their output, by name.
        on: `on(obs, **other_fields)` gives the same networks' `Outputs` for other observations.
    """

    dist: Any
    value: Array
    extras: dict[str, PyTree]
    on: Callable[..., "Outputs"] = struct.field(pytree_node=False)


class Metrics(Report):
    """One update's metrics, with those of `Report`. `make_train` stacks them along a first axis.

    The first five and the norms are means over the minibatches, each taken before its step.

    Attributes:
        policy_loss: the clipped surrogate's loss.
        value_loss: half the critic's squared error.
        entropy: of the policy.
        approx_kl: ρ - 1 - log ρ, with ρ the probability ratio.
        clip_fraction: the share of samples with |ρ - 1| > `clip_eps`.
        explained_variance: of the value targets, by the rollout's values.
        grad_norm: the gradient's norm before clipping.
        actor_grad_norm: that of the actor's parameters, which include a shared torso.
        critic_grad_norm: that of the critic's. Each is None if a user's rule does not report it.
        lr: the learning rate that the update began with.
        action_std: for a Box, the mean deviation on the unit scale, and otherwise None.
        action_saturation: the share of a Box's bounded components that were at a bound, or within
            0.01 of it on the unit scale. None if no component has a bound.
        diverged: true from the update on at which the run broke.
    """

    policy_loss: Array
    value_loss: Array
    entropy: Array
    approx_kl: Array
    clip_fraction: Array
    explained_variance: Array
    grad_norm: Array
    actor_grad_norm: Array | None
    critic_grad_norm: Array | None
    lr: Array
    action_std: Array | None
    action_saturation: Array | None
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
    def terminated_fraction(self) -> Array:
        """The share of them that the task itself ended; NaN where none ended."""
        return self._per_episode(self.terminated_sum)

    @property
    def truncated_fraction(self) -> Array:
        """The share of them that a limit cut short; NaN where none ended."""
        return self._per_episode(self.episode_count - self.terminated_sum)

    @property
    def episode_info(self) -> Scalars:
        """For each name, the mean of their sums of `TimeStep.info[name]`; NaN where none ended."""
        return {name: self._per_episode(total) for name, total in self.episode_info_sum.items()}

    def __repr__(self) -> str:
        """The names that users read, without their values."""
        names = ["episode_return", "episode_length", "terminated_fraction", "truncated_fraction"]
        names += [f"episode_info[{name!r}]" for name in self.episode_info_sum or ()]
        fields = {k: x for k, x in vars(self).items() if not k.endswith("_sum") and k != "info"}
        names += [name for name, x in fields.items() if x is not None]
        names += [f"info[{name!r}]" for name in self.info or ()]
        return f"Metrics(shape={getattr(self.diverged, 'shape', None)}: {', '.join(names)})"

    def _per_episode(self, total: Array) -> Array:
        # Derived on access, so that the compiled program holds no NaN for jax_debug_nans to find.
        with jax.debug_nans(False):
            return jnp.divide(total, self.episode_count)


class Evaluation(struct.PyTreeNode):
    """What `evaluate` returns, with an entry for each episode.

    Attributes:
        returns: the raw return, as a mean over the agents, or against an opponent the policy's own.
        lengths: the environment's steps.
        cut: whether it was stopped by `max_steps`, or is broken.
        broken: whether the simulator failed. The return is then the lowest of all the episodes.
        agent_returns: the return of each agent, along a last axis.
        info: the sum of each `TimeStep.info` over the episode.
        levels: from `evaluate` in JAX, what `randomize` drew, and the raw "reset_key".
    """

    returns: Array
    lengths: Array
    cut: Array
    broken: Array
    agent_returns: Array
    info: Scalars
    levels: Scalars = struct.field(default_factory=dict)


def fields_of(record: Any, base: type) -> dict[str, Any]:
    """Those fields of `record` that it inherits from `base`."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(base)}
