"""Collect experience: the actor steps the environments, and then the critic values it all."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from purejaxppo.devices import own_key
from purejaxppo.envs.explosions import without_explosions
from purejaxppo.envs.task import Instance
from purejaxppo.envs.vector import Instances, VectorEnv, summed
from purejaxppo.networks.network import carry_after, is_better_at_once
from purejaxppo.networks.policy import Carry, Policy
from purejaxppo.speed.keys import split, streams
from purejaxppo.train import games
from purejaxppo.trees import add_axis, fold, take, unfold
from purejaxppo.types import Array, PyTree, Rollout, Steps

AnySteps = TypeVar("AnySteps", bound=Steps)


class Seen(NamedTuple):
    """What the agents have before them when they act."""

    obs: PyTree
    action_mask: Array | None
    active: Array
    start: Array


def collect(
    key: Array,
    policy: Policy,
    envs: VectorEnv,
    instances: Instances,
    carry: Carry,
    num_steps: int,
    opponent: Policy | None = None,
) -> tuple[Instances, Carry, Rollout]:
    """A rollout [T, B], and the instances and the networks' memory after it.

    The environments have axes [N, A] of instances and agents. The networks see B = N·A rows.
    An `opponent` takes some of those rows, and its steps are not valid.
    """
    # Experience is data. That also lets users differentiate an update, loops and all.
    policy, opponent, instances, carry = jax.lax.stop_gradient((policy, opponent, instances, carry))
    action_key, step_key, reset_key = streams(own_key(key), 3)

    def step(instances: Instances, memory: PyTree, randomness: tuple[Array, Array]) -> tuple:
        noise, keys = randomness
        dist, memory, seen = decide(policy, instances.current, memory)
        dist, seat = games.faced(dist, seen, opponent, envs.task, instances.current)
        action = dist.draw(noise)
        actions = unfold(policy.for_env(dist, action), envs.num_envs)
        instances, after, report = envs.step(keys, instances, actions, policy.env_params)
        return instances, memory, (unfold((seen, dist, action), envs.num_envs), seat, after, report)

    # Drawn in one go: at each step, the generator would cost more than a small environment.
    like = jax.eval_shape(decide, policy, instances.current, carry["actor"])[0]
    randomness = like.noise(action_key, (num_steps,)), split(step_key, (num_steps, envs.num_envs))
    instances, actor_carry, ((seen, dist, action), seat, after, reports) = envs.scan(
        reset_key, policy.env_params, step, instances, carry["actor"], randomness
    )
    obs, after, reports = without_explosions(seen.obs, after, reports)

    each_agent = seen._replace(obs=obs), dist, action, after.obs, after.reward
    seen, dist, action, next_obs, reward = jax.vmap(fold)(each_agent)
    whole_instance = {
        "terminated": after.terminated,
        "truncated": after.truncated,
        "ending": after.ending,
        "info": after.info,
        "valid": ~reports.env_errors,
    }
    rollout = Rollout(
        **seen._asdict(),
        **jax.tree.map(lambda x: jnp.repeat(x, envs.task.num_agents, axis=1), whole_instance),
        carry=carry,
        action=action,
        log_prob=dist.log_prob(action),
        dist=dist,
        reward=reward,
        next_obs=next_obs,
        value=jnp.zeros_like(seen.start, jnp.float32),
        next_value=jnp.zeros_like(seen.start, jnp.float32),
        report=summed(reports, ~reports.env_errors),
    )
    rollout, critic_carry = with_values(policy, games.as_played(rollout, seat))
    return instances, {"actor": actor_carry, "critic": critic_carry}, rollout


def decide(policy: Policy, current: Instance, memory: PyTree) -> tuple[Any, PyTree, Seen]:
    """The action distributions [B], the actor's new memory, and what the agents saw."""
    start = jnp.broadcast_to((current.time == 0)[:, None], current.active.shape)
    seen = fold(Seen(current.obs, current.action_mask, current.active, start))
    one = add_axis(seen)  # a sequence of one step
    dist, memory = policy.dists(one.obs, memory, one.start, one.action_mask)
    return take(dist, 0), memory, seen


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
    return steps.replace(value=value, next_value=next_value), carry_after(carries, length - 1)


def initial_carry(policy: Policy, rows: int) -> Carry:
    """Both networks' memory at an episode's start, for so many rows."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (rows, *x.shape)), policy.initial_carry())
