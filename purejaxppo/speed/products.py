"""Matrix products and a clip, in the forms whose gradients XLA computes fastest."""

import jax
import jax.numpy as jnp

from purejaxppo.speed import backend
from purejaxppo.types import Array

# On a CPU, XLA has three ways to multiply: its own loops for a vector, a fast library (YNNPACK)
# that costs microseconds to call, and a slower one (Eigen) wherever the left side is transposed.
_NARROW = 4  # outputs, which are then quicker as so many vectors
_FEW_ROWS, _MANY_ROWS = 32, 1024
_FEW_INPUTS, _MANY_INPUTS = 32, 128


def affine(x: Array, kernel: Array, bias: Array) -> Array:
    """`x @ kernel + bias`, for x [rows, inputs], in the precision of x."""
    kernel, bias = kernel.astype(x.dtype), bias.astype(x.dtype)
    if backend.is_cpu():
        return _cpu_affine(x, kernel, bias)
    return (_narrow_product if kernel.shape[1] <= _NARROW else jnp.matmul)(x, kernel) + bias


@jax.custom_jvp
def _narrow_product(x: Array, kernel: Array) -> Array:
    """Its gradient in x is elementwise, so XLA fuses it with the activation's."""
    return x @ kernel


_narrow_product.defjvps(
    lambda dx, _, x, kernel: jnp.stack([(dx * column).sum(1) for column in kernel.T], axis=1),
    lambda dkernel, _, x, kernel: x @ dkernel,
)


@jax.custom_jvp
def _cpu_affine(x: Array, kernel: Array, bias: Array) -> Array:
    by_columns = kernel.shape[1] <= _NARROW and len(x) <= _FEW_ROWS
    return (_by_columns(x, kernel) if by_columns else x @ kernel) + bias


@_cpu_affine.defjvp
def _cpu_affine_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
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
    return _cpu_affine(*primals), dx @ kernel + by_kernel + ones @ dbias[None]


def _by_columns(x: Array, kernel: Array) -> Array:
    return jnp.stack([x @ column for column in kernel.T], axis=1)


def clip(x: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip`, whose own gradient shares out ties at the cost of further kernels."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))
