"""Many instances of a task: resets, staggered starts and episode statistics, written once."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.envs.task import Instance, Task
from purejaxppo.maths.statistics import masked_mean, sums
from purejaxppo.speed.resets import ResetPool
from purejaxppo.trees import select, zeros_like
from purejaxppo.types import Array, PyTree, Report, Scalars, TimeStep

_NEVER = 2**31 - 1


class Instances(struct.PyTreeNode):
    """Every field is [N, ...]."""

    current: Instance
    done: Array  # `current` is over, and a new episode begins before the next step
    episode_return: Array  # so far
    episode_info: Scalars  # each summed so far
    deadline: Array | None  # where `stagger_starts` cuts the first episode


@dataclasses.dataclass(frozen=True)
class VectorEnv:
    """N instances of a task, stepped under `vmap`."""

    task: Task
    num_envs: int  # on one device
    stagger: bool

    def init(self, params: Scalars, num_devices: int) -> Instances:
        """Instances that wait for their first episode. Only `scan` compiles the reset."""
        count = self.num_envs * num_devices
        one = jax.eval_shape(
            lambda: self.task.reset(jax.random.key(0, impl="threefry2x32"), params)
        )
        current = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), one)
        deadline, limit = None, self.task.limit(params)
        if self.stagger and limit is not None:
            share = jnp.arange(1, count + 1) / count
            deadline = jnp.ceil(share * limit).astype(jnp.int32)
        zeros = jnp.zeros(count, jnp.float32)
        info = dict.fromkeys(self.task.info_names, zeros)
        return Instances(current, jnp.ones(count, bool), zeros, info, deadline)

    def scan(
        self,
        key: Array,
        params: Scalars,
        step: Callable,
        first: Instances,
        carry: PyTree,
        xs: PyTree,
    ) -> tuple[Instances, PyTree, PyTree]:
        """A scan of `step(instances, carry, x) -> (instances, carry, record)`.

        Before each step, a new episode begins in each instance that is done.
        """

        def restarted(instances: Instances, carry: PyTree, fresh: Instance, x: PyTree) -> tuple:
            return step(self._restart(instances, fresh, params), carry, x)

        length = len(jax.tree.leaves(xs)[0])
        pool = ResetPool(lambda key: self.task.reset(key, params), key, self.num_envs, length)
        return pool.scan(restarted, first, carry, xs)

    def _restart(self, instances: Instances, fresh: Instance, params: Scalars) -> Instances:
        """Begin a new episode, from `fresh`, in each instance that is done."""
        done, last = instances.done, instances.current
        current = select(done, jax.vmap(self.task.follow, (0, 0, None))(last, fresh, params), last)
        totals = instances.episode_return, instances.episode_info
        so_far, info = select(done, zeros_like(totals), totals)
        return instances.replace(current=current, episode_return=so_far, episode_info=info)

    def step(
        self, keys: Array, instances: Instances, actions: Array, params: Scalars
    ) -> tuple[Instances, TimeStep, Report]:
        """One step each. The `Report` is for each instance."""
        step = jax.vmap(self.task.step, (0, 0, 0, None))
        last, now = step(keys, instances.current, actions, params)
        ended = done = now.terminated | now.truncated
        deadline = instances.deadline
        if deadline is not None:
            shortened = (last.time >= deadline) & ~ended
            now = now.replace(
                truncated=now.truncated | shortened, ending=jnp.where(shortened, 0, now.ending)
            )
            done = ended | shortened
            deadline = jnp.where(done, _NEVER, deadline)

        total = instances.episode_return + now.reward.mean(axis=1)
        info = jax.tree.map(jnp.add, instances.episode_info, now.info)
        counted = ended & ~last.broken
        report = Report(
            episode_return_sum=jnp.where(counted, total, 0.0),
            episode_length_sum=jnp.where(counted, last.time, 0),
            episode_info_sum=select(counted, info, zeros_like(info)),
            episode_count=counted,
            env_errors=last.broken,
            info=now.info,
        )
        return Instances(last, done, total, info, deadline), now, report


def summed(reports: Report, valid: Array) -> Report:
    """One report for a rollout, from those [T, N] of its steps."""
    totals = sums(jax.tree.map(lambda x: x.astype(jnp.float32), reports.replace(info={})))
    return totals.replace(
        episode_count=totals.episode_count.astype(jnp.int32),
        env_errors=totals.env_errors.astype(jnp.int32),
        info=masked_mean(reports.info, valid),
    )
