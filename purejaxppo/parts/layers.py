"""Flax's dense and convolutional layers, with the same parameters and values, but faster.

They start as zeros: `Model.init` fills all of a model's kernels at once.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxppo.maths import backend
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


def _kernel_and_bias(layer: nn.Module, shape: tuple[int, ...]) -> tuple[Array, Array]:
    # `layer.param` would trace the initialiser again at every call, to check the shape.
    kernel = layer.variable("params", "kernel", jnp.zeros, shape, jnp.float32)
    return kernel.value, layer.variable("params", "bias", jnp.zeros, shape[-1:], jnp.float32).value


class Dense(nn.Module):
    """`nn.Dense` on [rows, inputs]."""

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[-1], self.features)
        kernel, bias = _kernel_and_bias(self, shape)
        return affine(x, kernel, bias)


class Conv(nn.Module):
    """`nn.Conv` without padding on [rows, height, width, channels].

    On a CPU it is patches and one matmul: inside a scan, XLA's own convolution is far slower there.
    """

    features: int
    window: tuple[int, int]
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (*self.window, x.shape[-1], self.features)
        kernel, bias = _kernel_and_bias(self, shape)
        if not backend.is_cpu():
            axes, strides = ("NHWC", "HWIO", "NHWC"), (self.stride,) * 2
            y = jax.lax.conv_general_dilated(
                x, kernel.astype(x.dtype), strides, "VALID", dimension_numbers=axes
            )
            return y + bias.astype(x.dtype)

        def offsets(axis: int, size: int, x: Array) -> list[Array]:
            span = x.shape[axis] - size + 1
            return [jax.lax.slice_in_dim(x, i, i + span, self.stride, axis) for i in range(size)]

        strips = jnp.concatenate(offsets(2, self.window[1], x), axis=-1)
        patches = jnp.concatenate(offsets(1, self.window[0], strips), axis=-1)
        y = affine(patches.reshape(-1, patches.shape[-1]), kernel.reshape(-1, self.features), bias)
        return y.reshape(*patches.shape[:-1], self.features)
