"""Which of a user's numbers can be traced, are read, and are copied into each state."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from purejaxppo.envs.checks import DtypeClash
from purejaxppo.types import Scalars

_LARGEST_COPIED = 1024  # numbers in an array
# Where it wants a shape, an index or a hash, JAX raises Python's own kinds of error.
_OF_A_TRACER = re.compile(r"[Tt]racer|[Tt]raced|concrete")


def traceable(names: Collection[str], trace: Callable[[list[str]], Any]) -> dict[str, str | None]:
    """For each name, None if `trace` works with it traced, and otherwise why it does not."""

    def obstacle(traced: list[str]) -> Exception | None:
        try:
            trace(traced)
        except Exception as error:
            return error
        return None

    if obstacle(list(names)) is None:
        return dict.fromkeys(names)
    trace([])  # an error here has nothing to do with tracing, and the user should see it
    return {name: _reason(name, obstacle([name])) for name in names}


def _reason(name: str, error: Exception | None) -> str | None:
    if error is None:
        return None
    text = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    kinds = jax.errors.JAXTypeError, jax.errors.JAXIndexError, DtypeClash
    if isinstance(error, kinds) or _OF_A_TRACER.search(str(error)):
        return text
    raise ValueError(
        f"With {name} as a JAX array, the code raises {text}. If it needs a plain value, declare "
        "the field with flax.struct.field(pytree_node=False)."
    ) from error


def unread(function: Callable[[Scalars], Any], values: Scalars) -> list[str]:
    """The names of those `values` on which nothing depends that `function` returns."""
    program = jax.make_jaxpr(function)(values).jaxpr
    used = dce_jaxpr(program, [True] * len(program.outvars))[1]
    return [name for name, is_used in zip(sorted(values), used, strict=True) if not is_used]


def held(values: Mapping[str, Any], changing: Collection[str] = ()) -> Scalars:
    """Those that every state holds. A larger array is held once, unless someone changes it."""
    return {k: x for k, x in values.items() if x.size <= _LARGEST_COPIED or k in changing}
