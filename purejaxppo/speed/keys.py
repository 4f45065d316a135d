"""Keys, derived cheaply.

On a CPU each `jax.random.split` is a loop of its own, to compile and to run. But Threefry gives
independent streams for any keys that differ, so a derived key only has to differ from all others.
A few integer operations do that, and they fuse with their neighbours. Draws are still Threefry's.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.types import Array

_ODD = np.uint32(0x9E3779B9)  # spreads small numbers, so that seed + number does not repeat


def as_key(key: Array) -> Array:
    """One typed Threefry key, from a typed or legacy key of any kind."""
    typed = hasattr(key, "dtype") and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    data = jax.random.key_data(key) if typed else key
    if getattr(data, "dtype", None) != jnp.uint32 or data.shape not in ((2,), (4,)):
        raise ValueError(
            f"Expected one key, such as jax.random.key(0), not {key!r}. For many, use jax.vmap."
        )
    if typed and key.shape:
        raise ValueError(f"Expected one key, not {key.shape} of them. For many, use jax.vmap.")
    return jax.random.wrap_key_data(data[-2:], impl="threefry2x32")


@jax.jit  # so that it is traced once
def derive(key: Array, number: Array | int) -> Array:
    """In place of `fold_in`, for an array of numbers too. Different numbers give different keys."""
    left, right = jnp.unstack(jax.random.key_data(key))
    # One round of a Feistel network, keyed by the number.
    mixed = left ^ mix(right + (jnp.asarray(number, jnp.uint32) + 1) * _ODD)
    data = jnp.stack([jnp.broadcast_to(right, mixed.shape), mixed], axis=-1)
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def split(key: Array, shape: tuple[int, ...]) -> Array:
    return derive(key, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))


def streams(key: Array, count: int) -> list[Array]:
    return [derive(key, number) for number in range(count)]


def draw(sampler: Callable[..., Array], key: Array, shape: tuple[int, ...]) -> Array:
    """`sampler(key, shape)`, drawn flat: LLVM unrolls Threefry over short axes, which is slow."""
    return sampler(key, (math.prod(shape),), jnp.float32).reshape(shape)


def mix(x: Array) -> Array:
    """Murmur3's finaliser: a bijection on uint32 in which every bit affects every other."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
