"""Attention as memory: a gated transformer over a sliding window (arXiv 1910.06764).

Each step attends to itself and to at most W steps before it in its episode. Its memory is the keys
and values of those steps, so acting on one step and learning on a sequence compute the same.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxppo.maths.distributions import IMPOSSIBLE
from purejaxppo.networks.layers import Dense
from purejaxppo.trees import fold, take, unfold
from purejaxppo.types import Array, PyTree

_GATE_BIAS = 2.0  # so that each layer starts near the identity
_BLOCK = 64  # steps whose attention weights exist at one time


class Trace(struct.PyTreeNode):
    """The memory after each of L steps. Windows overlap, so it holds each step only once."""

    cache: Array  # keys and values, [W + L, B, layers, 2D]
    seen: Array  # how many of the window's steps are of this episode, [L, B]

    def after(self, time: Array | int) -> dict[str, Array]:
        """The carry [B, ...] after a step, which may differ for each sequence."""
        length, rows = self.seen.shape
        window = len(self.cache) - length
        if isinstance(time, int):
            cache, seen = self.cache[time + 1 : time + 1 + window], self.seen[time]
        else:
            cache = take(self.cache, (time + 1 + jnp.arange(window)[:, None], jnp.arange(rows)))
            seen = take(self.seen, (time, jnp.arange(rows)))
        return {"cache": jnp.moveaxis(cache, 0, 1), "seen": seen}


class Transformer(nn.Module):
    """Layers of attention and of a dense network, each behind a layer norm and before a gate."""

    size: int
    layers: int
    window: int
    heads: int

    kind = "transformer"

    def initialize_carry(self, key: Array, input_shape: tuple[int, ...]) -> dict[str, Array]:
        cache = jnp.zeros((self.window, self.layers, 2 * self.size), jnp.float32)
        return {"cache": cache, "seen": jnp.zeros((), jnp.float32)}

    @nn.compact
    def __call__(self, carry: PyTree, x: Array, start: Array) -> tuple[Trace, Array]:
        """From inputs [L, B, F] to outputs [L, B, D]. `start` [L, B] marks an episode's first."""
        length, caches = len(x), []
        reach = jnp.minimum(_ages(start, carry["seen"]), self.window)
        past = jnp.moveaxis(carry["cache"], 1, 0)
        x = Dense(self.size)(fold(x))
        for layer in range(self.layers):
            projected = unfold(Dense(3 * self.size)(nn.LayerNorm(dtype=x.dtype)(x)), length)
            query, own = jnp.split(projected, [self.size], -1)
            caches.append(jnp.concatenate([past[:, :, layer], own.astype(jnp.float32)]))
            bias = self.param(f"bias_{layer}", nn.initializers.zeros, (self.heads, self.window + 1))
            given = query, caches[-1].astype(x.dtype), reach, bias + self._recency()
            read = _attention(*given)
            if self.is_mutable_collection("intermediates"):  # only `Policy.attention` asks
                self.sow(
                    "intermediates", "weights", _weights(query[0], given[1], reach[0], given[3])
                )
            x = self._gated(x, Dense(self.size)(fold(read)))
            hidden = nn.relu(Dense(self.size)(nn.LayerNorm(dtype=x.dtype)(x)))
            x = self._gated(x, Dense(self.size)(hidden))
        trace = Trace(jnp.stack(caches, axis=2), jnp.minimum(reach + 1, self.window))
        return trace, unfold(x, length)

    def _gated(self, x: Array, y: Array) -> Array:
        """A GRU's step, with x as its state and ReLU(y) as its input."""
        y = nn.relu(y)
        reset, update = jnp.split(Dense(2 * self.size)(jnp.concatenate([x, y], -1)), 2, -1)
        reset, update = nn.sigmoid(reset), nn.sigmoid(update - _GATE_BIAS)
        new = nn.tanh(Dense(self.size)(jnp.concatenate([reset * x, y], -1)))
        return x + update * (new - x)

    def _recency(self) -> np.ndarray:
        """[H, W + 1], oldest first. Half the heads start even, and the others look near."""
        near = self.heads // 2
        slopes = np.append(np.zeros(self.heads - near), 4.0 ** -np.linspace(0, 1.5, near))
        return (slopes[:, None] * np.arange(-self.window, 1)).astype(np.float32)


def _ages(start: Array, seen: Array) -> Array:
    """For each step [L, B], how many came before it in its episode. `seen` [B] precede them all."""
    times = jnp.arange(len(start), dtype=jnp.float32)[:, None]
    began = jnp.where(start, times, -seen)
    return times - (jax.lax.cummax(began) if len(start) > 1 else began)


def _attention(query: Array, cache: Array, reach: Array, bias: Array) -> Array:
    """softmax(qk / √d + bias[distance]) · v, over the steps at a distance from 0 to `reach`.

    `query` is [L, B, D], `cache` [W + L, B, 2D], `reach` [L, B] and `bias` [H, W + 1].
    """
    length, (heads, span) = len(query), bias.shape
    if length == 1:
        return _one_step(query[0], cache, reach[0], bias)[None]
    if length <= _BLOCK:
        key, value = (x.reshape(*x.shape[:2], heads, -1) for x in jnp.split(cache, 2, axis=-1))
        query = query.reshape(*query.shape[:2], heads, -1)
        distance = np.arange(length)[:, None] + span - 1 - np.arange(len(cache))
        offset = bias[:, np.clip(span - 1 - distance, 0, span - 1)]
        scores = jnp.einsum("lbhd,sbhd->bhls", query, key) / math.sqrt(query.shape[-1]) + offset
        visible = (distance >= 0) & (distance <= reach.T[:, None, :, None])
        weights = nn.softmax(jnp.where(visible, scores, IMPOSSIBLE)).astype(value.dtype)
        return jnp.einsum("bhls,sbhd->lbhd", weights, value).reshape(*query.shape[:2], -1)

    spare = -length % _BLOCK
    query, cache, reach = (
        jnp.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)) for x in (query, cache, reach)
    )

    @jax.checkpoint  # or the gradient would keep the weights of every block
    def block(first: Array) -> Array:
        own, ages = (jax.lax.dynamic_slice_in_dim(x, first, _BLOCK) for x in (query, reach))
        return _attention(
            own, jax.lax.dynamic_slice_in_dim(cache, first, _BLOCK + span - 1), ages, bias
        )

    return fold(jax.lax.map(block, jnp.arange(0, length, _BLOCK)))[:length]


def _one_step(query: Array, cache: Array, reach: Array, bias: Array) -> Array:
    """The same for one query [B, D]. Matrix products would first transpose the whole cache."""
    value = jnp.split(cache, 2, axis=-1)[1].reshape(*cache.shape[:2], len(bias), -1)
    weights = _weights(query, cache, reach, bias).astype(value.dtype)
    return (weights[..., None] * value).sum(0).reshape(len(query), -1)


def _weights(query: Array, cache: Array, reach: Array, bias: Array) -> Array:
    """Those of one query, as [W + 1, B, H], oldest first."""
    heads, span = bias.shape
    key = jnp.split(cache, 2, axis=-1)[0].reshape(*cache.shape[:2], heads, -1)
    query = query.reshape(len(query), heads, -1)
    scores = (query * key).sum(-1) / math.sqrt(query.shape[-1]) + bias.T[:, None]
    visible = np.arange(span)[::-1, None] <= reach
    return nn.softmax(jnp.where(visible[..., None], scores, IMPOSSIBLE), 0)
