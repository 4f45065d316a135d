"""The parameters that each episode draws: by name, by a function, or by one of Playground's."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.config.validators import check_function
from purejaxppo.envs import parameters
from purejaxppo.envs.tracing import unread
from purejaxppo.speed.keys import derive, draw
from purejaxppo.types import Array, Scalars

RESET_KEY = "reset_key"  # in a level, beside what was drawn
_RELATIVE = ("scale", "add")  # the kinds that start from the parameter's present value
_STREAM = 2**20  # of the key, which a function gets as it is


class Draws:
    """Called with a key and the present parameters, it gives one episode's, but for the `fixed`."""

    def __init__(
        self, task: Any, function: Callable | None, ranges: Mapping, fixed: Collection[str]
    ) -> None:
        """`task` is a `CompiledTask` that draws nothing."""
        if isinstance(function, Mapping):
            raise ValueError("The keyword randomize takes a function. Put a dict in the Config.")
        check_function("randomize", function)
        self._task, self._fixed = task, fixed
        self._function = _of_a_key(function, task.env) if function else lambda key: {}
        self._ranges = {name: x for name, x in ranges.items() if name not in fixed}
        if present := {name: task.present(name) for name in self._ranges}:
            _check_ranges(task.env, self._ranges, present)
            for name in unread(task.first_steps, present):
                raise ValueError(f"randomize: the environment never reads {name!r}.")

    def __call__(self, key: Array, params: Scalars) -> Scalars:
        if isinstance(drawn := self._function(key), Mapping):
            drawn = {name: x for name, x in drawn.items() if name not in self._fixed}
        drawn = self._task.checked_parameters(drawn)
        if RESET_KEY in {*drawn, *self._ranges}:
            raise ValueError(f"A level has its own {RESET_KEY!r}: give the parameter another name.")
        if both := sorted(drawn.keys() & self._ranges.keys()):
            raise ValueError(f"Both the function randomize and the Config's draw {both}.")
        present = {name: params.get(name, self._task.present(name)) for name in self._ranges}
        return drawn | (_by_name(key, self._ranges, present) if present else {})

    def absolute(self) -> set[str]:
        """The names whose present values play no part."""
        relative = {name for name, x in self._ranges.items() if x.keys() <= set(_RELATIVE)}
        return jax.eval_shape(self, jax.random.key(0), {}).keys() - relative


def _by_name(key: Array, ranges: Mapping[str, Mapping], present: Scalars) -> Scalars:
    """A value for each name, with each element drawn on its own."""
    drawn, names = {}, sorted(ranges)
    # All in one draw, as each takes long to compile.
    ends = np.cumsum([0, *(present[name].size for name in names)])
    shares = draw(jax.random.uniform, derive(key, _STREAM), (int(ends[-1]),))
    for number, name in enumerate(names):
        ((kind, (low, high)),), value = ranges[name].items(), present[name]
        low, high, whole = np.asarray(low), np.asarray(high), _is_whole(value)
        share = shares[ends[number] : ends[number + 1]].reshape(value.shape)
        if whole and kind in ("uniform", "add"):  # `high + 1` could overflow
            own = derive(key, _STREAM + 1 + number)
            x = jax.random.randint(own, value.shape, low.astype(int) - 1, high.astype(int)) + 1
        elif kind == "log_uniform":
            x = low * jnp.exp(share * np.log((high + whole) / low))
            x = jnp.clip(jnp.floor(x) if whole else x, low, high)
        else:
            x = low + (high - low) * share
        drawn[name] = _applied(kind, x, value)
    return drawn


def _check_ranges(env: Any, ranges: Mapping[str, Mapping], present: Scalars) -> None:
    """Both ends of each must be values that the environment takes, and one must be a change."""
    for name, entry in ranges.items():
        ((kind, ends),) = entry.items()
        value, given = present[name], f"randomize: {name}.{kind}={list(ends)}"
        for end in map(np.asarray, ends):
            if end.shape not in ((), value.shape[max(value.ndim - end.ndim, 0) :]):
                raise ValueError(f"{given} does not fit the parameter's shape, {value.shape}.")
            if _is_whole(value) and kind != "scale" and (end % 1).any():
                raise ValueError(f"{given} needs whole numbers, as the parameter is {value.dtype}.")
        with jax.ensure_compile_time_eval():
            try:
                numbers = [np.broadcast_to(end, value.shape) for end in ends]
                if kind not in _RELATIVE:
                    numbers = [parameters.conform(name, x, value) for x in numbers]
                extremes = [_applied(kind, x, value) for x in numbers]
                for extreme in extremes:
                    parameters.with_parameters(env, {name: extreme})
            except ValueError as error:
                raise ValueError(f"{given} is not allowed. {error}") from None
        if all(np.array_equal(x, value) for x in extremes):
            cause = " It is 0, so use add or uniform." * (kind == "scale" and not np.any(value))
            raise ValueError(f"{given} would change nothing.{cause}")


def _of_a_key(randomize: Callable, env: Any) -> Callable[[Array], Mapping[str, Any]]:
    """Ours takes a key. Playground's maps an MJX model and keys to models and `in_axes`."""
    taken = inspect.signature(randomize).parameters.values()
    needed = [x for x in taken if x.default is x.empty and x.kind == x.POSITIONAL_OR_KEYWORD]
    if len(needed) != 2:
        return randomize
    if (model := getattr(env, "mjx_model", None)) is None:
        raise ValueError(
            "randomize takes two arguments, as Playground's functions do, but this environment "
            "has no MJX model. Write it as key -> {parameter: value}."
        )

    def draw_fields(key: Array) -> dict[str, Array]:
        models, axes = randomize(model, jax.random.key_data(key)[None])
        values = dict(jax.tree.leaves_with_path(models))
        return {
            jax.tree_util.keystr(path, simple=True, separator="."): values[path].take(0, axis)
            for path, axis in jax.tree.leaves_with_path(axes)
        }

    return draw_fields


def _is_whole(value: Array) -> bool:
    return not jnp.issubdtype(value.dtype, jnp.floating)


def _applied(kind: str, number: Any, value: Array) -> Array:
    result = value * number if kind == "scale" else value + number if kind == "add" else number
    rounds = _is_whole(value) and not _is_whole(jnp.asarray(result))
    return jnp.asarray(jnp.round(result) if rounds else result).astype(value.dtype)
