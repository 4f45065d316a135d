"""Action spaces: from a network's outputs to a distribution, and from a sample to an action."""

import dataclasses
import math
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.maths.distributions import (
    IMPOSSIBLE,
    Beta,
    Categorical,
    Gaussian,
    MultiCategorical,
    SquashedGaussian,
)
from purejaxppo.types import Array

# Environments also write "no bound" as the largest float32.
_UNBOUNDED = 1e30


@dataclasses.dataclass(frozen=True)
class DiscreteActions:
    """Discrete, whose shape is (), or MultiDiscrete."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    dtype: ClassVar[Any] = jnp.int32

    @property
    def num_outputs(self) -> int:
        return sum(self.sizes)

    def distribution(self, logits: Array, mask: Array | None = None) -> Categorical:
        """`logits` and `mask` hold the choices end to end."""
        if mask is not None:
            logits = jnp.where(mask, logits, IMPOSSIBLE)
        if self.shape == ():
            return Categorical.from_logits(logits)
        # Padding lies below masking, so that it loses even where every action is masked.
        padding = jnp.full((*logits.shape[:-1], max(self.sizes)), 2 * IMPOSSIBLE, logits.dtype)
        rows = [
            jnp.concatenate([row, padding[..., row.shape[-1] :]], axis=-1)
            for row in jnp.split(logits, np.cumsum(self.sizes)[:-1], axis=-1)
        ]
        return MultiCategorical.from_logits(jnp.stack(rows, axis=-2))

    def for_env(self, sample: Array) -> Array:
        if self.shape == ():
            return sample + self.starts[0]
        return (sample + np.array(self.starts, np.int32)).reshape(sample.shape[:-1] + self.shape)


@dataclasses.dataclass(frozen=True)
class BoxActions:
    """A Box. The policy works on a unit scale, where finite bounds lie at ±1."""

    shape: tuple[int, ...]
    bounded: bool
    family: str = "gaussian"
    state_dependent_std: bool = False

    dtype: ClassVar[Any] = jnp.float32

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_std(self) -> bool:
        return self.family != "beta"

    @property
    def num_outputs(self) -> int:
        return self.size * (2 if self.state_dependent_std or self.family == "beta" else 1)

    def distribution(self, outputs: Array, log_std: Any, min_std: Array | None) -> Gaussian | Beta:
        first, second = outputs[..., : self.size], outputs[..., self.size :]
        if self.family == "beta":
            return Beta(1 + jax.nn.softplus(first), 1 + jax.nn.softplus(second))
        if self.state_dependent_std:
            log_std = log_std + second
        if min_std is not None:  # added, not clipped, so that a deviation at the floor can rise
            log_std = jnp.logaddexp(log_std, jnp.log(min_std))
        kind = SquashedGaussian if self.family == "tanh" else Gaussian
        return kind(first, jnp.broadcast_to(log_std, first.shape))

    def first_mean(self, low: Array, high: Array) -> Array:
        """0, but 1 inside the bound where there is only one. Outside, every sample is clipped."""
        finite = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        return jnp.where(finite, 0.0, jnp.clip(0.0, low + 1, high - 1))

    def for_env(self, unit: Array, low: Array, high: Array) -> Array:
        finite = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        start, end = jnp.where(finite, low, -1.0), jnp.where(finite, high, 1.0)
        action = jnp.clip((start + end) / 2 + unit * (end - start) / 2, low, high)
        return action.reshape(unit.shape[:-1] + self.shape)


Actions: TypeAlias = DiscreteActions | BoxActions


def read_action_space(space: Any) -> Actions:
    """Reads gymnasium's spaces and gymnax's, which name their attributes alike."""
    shape = getattr(space, "shape", None)
    if hasattr(space, "nvec") or (hasattr(space, "n") and shape == ()):
        sizes = np.asarray(space.nvec if hasattr(space, "nvec") else space.n)
        starts = np.broadcast_to(getattr(space, "start", 0), sizes.shape)
        return DiscreteActions(
            sizes.shape, tuple(sizes.ravel().tolist()), tuple(starts.ravel().tolist())
        )
    if hasattr(space, "low") and jnp.issubdtype(space.dtype, jnp.floating):
        bounded = all((np.abs(bound) < _UNBOUNDED).all() for bound in (space.low, space.high))
        return BoxActions(tuple(space.shape), bounded)
    raise ValueError(
        f"action_space must be a Discrete, a MultiDiscrete or a Box of floats, not {space!r}."
    )


def bounds_of(space: Any) -> tuple[Array, Array] | None:
    """A Box's lower and upper bounds, flat."""
    if not hasattr(space, "low"):
        return None
    low, high = (jnp.full(space.shape, x, jnp.float32).ravel() for x in (space.low, space.high))
    return low, high
