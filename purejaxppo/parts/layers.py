"""Flax's dense and convolutional layers, with the same parameters and values, but faster.

They start as zeros: `Model.init` fills all of a model's kernels at once.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxppo.types import Array

_NARROW = 4


@jax.custom_jvp
def affine(x: Array, kernel: Array, bias: Array) -> Array:
    """`x @ kernel + bias`, for x [rows, inputs]."""
    return x @ kernel + bias


@affine.defjvp
def _affine_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, kernel, _), (dx, dkernel, dbias) = primals, tangents
    # The bias's gradient is a matmul, as XLA's reduction over rows is slow on a CPU. The ones seem
    # to depend on x so that vmap batches them: otherwise it transposes the whole cotangent.
    ones = jnp.full((len(x), 1), 1 + 0 * jnp.isnan(x[0, 0]), x.dtype)
    if kernel.shape[1] <= _NARROW:  # a head's gradient is several times faster column by column
        by_kernel = jnp.stack([x @ column for column in dkernel.T], axis=1)
    else:
        by_kernel = x @ dkernel
    return affine(*primals), dx @ kernel + by_kernel + ones @ dbias[None]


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
    """`nn.Conv` without padding on [rows, height, width, channels], as patches and one matmul.

    Inside a scan, XLA's own convolution takes a path that is 15 times slower on a CPU.
    """

    features: int
    window: tuple[int, int]
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (*self.window, x.shape[-1], self.features)
        kernel, bias = _kernel_and_bias(self, shape)

        def offsets(axis: int, size: int, x: Array) -> list[Array]:
            span = x.shape[axis] - size + 1
            return [jax.lax.slice_in_dim(x, i, i + span, self.stride, axis) for i in range(size)]

        strips = jnp.concatenate(offsets(2, self.window[1], x), axis=-1)
        patches = jnp.concatenate(offsets(1, self.window[0], strips), axis=-1)
        y = affine(patches.reshape(-1, patches.shape[-1]), kernel.reshape(-1, self.features), bias)
        return y.reshape(*patches.shape[:-1], self.features)
