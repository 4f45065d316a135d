"""From raw observations to what a network sees: chosen keys, floats, standardised."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from purejaxppo.maths.statistics import Moments
from purejaxppo.types import Array, PyTree

_ONLY = "obs"  # the key under which an observation that is no dict is kept


class Field(NamedTuple):
    name: str
    shape: tuple[int, ...]
    categories: int  # of a Discrete observation, which is seen one-hot; else 0
    first: int  # its first category
    moments_shape: tuple[int, ...]
    pixels: bool = False  # bytes that are seen as 0 to 1, with their shortest axis as channels

    @property
    def standardized(self) -> bool:
        return not (self.categories or self.pixels)


def is_image(shape: Sequence[int]) -> bool:
    """[height, width] or [height, width, channels]."""
    return len(shape) in (2, 3)


@dataclasses.dataclass(frozen=True)
class View:
    """The part of an observation that one network sees."""

    fields: tuple[Field, ...]
    is_dict: bool

    @classmethod
    def of(cls, spec: PyTree, space: Any, convolved: bool, exact: bool = False) -> Self:
        """All of it. `spec` is one agent's; `space` is the observation space, if any.

        An `exact` space is also believed where it declares several choices, or an image of bytes.
        """
        is_dict = isinstance(spec, Mapping)
        specs = spec if is_dict else {_ONLY: spec}
        spaces = getattr(space, "spaces", space) if is_dict else {_ONLY: space}
        fields = []
        for name in sorted(specs):
            shape = specs[name].shape
            own = spaces.get(name) if isinstance(spaces, Mapping) else None
            categories = int(getattr(own, "n", 0)) if shape == () else 0
            first = int(getattr(own, "start", 0)) if categories else 0
            # A convolution treats all positions alike, so they share their moments.
            moments_shape = shape[2:] if convolved and is_image(shape) else shape
            field = Field(name, shape, categories, first, moments_shape)
            fields.append(_as_declared(field, own) if exact else field)
        return cls(tuple(fields), is_dict)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    def only(self, setting: str, names: Sequence[str] | None) -> Self:
        if names is None:
            return self
        if not self.is_dict:
            raise ValueError(f"{setting} names keys, but the observation is not a dict.")
        if not set(names) <= set(self.names):
            raise ValueError(f"{setting}={names} is not allowed: the keys are {self.names}.")
        return dataclasses.replace(self, fields=tuple(f for f in self.fields if f.name in names))

    def raw(self, obs: PyTree) -> dict[str, Array]:
        return {name: obs[name] for name in self.names} if self.is_dict else {_ONLY: obs}

    def checked(self, obs: Any) -> PyTree:
        """A user's single observation as arrays, without the keys that this view ignores."""
        if self.is_dict and not (isinstance(obs, Mapping) and set(self.names) <= set(obs)):
            raise ValueError(f"obs must be a dict with the keys {self.names}.")
        arrays = {name: jnp.asarray(x) for name, x in self.raw(obs).items()}
        for name, shape, *_ in self.fields:
            if arrays[name].shape != shape:
                raise ValueError(
                    f"{f'obs[{name!r}]' if self.is_dict else 'obs'} has shape "
                    f"{arrays[name].shape}, but one agent's observation has shape {shape}. "
                    "For a batch, use jax.vmap."
                )
        return arrays if self.is_dict else arrays[_ONLY]

    def example(self) -> PyTree:
        zeros = {field.name: jnp.zeros(field.shape, jnp.float32) for field in self.fields}
        return zeros if self.is_dict else zeros[_ONLY]

    def initial_moments(self) -> dict[str, Moments]:
        return {f.name: Moments.create(f.moments_shape) for f in self.fields if f.standardized}

    def inputs(self, obs: PyTree, moments: Mapping[str, Moments], clip: Array | None) -> PyTree:
        raw, seen = self.raw(obs), {}
        for name, shape, categories, first, _, pixels in self.fields:
            x = raw[name].astype(jnp.float32)
            if categories:
                x = jax.nn.one_hot(x.astype(jnp.int32) - first, categories, dtype=jnp.float32)
                x = x.reshape(*x.shape[: -len(shape) - 1], -1) if shape else x
            elif pixels:
                channels_first = len(shape) == 3 and shape[0] < min(shape[1:])
                x = (jnp.moveaxis(x, -3, -1) if channels_first else x) / 255
            elif name in moments:
                x = moments[name].standardize(x)
                x = x if clip is None else jnp.clip(x, -clip, clip)
            seen[name] = x
        return seen if self.is_dict else seen[_ONLY]


def _as_declared(field: Field, space: Any) -> Field:
    if hasattr(space, "nvec"):
        first = int(space.start.min())
        return field._replace(categories=int((space.start + space.nvec).max()) - first, first=first)
    is_bytes = space.dtype == "uint8" and hasattr(space, "high") and space.high.min() == 255
    return field._replace(pixels=bool(is_bytes and is_image(field.shape)))


def updated_moments(moments: Mapping[str, Moments], obs: PyTree, mask: Array) -> dict[str, Moments]:
    raw = obs if isinstance(obs, Mapping) else {_ONLY: obs}
    return {name: old.update(raw[name].astype(jnp.float32), mask) for name, old in moments.items()}
