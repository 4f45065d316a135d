"""Where a rollout's episodes get their first states. No start is ever used twice.

Under `vmap` a reset cannot hide behind an `if`, so the obvious code resets every instance at every
step and throws nearly all away. That is best only for the cheapest resets on an accelerator, which
are then all drawn in one go. Otherwise the k-th episode to begin in a rollout takes
`reset(derive(key, k))`, and a pool caches the next few. An accelerator must wait to decide on a
refill, so it does without the pool where a start is about as quick to compute as to copy.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.extend.core import Jaxpr, jaxprs_in_params

from purejaxppo.speed import backend
from purejaxppo.speed.bundle import Bundle, scan
from purejaxppo.speed.keys import derive
from purejaxppo.trees import fold, size_of, take, unfold
from purejaxppo.types import Array, PyTree

_CHEAP_BYTES, _CHEAP_NUMBERS = 128, 512  # that one reset returns, and that it computes
_LIGHT_OPERATIONS, _LIGHT_NUMBERS = 256, 8  # in one reset, and for each byte that it returns
_UNROLL = 4
_SPANS = (4, 5, 3, 6, 7, 2)  # steps between an accelerator's refills, the best first

# (instances, carry, unused starts, x) -> (instances, carry, record)
Step = Callable[[Any, PyTree, PyTree, PyTree], tuple[Any, PyTree, PyTree]]


class Pool(NamedTuple):
    ring: Bundle  # of starts
    end: Array  # the k after its last
    used: Array


@dataclasses.dataclass(frozen=True)
class ResetPool:
    """The starts of one rollout."""

    reset: Callable[[Array], PyTree]
    key: Array
    num_envs: int
    num_steps: int

    def scan(self, step: Step, instances: Any, carry: PyTree, xs: PyTree) -> tuple:
        """A scan of `step`, which gets an unused start wherever `instances.done`."""

        def bundled(loop: tuple[Bundle, PyTree], fresh: PyTree, x: PyTree) -> tuple[tuple, PyTree]:
            instances, carry, record = step(loop[0].open(), loop[1], fresh, x)
            return (Bundle.of(instances, 1), carry), record

        pooled = backend.is_cpu() or not self._are_cheap()
        run = self._scan_with_pool if pooled else self._scan_with_every_start
        (bundle, carry), records = run(bundled, (Bundle.of(instances, 1), carry), xs)
        return bundle.open(), carry, records

    def _are_cheap(self) -> bool:
        reset = jax.jit(self.reset).trace(self.key)
        small = size_of(reset.out_info) <= _CHEAP_BYTES
        return small and sum(_work(reset.jaxpr.jaxpr)) <= _CHEAP_NUMBERS

    def _span(self) -> int:
        """An accelerator's steps between refills, or 0 if it resets at each step."""
        reset = jax.jit(self.reset).trace(self.key)
        work = list(_work(reset.jaxpr.jaxpr))
        if len(work) <= _LIGHT_OPERATIONS and sum(work) <= _LIGHT_NUMBERS * size_of(reset.out_info):
            return 0
        return next((n for n in _SPANS if self.num_steps % n == 0), 0)

    def _scan_with_every_start(self, step: Callable, loop: tuple, xs: PyTree) -> tuple:
        every = unfold(self._resets(jnp.arange(self.num_steps * self.num_envs)), self.num_steps)
        return scan(lambda loop, x: step(loop, *x), loop, (every, xs), 1, _UNROLL)

    def _scan_with_pool(self, step: Callable, loop: tuple, xs: PyTree) -> tuple:
        # A CPU refills the pool in the step that needs it. An accelerator would wait for its host
        # to make that decision, so it refills before each span of steps, for all that could begin.
        count, on_demand = self.num_envs, backend.is_cpu()
        span = 1 if on_demand else self._span()
        part = max(count // 16, 8) if on_demand else count  # resets in one refill
        size = (-(-span * count // part) + 2) * part

        def one_step(state: tuple[tuple, Pool], x: PyTree) -> tuple[tuple, PyTree]:
            loop, pool = state
            used = pool.used + jnp.cumsum(loop[0].open().done, dtype=jnp.int32)
            numbers = jnp.maximum(used - 1, 0)
            if on_demand:
                pool = self._refilled(pool, used[-1], part)
            fresh = take(pool.ring, numbers % size).open() if span else self._resets(numbers)
            loop, record = step(loop, fresh, x)
            return (loop, pool._replace(used=used[-1])), record

        def one_span(state: tuple[tuple, Pool], xs: PyTree) -> tuple[tuple, PyTree]:
            loop, pool = state
            pool = self._refilled(pool, pool.used + span * count, part)
            return scan(one_step, (loop, pool), xs, 1)

        like = jax.eval_shape(lambda: Bundle.of(self._resets(jnp.arange(count)), 1))
        ring = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), like)
        state = loop, Pool(ring, jnp.int32(0), jnp.int32(0))
        if on_demand or not span:
            (loop, _), records = scan(one_step, state, xs, 1)
            return loop, records
        (loop, _), records = jax.lax.scan(one_span, state, unfold(xs, self.num_steps // span))
        return loop, fold(records)

    def _resets(self, numbers: Array) -> PyTree:
        return jax.vmap(self.reset)(derive(self.key, numbers))

    def _refilled(self, pool: Pool, wanted: Array, part: int) -> Pool:
        """The pool with every start up to `wanted`."""
        size = len(pool.ring.arrays[0])

        def refill(cache: tuple[Bundle, Array]) -> tuple[Bundle, Array]:
            ring, end = cache
            # Under vmap it may be another run that needs more. A full ring redoes its last part.
            first = end - part * (end + part > pool.used + size)
            fresh = ring.holding(self._resets(first + jnp.arange(part, dtype=jnp.int32)), 1)

            def write(ring: Array, rows: Array) -> Array:
                return jax.lax.dynamic_update_slice_in_dim(ring, rows, first % size, 0)

            return jax.tree.map(write, ring, fresh), first + part

        # Mostly this does not run at all. Unlike a cond, a loop is still skipped under vmap.
        ring, end = jax.lax.while_loop(
            lambda cache: _in_any_run(wanted > cache[1]), refill, (pool.ring, pool.end)
        )
        return Pool(ring, end, pool.used)


def _work(program: Jaxpr) -> Iterator[float]:
    """The numbers of each operation. There is no telling for a loop, a callback or a library."""
    for step in program.eqns:
        if step.effects or step.primitive.name in ("while", "scan", "pure_callback", "ffi_call"):
            yield math.inf
        elif inner := list(jaxprs_in_params(step.params)):
            for called in inner:
                yield from _work(called)
        else:
            yield sum(getattr(result.aval, "size", 0) for result in step.outvars)


@custom_vmap
def _in_any_run(flag: Array) -> Array:
    """One answer for all runs of a vmap. They all pay for a refill, so they may as well use it."""
    return flag


@_in_any_run.def_vmap
def _(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return _in_any_run(flag.any()), False
