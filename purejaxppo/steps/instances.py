"""Many instances of a task: resets, staggered starts and episode statistics, written once."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import struct
from jax.custom_batching import custom_vmap

from purejaxppo.maths import backend
from purejaxppo.maths.bundle import Bundle
from purejaxppo.maths.keys import derive
from purejaxppo.maths.trees import select, size_of, take
from purejaxppo.parts.envs.task import Instance, Task
from purejaxppo.types import Array, Report, Scalars, TimeStep

_NEVER = 2**31 - 1
_SMALL = 2048  # bytes in an instance's state


class Instances(struct.PyTreeNode):
    """Every field is [N, ...]."""

    current: Instance
    done: Array  # `current` is over, and a new episode begins before the next step
    episode_return: Array
    deadline: Array | None  # where `stagger_starts` cuts the first episode


class Starts(struct.PyTreeNode):
    """Fresh first states, for one rollout.

    Under `vmap` a reset cannot hide behind an `if`, so the obvious code resets every instance at
    every step and throws nearly all away. Here the k-th episode to begin in a rollout takes
    `reset(derive(key, k))`, and `pool` is a ring that caches the next few. None is used twice.
    """

    key: Array
    pool: Bundle | None  # of an `Instance`
    end: Array  # the k after the pool's last
    used: Array


@dataclasses.dataclass(frozen=True)
class VectorEnv:
    task: Task
    num_envs: int  # on one device
    stagger: bool

    @property
    def refill_size(self) -> int:
        """Less than this many resets are made in vain in a rollout."""
        return max(self.num_envs // 16, 8)

    @property
    def pool_size(self) -> int:
        """In whole refills: enough for all instances to begin at once, and some to spare."""
        return (-(-self.num_envs // self.refill_size) + 2) * self.refill_size

    def init(self, params: Scalars, num_devices: int) -> Bundle:
        """Instances that wait for their first episode. Only `restart` compiles the reset."""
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
        instances = Instances(current, jnp.ones(count, bool), zeros, deadline)
        # Grouped as each device will group its own.
        return Bundle.of(take(instances, slice(self.num_envs)), 1).holding(instances, 1)

    def empty_starts(self, key: Array, instances: Instances) -> Starts:
        # An accelerator must wait for its host to learn whether the pool needs refilling. A small
        # state is taken as a sign of a reset that costs less than that wait.
        if not backend.is_cpu() and size_of(instances.current.state) <= _SMALL * self.num_envs:
            return Starts(key, None, end=jnp.int32(0), used=jnp.int32(0))
        shaped = Bundle.of(instances.current, 1)
        empty = jax.tree.map(lambda x: jnp.zeros((self.pool_size, *x.shape[1:]), x.dtype), shaped)
        return Starts(key, empty, end=jnp.int32(0), used=jnp.int32(0))

    def restart(
        self, instances: Instances, starts: Starts, params: Scalars
    ) -> tuple[Instances, Starts]:
        """Begin a new episode in each instance that is done."""
        done, last = instances.done, instances.current
        starts, fresh = self._next_starts(starts, done, params)
        current = select(done, jax.vmap(self.task.follow, (0, 0, None))(last, fresh, params), last)
        so_far = jnp.where(done, 0.0, instances.episode_return)
        return instances.replace(current=current, episode_return=so_far), starts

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
        counted = ended & ~last.broken
        report = Report(
            episode_return_sum=jnp.where(counted, total, 0.0),
            episode_length_sum=jnp.where(counted, last.time, 0),
            episode_count=counted,
            env_errors=last.broken,
            info=now.info,
        )
        return Instances(last, done, total, deadline), now, report

    def _next_starts(self, starts: Starts, done: Array, params: Scalars) -> tuple[Starts, Instance]:
        """An unused start for each instance that is done, and anything for the others."""
        used = starts.used + jnp.cumsum(done, dtype=jnp.int32)

        def resets(numbers: Array) -> Instance:
            return jax.vmap(self.task.reset, (0, None))(derive(starts.key, numbers), params)

        if starts.pool is None:
            return starts.replace(used=used[-1]), resets(used - 1)

        def refill(cache: tuple[Bundle, Array]) -> tuple[Bundle, Array]:
            pool, end = cache
            # Under vmap it may be another run that needs more. A full ring redoes its last part.
            full = end + self.refill_size > starts.used + self.pool_size
            first = end - full * self.refill_size
            part = pool.holding(resets(first + jnp.arange(self.refill_size, dtype=jnp.int32)), 1)

            def write(ring: Array, rows: Array) -> Array:
                return jax.lax.dynamic_update_slice_in_dim(ring, rows, first % self.pool_size, 0)

            return jax.tree.map(write, pool, part), first + self.refill_size

        # Mostly this does not run at all. Unlike a cond, a loop is still skipped under vmap.
        pool, end = jax.lax.while_loop(
            lambda cache: _in_any_run(used[-1] > cache[1]), refill, (starts.pool, starts.end)
        )
        fresh = take(pool, jnp.maximum(used - 1, 0) % self.pool_size)
        return Starts(starts.key, pool, end, used[-1]), fresh.open()


@custom_vmap
def _in_any_run(flag: Array) -> Array:
    """One answer for all runs of a vmap. They all pay for a refill, so they may as well use it."""
    return flag


@_in_any_run.def_vmap
def _(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return _in_any_run(flag.any()), False
