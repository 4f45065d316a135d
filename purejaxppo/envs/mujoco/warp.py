"""What it takes to treat the worlds of MuJoCo Warp as instances that have nothing in common."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from jax.custom_batching import custom_vmap

from purejaxppo.config.extras import require
from purejaxppo.envs.mujoco.imports import mjx
from purejaxppo.trees import fold, unfold
from purejaxppo.types import Array, PyTree

_CONTACTS, _CONSTRAINTS = 64, 256  # of one world, unless the file has <size nconmax= njmax=>


class Unshared(NamedTuple):
    """Warp's data without the contacts, which all worlds share and each step finds anew."""

    public: Any  # an `mjx.Data` with no `_impl`
    own: dict[str, Array]  # the rest of one world's

    def __getattr__(self, name: str) -> Any:
        return getattr(self.public, name)


def in_one_batch(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function(worlds, *args)` of one instance, where `worlds` counts those of all `vmap`s.

    Warp joins nested `vmap`s into one axis, and world w takes row w % rows of each array of the
    model. That is another run's row, unless an argument has all the axes or none, as it does here.
    """

    @custom_vmap
    def of_rows(*rows: PyTree) -> PyTree:
        worlds = max(map(len, jax.tree.leaves(rows)))
        axes = jax.tree.map(lambda x: 0 if len(x) == worlds else None, rows)
        args = jax.tree.map(lambda x: x if len(x) == worlds else x[0], rows)
        return jax.vmap(functools.partial(function, worlds), axes)(*args)

    @of_rows.def_vmap
    def _(size: int, batched: list, *rows: PyTree) -> tuple[PyTree, PyTree]:
        each = jax.tree.map(lambda x, has_axis: x if has_axis else x[None], list(rows), batched)
        inner = max(x.shape[1] for x in jax.tree.leaves(each))

        def joined(x: Array) -> Array:
            is_shared = x.shape[:2] == (1, 1)
            return fold(x if is_shared else jnp.broadcast_to(x, (size, inner, *x.shape[2:])))

        results = unfold(of_rows(*jax.tree.map(joined, each)), size)
        return results, jax.tree.map(lambda _: True, results)

    def of_one(*args: PyTree) -> PyTree:
        rows = jax.tree.map(lambda x: jnp.asarray(x)[None], args)
        return jax.tree.map(lambda x: x[0], of_rows(*rows))

    return of_one


def room(model: mujoco.MjModel, worlds: int) -> dict[str, int]:
    """For `mjx.make_data`."""
    contacts = model.nconmax if model.nconmax > 0 else _CONTACTS
    return {
        "naconmax": worlds * contacts,
        "njmax": model.njmax if model.njmax > 0 else _CONSTRAINTS,
    }


def has_overflowed(data: Any) -> Any:
    """Whether Warp has dropped contacts or constraints, for lack of room."""
    if data.impl.value != "warp":
        return False
    return (data._impl.overflow & _overflows()) != 0


def hush() -> None:
    """Warp would print its devices, and each kernel that it loads."""
    warp = require("warp", extra="warp")
    warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)


def quiet(model: Any) -> Any:
    """A model that prints nothing when a solver stops at its limit, as MuJoCo's do."""
    return model.tree_replace({"opt._impl.warn_overflow": _overflows()})


def unshared(state: PyTree) -> PyTree:
    """`state`, with each `mjx.Data` in it as one that can be selected and stored like any array."""
    from mujoco.mjx.warp.types import DATA_NON_VMAP

    def part(data: Any) -> Any:
        if not isinstance(data, mjx.Data):
            return data
        each = {x.name: getattr(data._impl, x.name) for x in data._impl.fields()}
        own = {k: x for k, x in each.items() if isinstance(x, jax.Array) and k not in DATA_NON_VMAP}
        return Unshared(data.replace(_impl=None), own)

    return jax.tree.map(part, state, is_leaf=lambda x: isinstance(x, mjx.Data))


def shared(state: PyTree, like: PyTree) -> PyTree:
    """The inverse of `unshared`. `like` has the shapes of the whole."""

    def whole(data: Any, like: Any) -> Any:
        if not isinstance(data, Unshared):
            return data
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), like._impl)
        return data.public.replace(_impl=blank.replace(**data.own))

    return jax.tree.map(whole, state, like, is_leaf=lambda x: isinstance(x, Unshared))


def _overflows() -> int:
    from mujoco.mjx.third_party.mujoco_warp import OverflowType

    return int(OverflowType.ALL & ~OverflowType.ITERATIONS & ~OverflowType.LS_ITERATIONS)
