"""Matrix products and a clip, in the forms whose gradients XLA computes fastest."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from purejaxppo.speed import backend
from purejaxppo.types import Array

# On a CPU, XLA has three ways to multiply: its own loops for a vector, a fast library (YNNPACK)
# that costs microseconds to call, and a slower one (Eigen) wherever the left side is transposed.
_NARROW = 4  # outputs, which are then quicker as so many vectors
_FEW_ROWS, _MANY_ROWS = 32, 1024
_FEW_INPUTS, _MANY_INPUTS = 32, 128


def affine(x: Array, kernel: Array, bias: Array, precision: Any = None) -> Array:
    """`x @ kernel + bias`, for x [rows, inputs], in the type of x. `precision` is `matmul`'s."""
    kernel, bias = kernel.astype(x.dtype), bias.astype(x.dtype)
    if backend.is_cpu():
        return _cpu_affine(precision, x, kernel, bias)
    if kernel.shape[1] <= _NARROW:
        return _narrow_product(precision, x, kernel) + bias
    return jnp.matmul(x, kernel, precision=precision) + bias


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _narrow_product(precision: Any, x: Array, kernel: Array) -> Array:
    """Its gradient in x is elementwise, so XLA fuses it with the activation's."""
    return jnp.matmul(x, kernel, precision=precision)


@_narrow_product.defjvp
def _narrow_product_jvp(precision: Any, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, kernel), (dx, dkernel) = primals, tangents
    by_x = jnp.stack([(dx * column).sum(1) for column in kernel.T], axis=1)
    return _narrow_product(precision, x, kernel), by_x + jnp.matmul(x, dkernel, precision=precision)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _cpu_affine(precision: Any, x: Array, kernel: Array, bias: Array) -> Array:
    by_columns = kernel.shape[1] <= _NARROW and len(x) <= _FEW_ROWS
    return (_by_columns if by_columns else jnp.matmul)(x, kernel, precision=precision) + bias


@_cpu_affine.defjvp
def _cpu_affine_jvp(precision: Any, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Written for the form that each term has once the backward pass has transposed it."""
    (x, kernel, _), (dx, dkernel, dbias) = primals, tangents
    (rows, inputs), outputs = x.shape, kernel.shape[1]
    if outputs <= _NARROW:
        by_kernel = _by_columns(x, dkernel)
    elif inputs <= (_MANY_INPUTS if rows >= _MANY_ROWS else _FEW_INPUTS):
        # A transposed copy is cheap here. Without the barrier, XLA would fold it into the product.
        by_kernel = jnp.tensordot(dkernel, jax.lax.optimization_barrier(x.T), (0, 0)).T
    else:
        by_kernel = x @ dkernel
    # The bias's gradient is a matmul, as XLA's reduction over rows is slow. The ones seem to depend
    # on x so that vmap batches them: otherwise it transposes the whole cotangent.
    ones = jnp.full((rows, 1), 1 + 0 * jnp.isnan(x[0, 0]), x.dtype)
    return _cpu_affine(precision, *primals), dx @ kernel + by_kernel + ones @ dbias[None]


def _by_columns(x: Array, kernel: Array, precision: Any = None) -> Array:
    return jnp.stack([jnp.matmul(x, column, precision=precision) for column in kernel.T], axis=1)


def clip(x: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip`, whose own gradient shares out ties at the cost of further kernels."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))
