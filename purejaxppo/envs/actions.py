"""Action spaces: from a network's outputs to a distribution, and from a sample to an action.

This has a twin in `kernels/cpp/distributions.h`. Before you edit it, read `kernels/twins.py`.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.maths.distributions import (
    IMPOSSIBLE,
    Beta,
    Categorical,
    Gaussian,
    Mixed,
    MultiCategorical,
    SquashedGaussian,
)
from purejaxppo.speed.keys import derive
from purejaxppo.speed.sums import sum_last
from purejaxppo.types import Array, PyTree

# Environments also write "no bound" as the largest float32.
_UNBOUNDED = 1e30
_NEAR = 0.01  # to a bound, on the unit scale. Neither tanh nor a Beta ever reaches one
_MOST_CHOICES = 1024  # for each entry of a Box of whole numbers


@dataclasses.dataclass(frozen=True)
class DiscreteActions:
    """Discrete, whose shape is (), or an array of choices, such as MultiDiscrete."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    box = None

    @property
    def discrete(self) -> Self:
        return self

    @property
    def spec(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, jnp.int32)

    @property
    def num_choices(self) -> int:
        """The length of a mask."""
        return sum(self.sizes)

    num_outputs = num_choices

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return (len(self.sizes),) if self.shape else ()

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

    discrete, num_choices = None, 0

    @property
    def box(self) -> Self:
        return self

    @property
    def spec(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, jnp.float32)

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
        start, end = unit_ends(low, high)
        action = jnp.clip((start + end) / 2 + unit * (end - start) / 2, low, high)
        return action.reshape(unit.shape[:-1] + self.shape)


def unit_ends(low: Array, high: Array) -> tuple[Array, Array]:
    """The actions that -1 and 1 stand for."""
    finite = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
    return jnp.where(finite, low, -1.0), jnp.where(finite, high, 1.0)


@dataclasses.dataclass(frozen=True)
class MixedActions:
    """A Dict or a Tuple. The policy sees all its Boxes as one, and all its choices as one."""

    box: BoxActions | None
    discrete: DiscreteActions | None
    layout: tuple  # ("box" or "discrete", shape), ("tuple", layouts), or ("dict", layouts, keys)

    @property
    def num_choices(self) -> int:
        return self.discrete.num_choices if self.discrete else 0

    @property
    def num_outputs(self) -> int:
        return self.num_choices + (self.box.num_outputs if self.box else 0)

    @property
    def spec(self) -> PyTree:
        flat = (
            half and jnp.zeros(half.shape, half.spec.dtype) for half in (self.box, self.discrete)
        )
        return jax.eval_shape(self.structured, *flat)

    def structured(self, box: Any, discrete: Any) -> PyTree:
        """The action as it was declared, from its two flat halves [..., size]."""
        halves, used = {"box": box, "discrete": discrete}, {"box": 0, "discrete": 0}

        def built(layout: tuple) -> PyTree:
            kind, inner, *keys = layout
            if kind not in halves:
                parts = tuple(map(built, inner))
                return dict(zip(keys[0], parts, strict=True)) if keys else parts
            first, used[kind] = used[kind], used[kind] + math.prod(inner)
            return halves[kind][..., first : used[kind]].reshape(halves[kind].shape[:-1] + inner)

        return built(self.layout)


Actions: TypeAlias = DiscreteActions | BoxActions | MixedActions


def distribution(actions: Actions, outputs: Array, mask: Any, log_std: Any, min_std: Any) -> Any:
    """From an actor's outputs, which are those of the Box and then the logits."""
    if not actions.discrete:
        return actions.box and actions.box.distribution(outputs, log_std, min_std)
    if not actions.box:
        return actions.discrete.distribution(outputs, mask)
    own, logits = jnp.split(outputs, [actions.box.num_outputs], axis=-1)
    box = actions.box.distribution(own, log_std, min_std)
    return Mixed(box, actions.discrete.distribution(logits, mask))


def for_env(actions: Actions, dist: Any, sample: Array, bounds: Any) -> PyTree:
    """A sample of `dist` as the environment takes it: shaped, shifted and within bounds."""
    own, choices = (sample, sample) if not isinstance(dist, Mixed) else dist.apart(sample)
    unit = actions.box and getattr(dist, "box", dist).unit(own)
    return _joined(actions, unit, choices, bounds)


def saturation(dist: Any, sample: Array, low: Array, high: Array) -> Array:
    """For each sample of `dist`, the share of its Box's bounded components that are at a bound."""
    unit = dist.box.unit(dist.apart(sample)[0]) if isinstance(dist, Mixed) else dist.unit(sample)
    below, above = low > -_UNBOUNDED, high < _UNBOUNDED
    # With one bound, the unit scale is the environment's own.
    first, last = jnp.where(below & above, -1.0, low), jnp.where(below & above, 1.0, high)
    counted = (below | above) & (low < high)
    at_bound = counted & ((unit <= first + _NEAR) | (unit >= last - _NEAR))
    return sum_last(at_bound.astype(jnp.float32)) / jnp.maximum(counted.sum(), 1)


