"""From raw observations to what a network sees: chosen keys, floats, standardised."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from purejaxppo.config.config import Config
from purejaxppo.maths.statistics import Moments
from purejaxppo.nesting import flat
from purejaxppo.types import Array, PyTree

_ONLY = "obs"  # the key under which an observation that is no dict is kept


class Field(NamedTuple):
    name: str
    shape: tuple[int, ...]
    categories: int  # of a Discrete observation, which is seen one-hot; else 0
    first: int  # its first category
    moments_shape: tuple[int, ...]
    pixels: bool  # bytes, which count from 0 to 1
    standardized: bool  # by `normalize_obs`
    height_axis: int | None  # where an image's channels are not simply last. The width follows it

    def as_floats(self, x: Array) -> Array:
        """From [..., *shape]. An image becomes [..., height, width, channels]."""
        lead = x.ndim - len(self.shape)
        if self.height_axis is not None:
            sides = lead + self.height_axis, lead + self.height_axis + 1
            x = jnp.moveaxis(x, sides, (lead, lead + 1))
            x = x.reshape(*x.shape[: lead + 2], -1)
        x = x.astype(jnp.float32)
        if self.categories:
            x = jax.nn.one_hot(x.astype(jnp.int32) - self.first, self.categories, dtype=x.dtype)
            return x.reshape(*x.shape[:lead], -1)
        return x / 255 if self.pixels else x

    @property
    def seen_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(self.as_floats, jax.ShapeDtypeStruct(self.shape, jnp.float32)).shape


def is_image(shape: Sequence[int]) -> bool:
    """[height, width] or [height, width, channels]."""
    return len(shape) in (2, 3)


@dataclasses.dataclass(frozen=True)
class View:
    """The part of an observation that one network sees."""

    fields: tuple[Field, ...]
    is_dict: bool

    @classmethod
    def of(
        cls,
        spec: PyTree,
        space: Any,
        cfg: Config,
        exact: bool = False,
        stacked: Collection[str] | bool = False,
    ) -> Self:
        """All of it. `spec` is one agent's; `space` is the observation space, if any.

        An `exact` space is also believed where it declares several choices, or an image of bytes.
        `stacked` says whether a wrapper has put frames along the first axis, or of which keys.
        """
        is_dict = isinstance(spec, Mapping)
        specs = spec if is_dict else {_ONLY: spec}
        spaces = flat(space) if is_dict else {_ONLY: space}
        keys = specs if stacked is True else stacked or ()
        each = (
            _field(k, specs[k].shape, spaces.get(k), cfg, exact, k in keys) for k in sorted(specs)
        )
        return cls(tuple(each), is_dict)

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
            obs = flat(obs)
        if self.is_dict and not set(self.names) <= set(obs):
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
        for field in self.fields:
            x = field.as_floats(raw[field.name])
            if field.name in moments:
                x = moments[field.name].standardize(x)
                x = x if clip is None else jnp.clip(x, -clip, clip)
            seen[field.name] = x
        return seen if self.is_dict else seen[_ONLY]

    def updated(self, moments: Mapping[str, Moments], obs: PyTree, mask: Array) -> dict:
        """`moments`, with the samples of `obs` [T, B, ...] that count."""
        raw, each = self.raw(obs), (field for field in self.fields if field.name in moments)
        return {x.name: moments[x.name].update(raw[x.name], mask, 1.0, x.as_floats) for x in each}

    def joined(self, other: Self) -> Self:
        """What either sees."""
        return dataclasses.replace(self, fields=tuple(sorted({*self.fields, *other.fields})))


def _field(
    name: str, shape: tuple[int, ...], space: Any, cfg: Config, exact: bool, stacked: bool
) -> Field:
    if exact and hasattr(space, "nvec"):
        first = int(space.start.min())
        categories = int((space.start + space.nvec).max()) - first
        return Field(name, shape, categories, first, shape, False, False, None)
    if shape == () and (categories := int(getattr(space, "n", 0))):
        return Field(name, (), categories, int(getattr(space, "start", 0)), (), False, False, None)
    fixed, convolved = cfg.images == "fixed", cfg.torso == "cnn"
    pixels = exact and space.dtype == "uint8" and hasattr(space, "high") and space.high.min() == 255
    pixels = bool(pixels and (is_image(shape) if fixed else len(shape) > 1))
    if fixed:
        axis = fixed_height_axis(shape, pixels)
    else:
        axis = _height_axis(shape, stacked) if convolved or (pixels and len(shape) == 3) else None
    field = Field(name, shape, 0, 0, shape, pixels, not (pixels and fixed), axis)
    seen = field.seen_shape
    # A convolution treats all positions alike, so they share their moments.
    return field._replace(moments_shape=seen[2:] if convolved and is_image(seen) else seen)


def _height_axis(shape: tuple[int, ...], stacked: bool) -> int | None:
    """All axes but the height and the width become channels. In doubt, those are last."""
    if len(shape) == 3:
        first, shorter = shape[0], min(shape[1:])
        is_square = shape[1] == shape[2] != first
        is_picture = first < shorter and shorter >= (16 if first <= 4 else 32)
        return 1 if stacked or is_square or is_picture else None

    def likeness(axis: int) -> float:
        """To a large square."""
        short, long = sorted(shape[axis : axis + 2])
        return short * (short / max(long, 1)) ** 2 * (1.5 if axis == len(shape) - 3 else 1)

    return max(range(stacked, len(shape) - 1), key=likeness) if len(shape) > 3 else None


def fixed_height_axis(shape: Sequence[int], pixels: bool) -> int | None:
    """Under `images="fixed"`, only bytes can have their channels first."""
    return 1 if pixels and len(shape) == 3 and shape[0] < min(shape[1:]) else None
