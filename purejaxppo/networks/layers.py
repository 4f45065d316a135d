"""Flax's dense and convolutional layers, with the same parameters and values, but faster.

They start as zeros: `Model.init` fills all of a model's kernels at once.

This has a twin in `kernels/cpp/dense.h`. Before you edit it, read `kernels/twins.py`.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxppo.speed import backend
from purejaxppo.speed.products import affine
from purejaxppo.types import Array


def _kernel_and_bias(layer: nn.Module, shape: tuple[int, ...]) -> tuple[Array, Array]:
    # `layer.param` would trace the initialiser again at every call, to check the shape.
    kernel = layer.variable("params", "kernel", jnp.zeros, shape, jnp.float32)
    return kernel.value, layer.variable("params", "bias", jnp.zeros, shape[-1:], jnp.float32).value


class Dense(nn.Module):
    """`nn.Dense` on [rows, inputs]."""

    features: int
    precision: str | None = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[-1], self.features)
        kernel, bias = _kernel_and_bias(self, shape)
        return affine(x, kernel, bias, self.precision)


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
