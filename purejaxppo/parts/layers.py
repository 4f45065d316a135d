"""Flax's dense and convolutional layers, with the same parameters and values, but faster."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxppo.types import Array

_ORTHOGONAL_STEPS = 40  # each multiplies a small singular value by 1.5


def orthogonal(gain: float = 1.0) -> Callable[..., Array]:
    """`nn.initializers.orthogonal`'s distribution, by Newton-Schulz iteration and not by QR.

    Under vmap, jaxlib 0.10's QR waits for other threads of the pool that it runs in. Two of them
    at once, such as the actor's and the critic's, deadlock a machine with two cores.
    """

    def init(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        x = jax.random.normal(key, (max(rows, columns), min(rows, columns)), dtype)
        x /= math.sqrt(rows) + math.sqrt(columns) + 4  # above the largest singular value

        def step(_: Array, x: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                return 1.5 * x - 0.5 * x @ (x.T @ x)

        x = jax.lax.fori_loop(0, _ORTHOGONAL_STEPS, step, x)
        return gain * (x if rows >= columns else x.T).reshape(shape)

    return init


@jax.custom_jvp
def affine(x: Array, kernel: Array, bias: Array) -> Array:
    """`x @ kernel + bias`, for x [rows, inputs]."""
    return x @ kernel + bias


@affine.defjvp
def _affine_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, kernel, _), (dx, dkernel, dbias) = primals, tangents
    # As a matmul, the bias's gradient avoids XLA's reduction over rows, which is slow on a CPU.
    ones = jnp.ones((x.shape[0], 1), x.dtype)
    return affine(*primals), dx @ kernel + x @ dkernel + ones @ dbias[None]


class Dense(nn.Module):
    """`nn.Dense` on [rows, inputs], initialised orthogonally."""

    features: int
    gain: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[-1], self.features)
        kernel = self.param("kernel", orthogonal(self.gain), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape[-1:], jnp.float32)
        return affine(x, kernel, bias)


class Conv(nn.Module):
    """`nn.Conv` without padding on [rows, height, width, channels], as patches and one matmul.

    Inside a scan, XLA's own convolution takes a path that is 15 times slower on a CPU.
    """

    features: int
    window: tuple[int, int]
    stride: int
    gain: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (*self.window, x.shape[-1], self.features)
        kernel = self.param("kernel", orthogonal(self.gain), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape[-1:], jnp.float32)

        def offsets(axis: int, size: int, x: Array) -> list[Array]:
            span = x.shape[axis] - size + 1
            return [jax.lax.slice_in_dim(x, i, i + span, self.stride, axis) for i in range(size)]

        strips = jnp.concatenate(offsets(2, self.window[1], x), axis=-1)
        patches = jnp.concatenate(offsets(1, self.window[0], strips), axis=-1)
        y = affine(patches.reshape(-1, patches.shape[-1]), kernel.reshape(-1, self.features), bias)
        return y.reshape(*patches.shape[:-1], self.features)
