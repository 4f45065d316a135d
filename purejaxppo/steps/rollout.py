"""Collect experience: the actor steps the environments, and then the critic values it all."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from purejaxppo.maths.bundle import Bundle
from purejaxppo.maths.devices import own_key
from purejaxppo.maths.keys import split, streams
from purejaxppo.maths.statistics import masked_mean, sums
from purejaxppo.maths.trees import add_axis, fold, take, unfold
from purejaxppo.parts.envs.task import Instance
from purejaxppo.parts.policy import Carry, Policy
from purejaxppo.steps.explosions import without_explosions
from purejaxppo.steps.instances import VectorEnv
from purejaxppo.steps.starts import Starts
from purejaxppo.types import Array, PyTree, Report, Rollout, Steps

AnySteps = TypeVar("AnySteps", bound=Steps)


def decide(policy: Policy, current: Instance, carry: PyTree) -> tuple[Any, PyTree, dict[str, Any]]:
    """The distributions [B] of all instances' agents, the actor's new carry, and what they saw."""
    start = jnp.broadcast_to((current.time == 0)[:, None], current.active.shape)
    obs, mask, active, start = fold((current.obs, current.action_mask, current.active, start))
    dist, carry = take(policy.dists(add_axis(obs), carry, start[None], add_axis(mask)), 0)
    return dist, carry, {"obs": obs, "action_mask": mask, "active": active, "start": start}


def initial_carry(policy: Policy, rows: int) -> Carry:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (rows, *x.shape)), policy.initial_carry())


def collect(
    key: Array, policy: Policy, envs: VectorEnv, bundle: Bundle, carry: Carry, num_steps: int
) -> tuple[Bundle, Carry, Rollout]:
    """`num_steps` steps of the `Instances` in `bundle`."""
    # Experience is data. That also lets users differentiate an update, loops and all.
    policy, bundle, carry = jax.lax.stop_gradient((policy, bundle, carry))
    action_key, step_key, reset_key = streams(own_key(key), 3)

    def step(loop: tuple, fresh: Instance, randomness: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (bundle, carry), (noise, keys) = loop, randomness
        instances = envs.restart(bundle.open(), fresh, policy.env_params)
        dist, carry, seen = decide(policy, instances.current, carry)
        action = dist.draw(noise)
        actions = unfold(policy.for_env(dist, action), envs.num_envs)
        instances, now, report = envs.step(keys, instances, actions, policy.env_params)
        record = unfold((seen, dist, action), envs.num_envs), now, report
        return (Bundle.of(instances, 1), carry), record

    # Drawn in one go: at each step, the generator would cost more than a small environment.
    instances = bundle.open()
    like = jax.eval_shape(decide, policy, instances.current, carry["actor"])[0]
    noise = like.noise(action_key, (num_steps,))
    keys = split(step_key, (num_steps, envs.num_envs))
    starts = Starts(envs.task, policy.env_params, reset_key, envs.num_envs, num_steps)
    (bundle, actor_carry), (decided, now, reports) = starts.scan(
        step, (bundle, carry["actor"]), (noise, keys), done=lambda loop: loop[0].open().done
    )

    obs, now, reports = without_explosions(decided[0]["obs"], now, reports)
    decided[0]["obs"] = obs

    def per_agent(x: Array) -> Array:
        return jnp.repeat(x, envs.task.num_agents, axis=1)

    (seen, dist, action), next_obs, reward = jax.vmap(fold)((decided, now.obs, now.reward))
    rollout = Rollout(
        **seen,
        carry=carry,
        action=action,
        log_prob=dist.log_prob(action),
        dist=dist,
        reward=reward,
        next_obs=next_obs,
        terminated=per_agent(now.terminated),
        truncated=per_agent(now.truncated),
        ending=per_agent(now.ending),
        valid=per_agent(~reports.env_errors),
        value=jnp.zeros_like(reward),
        next_value=jnp.zeros_like(reward),
        report=_summed(reports),
    )
    rollout, critic_carry = with_values(policy, rollout)
    return bundle, {"actor": actor_carry, "critic": critic_carry}, rollout


def with_values(policy: Policy, steps: AnySteps) -> tuple[AnySteps, PyTree]:
    """`steps` with `value` and `next_value` from this critic, and the critic's last carry.

    Mostly the next value is the next step's. Only a truncated step and the rollout's last need
    `next_obs` valued, with that episode's memory. Each round does one such step of every sequence.
    """
    policy, steps_seen = jax.lax.stop_gradient((policy, steps))
    value, carries = policy.values(steps_seen.obs, steps_seen.carry["critic"], steps.start)
    length, rows = value.shape
    times = jnp.arange(length)[:, None]

    def value_one_each(todo: tuple[Array, Array]) -> tuple[Array, Array]:
        next_value, pending = todo
        time = pending.argmax(axis=0)
        obs, carry = take((steps_seen.next_obs, carries), (time, jnp.arange(rows)))
        found, _ = policy.values(add_axis(obs), carry, jnp.zeros((1, rows), bool))
        hit = pending & (times == time)
        return jnp.where(hit, found, next_value), pending & ~hit

    pending = (steps.truncated | (times == length - 1)) & ~steps.terminated
    following = jnp.where(steps.terminated, 0.0, jnp.roll(value, -1, axis=0))
    next_value, _ = jax.lax.while_loop(
        lambda todo: todo[1].any(), value_one_each, (following, pending)
    )
    return steps.replace(value=value, next_value=next_value), take(carries, length - 1)


def _summed(reports: Report) -> Report:
    totals = sums(jax.tree.map(lambda x: x.astype(jnp.float32), reports.replace(info={})))
    return totals.replace(
        episode_count=totals.episode_count.astype(jnp.int32),
        env_errors=totals.env_errors.astype(jnp.int32),
        info=masked_mean(reports.info, ~reports.env_errors),
    )
