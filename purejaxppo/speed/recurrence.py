"""Scans over time that keep as little as they can inside the loop.

Each has its derivative written out as a linear scan, with all else computed for every step at
once. JAX transposes that for the backward pass, so forward mode and higher derivatives work too.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from purejaxppo.speed import backend
from purejaxppo.speed.products import affine
from purejaxppo.trees import fold, select, unfold, zeros_like
from purejaxppo.types import Array, PyTree

_UNROLL = 8
# Sequences times gates. From here on a CPU is faster with all in the loop, where it stays in cache.
_MANY_ROWS = 64

State = tuple[Array, ...]  # (h,) or (c, h), each [B, H]
Weights = tuple[Array, Array]  # a kernel and a bias of K·H columns, in the products' precision
Inputs = list[Array]  # [..., H] for each gate: a CPU does not vectorise a slice of a scan's input
# (inputs, product [..., K·H], state[0]) -> state, in which no unit reads another.
Gates = Callable[[Inputs, Array, Array], State]


def _emptied(start: Array, state: PyTree) -> PyTree:
    """Zeros in the rows where an episode starts, whatever they held."""
    return select(start, zeros_like(state), state)


def shares(x: Array, weights: Weights, count: int) -> Inputs:
    """`x @ kernel + bias` for x [L, B, F], as a float32 array [L, B, H] for each gate."""
    return jnp.split(unfold(affine(fold(x), *weights).astype(jnp.float32), len(x)), count, -1)


def gated_scan(
    gates: Gates, direct: Weights, recurrent: Weights, x: Array, state: State, start: Array
) -> State:
    """Every state [L, B, H] of s = gates(x @ W + b, h' @ U + c, s'[0]), where h' = s'[-1].

    x is [L, B, F], `direct` is (W, b) and `recurrent` is (U, c). s' is the state before, or zeros
    where `start` [L, B] is set.
    """
    count = recurrent[0].shape[1] // len(recurrent[0])
    if not backend.is_cpu() or count * x.shape[1] < _MANY_ROWS:
        return _lean_scan(gates, *recurrent, shares(x, direct, count), state, start)

    def step(state: State, now: tuple[Array, Array]) -> tuple[State, State]:
        inputs = jnp.split((now[0] @ direct[0] + direct[1]).astype(jnp.float32), count, -1)
        return _step(gates, *recurrent, state, (inputs, now[1]))

    return jax.lax.scan(step, state, (x, start))[1]


def _step(
    gates: Gates, kernel: Array, bias: Array, state: State, now: tuple[Inputs, Array]
) -> tuple[State, State]:
    inputs, start = now
    state = _emptied(start, state)
    product = state[-1].astype(kernel.dtype) @ kernel + bias
    state = gates(inputs, product.astype(jnp.float32), state[0])
    return state, state


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _lean_scan(
    gates: Gates, kernel: Array, bias: Array, inputs: Inputs, state: State, start: Array
) -> State:
    step = functools.partial(_step, gates, kernel, bias)
    return jax.lax.scan(step, state, (inputs, start), unroll=backend.unroll(_UNROLL))[1]


@_lean_scan.defjvp
def _lean_scan_jvp(gates: Gates, primals: tuple, tangents: tuple) -> tuple[State, State]:
    """ds = (the change with s' held) + ∂s/∂product · (dh' @ kernel) + ∂s/∂s'[0] · ds'[0].

    Only the last two terms need the loop, so the weights' gradients are one product outside it.
    """
    (kernel, bias, inputs, first, start), (dkernel, dbias, dinputs, dfirst, _) = primals, tangents
    states = _lean_scan(gates, *primals)
    before = _emptied(start, jax.tree.map(_delayed, first, states))
    recurrent = functools.partial(affine, fold(before[-1]).astype(kernel.dtype))
    product, dproduct = unfold(jax.jvp(recurrent, (kernel, bias), (dkernel, dbias)), len(start))
    # As no unit reads another, pulling back ones gives each unit's own slopes.
    pull = jax.vjp(gates, inputs, product.astype(jnp.float32), before[0])[1]
    parts = range(len(states))
    slopes = [pull(tuple(jnp.full_like(states[0], i == j) for j in parts)) for i in parts]

    def over_gates(terms: Array) -> Array:
        return terms.reshape(*terms.shape[:-1], -1, len(kernel)).sum(-2)

    def step(dstate: State, now: list) -> tuple[State, State]:
        dproduct = dstate[-1].astype(kernel.dtype) @ kernel
        dstate = tuple(
            held + over_gates(by_product * dproduct) + by_state * dstate[0]
            for held, (by_product, by_state) in now
        )
        return dstate, dstate

    steps = []
    for by_inputs, by_product, by_state in slopes:
        held = sum(map(jnp.multiply, by_inputs, dinputs), over_gates(by_product * dproduct))
        steps.append((held, _emptied(start, (by_product, by_state))))
    return states, jax.lax.scan(step, dfirst, steps, unroll=backend.unroll(_UNROLL))[1]


@jax.custom_jvp
def linear_scan(kept: Array, added: Array, state: Array, start: Array) -> Array:
    """Every state [L, B, H] of h = kept · h' + added, where h' is 0 if `start` [L, B] is set.

    An accelerator joins the steps in pairs, in about 2 log₂ L launches. A CPU is faster in order.
    """

    def step(state: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        kept, added, start = now
        state = kept * _emptied(start, state) + added
        return state, state

    def joined(early: tuple, late: tuple) -> tuple:
        return early[0] * late[0], step(early[1], late)[0], early[2] | late[2]

    if backend.is_cpu() or len(start) == 1:
        return jax.lax.scan(step, state, (kept, added, start))[1]
    first = step(state, (kept[0], added[0], start[0]))[0]
    added = jnp.concatenate([first[None], added[1:]])
    return jax.lax.associative_scan(joined, (kept, added, start))[1]


@linear_scan.defjvp
def _linear_scan_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """dh = kept · dh' + (dkept · h' + dadded), which is the same scan."""
    (kept, _, first, start), (dkept, dadded, dfirst, _) = primals, tangents
    states = linear_scan(*primals)
    before = _emptied(start, _delayed(first, states))
    return states, linear_scan.fun(kept, dkept * before + dadded, dfirst, start)


def _delayed(first: Array, states: Array) -> Array:
    return jnp.concatenate([first[None], states[:-1]])
