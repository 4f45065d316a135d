"""From what a collector recorded to a `Rollout` and its episodes' count, or to an `Evaluation`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from purejaxppo.maths.outliers import REWARD, are_prizes, explosion_limit
from purejaxppo.maths.statistics import masked_mean, sums
from purejaxppo.networks.network import carry_after, is_better_at_once
from purejaxppo.networks.policy import Carry, Policy, last_carry
from purejaxppo.train.collectors.actor import Decision, Seen
from purejaxppo.train.collectors.explosions import without_explosions
from purejaxppo.trees import add_axis, fold, select, take, zeros_like
from purejaxppo.types import AnySteps, Array, Evaluation, PyTree, Report, Rollout, Scalars, TimeStep


class Record(NamedTuple):
    """The steps as they were taken. Every array is [T, N, ...]."""

    seen: Seen
    decision: Decision
    after: TimeStep  # where an episode ended, with its true last observation
    totals: tuple[Array, Array, Scalars]  # the episode's return, length and `info` so far
    finished: Array  # a whole episode has ended, and was not only cut for learning
    broken: Array  # the environment gave something not finite
    idle: Array | None = None  # it only reset, and ignored the action
    left: tuple[Array, Array] | None = None  # the agents [T, N, A] terminated, and truncated, alone
    levels: Scalars | None = None


def as_rollout(record: Record, carry: Carry) -> Rollout:
    """[T, B], but for its values. `carry` is the memory before the first step."""
    seen, decision, after, totals, finished, broken, idle, left, levels = record
    counted = finished & ~broken
    returns, lengths, info = select(counted, totals, zeros_like(totals))
    terminations = counted & after.terminated
    reports = Report(returns, lengths, info, counted, terminations, broken, after.info)
    obs, after, reports = without_explosions(seen.obs, after, reports)
    valid = ~reports.env_errors if idle is None else ~reports.env_errors & ~idle

    each_agent = {
        "obs": obs,
        "action_mask": seen.action_mask,
        "active": seen.active,
        "action": decision.sample,
        "dist": decision.dist,
        "reward": after.reward,
        "next_obs": after.obs,
    }
    whole_instance = {
        "start": seen.start,
        "terminated": after.terminated,
        "truncated": after.truncated,
        "ending": after.ending,
        "info": after.info,
        "levels": levels or {},
        "valid": valid,
    }
    steps = jax.vmap(fold)(each_agent)
    steps |= jax.tree.map(lambda x: jnp.repeat(x, seen.active.shape[2], axis=1), whole_instance)
    if left:  # they get no more rewards, so their sequences end there
        terminated, truncated = jax.vmap(fold)(left)
        steps["terminated"] |= terminated
        steps["truncated"] = (steps["truncated"] | truncated) & ~steps["terminated"]
        steps["valid"] &= steps["active"]
    return Rollout(
        **steps,
        carry={role: carry[role] for role in ("actor", "critic")},
        log_prob=steps["dist"].log_prob(steps["action"]),
        value=jnp.zeros_like(steps["start"], jnp.float32),
        next_value=jnp.zeros_like(steps["start"], jnp.float32),
        report=_summed(reports, valid),
    )


def _summed(reports: Report, valid: Array) -> Report:
    """One report for a rollout, from those [T, N] of its steps."""
    totals = sums(jax.tree.map(lambda x: x.astype(jnp.float32), reports.replace(info={})))
    return totals.replace(
        episode_count=totals.episode_count.astype(jnp.int32),
        env_errors=totals.env_errors.astype(jnp.int32),
        info=masked_mean(reports.info, valid),
    )


def with_values(policy: Policy, steps: AnySteps) -> tuple[AnySteps, PyTree]:
    """`steps` with `value` and `next_value` from this critic, and the critic's last memory.

    Mostly the next value is the next step's. Only a truncated step and the rollout's last need
    `next_obs` valued, with that episode's memory. Each round does one such step of every sequence.
    """
    policy, data = jax.lax.stop_gradient((policy, steps))
    value, carries = policy.values(data.obs, data.carry["critic"], steps.start)
    length, rows = value.shape
    times = jnp.arange(length)[:, None]

    def value_one_each(todo: tuple[Array, Array]) -> tuple[Array, Array]:
        next_value, pending = todo
        time = pending.argmax(axis=0)
        obs, carry = take(data.next_obs, (time, jnp.arange(rows))), carry_after(carries, time)
        found, _ = policy.values(add_axis(obs), carry, jnp.zeros((1, rows), bool))
        hit = pending & (times == time)
        return jnp.where(hit, found, next_value), pending & ~hit

    pending = (steps.truncated | (times == length - 1)) & ~steps.terminated
    following = jnp.where(steps.terminated, 0.0, jnp.roll(value, -1, axis=0))
    if is_better_at_once(data.next_obs, carries):
        every, never = add_axis(fold(data.next_obs)), jnp.zeros((1, value.size), bool)
        found, _ = policy.values(every, fold(carries), never)
        next_value = jnp.where(pending, found.reshape(value.shape), following)
    else:
        next_value, _ = jax.lax.while_loop(
            lambda todo: todo[1].any(), value_one_each, (following, pending)
        )
    last = last_carry(carries, data.carry["critic"], steps.start, steps.happened)
    return steps.replace(value=value, next_value=next_value), last


@jax.jit(static_argnames="against")
def as_evaluation(played: Evaluation, against: bool) -> Evaluation:
    """A broken episode gets the lowest return, and one that exploded is broken too.

    `against` takes the return of seat i, modulo their number, for episode i. Else it is their mean.
    """
    largest = jnp.abs(played.agent_returns).max(1)
    huge = largest > explosion_limit(largest / jnp.maximum(played.lengths, 1), REWARD)
    exploded = huge & ~are_prizes(huge.sum(), played.lengths.sum())
    totals = played.agent_returns, played.info
    each, info = select(exploded, zeros_like(totals), totals)
    broken, episodes = played.broken | exploded, jnp.arange(len(each))
    returns = each[episodes, episodes % each.shape[1]] if against else each.mean(1)
    return played.replace(
        returns=jnp.where(broken, returns.min(), returns),
        cut=played.cut | broken,
        broken=broken,
        agent_returns=jnp.where(broken[:, None], each.min(0), each),
        info=info,
    )
