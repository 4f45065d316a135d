"""What several of the built-in extensions need."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxppo.speed.products import affine


class Dense(nn.Dense):
    """Flax's layer, by the product that is fastest on the device."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", self.bias_init, (self.features,), jnp.float32)
        rows = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
        return affine(rows, kernel, bias).reshape(*x.shape[:-1], self.features)


class MLP(nn.Module):
    """Two hidden layers, along the last axis."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.relu(Dense(self.width, kernel_init=nn.initializers.he_normal())(x))
        return Dense(self.outputs)(x)


def mean(x: jax.Array, mask: jax.Array) -> jax.Array:
    """Over the samples that count."""
    return jnp.where(mask, x, 0).sum() / jnp.maximum(mask.sum(), 1)


def named(info: Mapping[str, jax.Array], name: str, user: str) -> jax.Array:
    """`info[name]`, or an error that says who needs it."""
    if name not in info:
        raise ValueError(
            f"{user} needs {name!r} in the environment's info, which has {list(info)}."
        ) from KeyError(name)
    return info[name]