def random_action(actions: Actions, key: Array, rows: int, mask: Any, bounds: Any) -> PyTree:
    """[rows, ...], uniform over the legal choices, and over a Box's unit scale."""
    box, discrete = actions.box, actions.discrete
    unit = box and jax.random.uniform(derive(key, 0), (rows, box.size), minval=-1)
    logits = jnp.zeros((rows, actions.num_choices))
    choices = discrete and discrete.distribution(logits, mask).sample(derive(key, 1))
    return _joined(actions, unit, choices, bounds)


def idle_action(actions: Actions, rows: tuple[int, ...], bounds: Any) -> PyTree:
    """The middle of a Box, and the first of each choice."""
    box, discrete = actions.box, actions.discrete
    choices = discrete and jnp.zeros(rows + discrete.sample_shape, jnp.int32)
    return _joined(actions, box and jnp.zeros((*rows, box.size), jnp.float32), choices, bounds)


def _joined(actions: Actions, unit: Any, choices: Any, bounds: Any) -> PyTree:
    box = actions.box and actions.box.for_env(unit, *bounds)
    discrete = actions.discrete and actions.discrete.for_env(choices)
    if isinstance(actions, MixedActions):
        return actions.structured(box, discrete)
    return discrete if box is None else box


def read_action_space(space: Any) -> Actions:
    """Reads gymnasium's spaces and gymnax's, which name their attributes alike."""
    if _parts(space):
        each = list(map(read_action_space, _leaves(space)))
        boxes, choices = [x.box for x in each if x.box], [x.discrete for x in each if x.discrete]
        box = BoxActions((sum(x.size for x in boxes),), all(x.bounded for x in boxes))
        sizes, starts = (sum((getattr(x, k) for x in choices), ()) for k in ("sizes", "starts"))
        discrete = DiscreteActions((len(sizes),), sizes, starts)
        return MixedActions(box if boxes else None, discrete if choices else None, _layout(space))
    shape = getattr(space, "shape", None)
    if hasattr(space, "nvec") or (hasattr(space, "n") and shape == ()):
        counts = np.asarray(space.nvec if hasattr(space, "nvec") else space.n)
        firsts = np.broadcast_to(getattr(space, "start", 0), counts.shape)
        return DiscreteActions(counts.shape, *(tuple(x.ravel().tolist()) for x in (counts, firsts)))
    if _is_continuous(space):
        bounded = all((np.abs(bound) < _UNBOUNDED).all() for bound in (space.low, space.high))
        return BoxActions(tuple(space.shape), bounded)
    if hasattr(space, "n") and shape:  # MultiBinary
        return DiscreteActions(shape, (2,) * math.prod(shape), (0,) * math.prod(shape))
    if hasattr(space, "low"):
        low, high = (np.full(space.shape, x, float) for x in (space.low, space.high))
        if np.all(high - low < _MOST_CHOICES):
            sizes, starts = (tuple(map(int, x.ravel())) for x in (high - low + 1, low))
            return DiscreteActions(low.shape, sizes, starts)
    raise ValueError(
        f"action_space must be a Discrete, a MultiDiscrete, a MultiBinary, a Box of floats or of "
        f"up to {_MOST_CHOICES:,} whole numbers, or a Dict or Tuple of those, not {space!r}."
    )


def _is_continuous(space: Any) -> bool:
    return hasattr(space, "low") and jnp.issubdtype(space.dtype, jnp.floating)


def has_a_bound(space: Any) -> bool:
    """Whether any component of its Boxes has a finite one."""
    ends = (end for x in _leaves(space) if _is_continuous(x) for end in (x.low, x.high))
    return any((np.abs(np.asarray(end, float)) < _UNBOUNDED).any() for end in ends)


def bounds_of(space: Any) -> tuple[Array, Array] | None:
    """The lower and upper bounds of its Boxes, flat."""
    boxes = [part for part in _leaves(space) if _is_continuous(part)]
    if not boxes:
        return None
    ends = [[jnp.full(x.shape, end, jnp.float32).ravel() for end in _inside(x)] for x in boxes]
    low, high = map(jnp.concatenate, zip(*ends, strict=True))
    return low, high


def _inside(box: Any) -> tuple[Any, Any]:
    """Its bounds. The nearest float32 to a float64 may lie outside them, so that one moves in."""
    if not isinstance(box.low, np.ndarray) or box.low.dtype != np.float64:
        return box.low, box.high
    with np.errstate(over="ignore"):
        low, high = box.low.astype(np.float32), box.high.astype(np.float32)
    above, below = np.nextafter(low, high), np.nextafter(high, low)
    return np.where(low < box.low, above, low), np.where(high > box.high, below, high)


def _parts(space: Any) -> list[Any]:
    """Of a Dict or a Tuple, in its own order."""
    inner = getattr(space, "spaces", ())
    return list(inner.values() if isinstance(inner, Mapping) else inner)


def _leaves(space: Any) -> list[Any]:
    return [leaf for part in _parts(space) for leaf in _leaves(part)] or [space]


def _layout(space: Any) -> tuple:
    if not (inner := tuple(map(_layout, _parts(space)))):
        part = read_action_space(space)
        return "box" if part.box else "discrete", part.spec.shape
    if not isinstance(space.spaces, Mapping):
        return "tuple", inner
    if not all(isinstance(key, str) for key in space.spaces):
        raise ValueError(f"The keys of a Dict of actions must be text, not {list(space.spaces)}.")
    return "dict", inner, tuple(space.spaces)
