"""TRPO's constrained step (arXiv 1502.05477), on a flat vector of parameters."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from purejaxppo.types import Array

_BACKTRACK = 0.8
_TRIES = 15


def conjugate_gradients(product: Callable[[Array], Array], b: Array, steps: int) -> Array:
    """Approach the x with `product(x) = b`, for a positive semi-definite product."""

    def step(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, residual, direction = state
        image, size = product(direction), residual @ residual
        # Once solved, what is left is rounding, which a singular product would blow up.
        length = jnp.where(size > 1e-10 * (b @ b), _quotient(size, direction @ image), 0.0)
        residual = residual - length * image
        turned = residual + _quotient(residual @ residual, size) * direction
        return x + length * direction, residual, turned

    return jax.lax.fori_loop(0, steps, step, (jnp.zeros_like(b), b, b))[0]


def natural_step(
    kl: Callable[[Array], Array],
    params: Array,
    gradient: Array,
    max_kl: Array | float,
    damping: Array | float,
    steps: int,
) -> Array:
    """Solve (F + damping·I)x = gradient, and scale x by √(2·max_kl / xᵀ(F + damping·I)x).

    The Fisher matrix F is the Hessian of `kl` at `params`. Only its products are computed.
    """
    _, fisher = jax.linearize(jax.grad(kl), params)

    def product(x: Array) -> Array:
        return fisher(x) + damping * x

    x = conjugate_gradients(product, gradient, steps)
    return x * jnp.sqrt(_quotient(2 * max_kl, x @ product(x)))


def line_search(qualifies: Callable[[Array], Array]) -> Array:
    """The first fraction of 1, 0.8, 0.8², ... that qualifies, or 0 if none does."""

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, _ = state
        fraction = jnp.float32(_BACKTRACK) ** tries
        return tries + 1, jnp.where(qualifies(fraction), fraction, 0.0)

    return jax.lax.while_loop(
        lambda state: (state[0] < _TRIES) & (state[1] == 0), attempt, (jnp.int32(0), jnp.float32(0))
    )[1]


def _quotient(a: Array | float, b: Array) -> Array:
    """a / b, and 0 unless b is positive."""
    return jnp.where(b > 0, a / jnp.where(b > 0, b, 1.0), 0.0)
