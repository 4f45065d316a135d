"""MJX's two engines, JAX and Warp, behind the same function as the C engine."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from purejaxppo.envs.mujoco import constants, warp
from purejaxppo.envs.mujoco.data import FIELDS, STATE, Data, failed_where
from purejaxppo.envs.mujoco.fields import read
from purejaxppo.envs.mujoco.imports import mjx
from purejaxppo.types import Array

# MJX takes a model that uses these, and simulates it as if it did not.
_IGNORED_BY_BOTH = "actuator_armature", "actuator_damping"
_OF_SURFACES = "geom_adhesion", "pair_adhesion", "geom_surfacevel", "opt.noslip_iterations"
_IGNORED = {
    "jax": (*_IGNORED_BY_BOTH, *_OF_SURFACES, "actuator_delay", "sensor_delay"),
    "warp": _IGNORED_BY_BOTH,
}


def advanced(
    impl: str, compiled: mujoco.MjModel, changes: Mapping[str, Array], data: Data, steps: int
) -> Data:
    """After so many calls of `mjx.step`, or with 0 of `mjx.forward`."""
    switched = tuple(sorted(changes.keys() & {*constants.SWITCHED, *constants.FLUID}))
    model, built = on_device(impl, compiled, switched)

    def one(worlds: int, changes: Mapping[str, Array], data: Data) -> Data:
        changed = constants.changed_model(model, compiled, changes)
        with jax.ensure_compile_time_eval():
            room = warp.room(built, worlds) if impl == "warp" else {}
            blank = mjx.make_data(built, impl=impl, **room)

        def substep(now: dict[str, Array], _: None = None) -> tuple[dict[str, Array], None]:
            full = blank.replace(**{name: now[name] for name in STATE})
            full = (mjx.step if steps else mjx.forward)(changed, full)
            # The C engine's test for a simulation that has become unstable.
            sizes = jnp.abs(jnp.concatenate([full.qpos, full.qvel, full.qacc]))
            failed = ~(sizes <= mujoco.mjMAXVAL).all() | warp.has_overflowed(full)
            after = {name: getattr(full, name).reshape(x.shape) for name, x in now.items()}
            return failed_where(failed, after), None

        first = {name: getattr(data, name) for name in FIELDS}
        last, _ = jax.lax.scan(substep, first, length=steps) if steps else substep(first)
        return data.holding(last)

    with _refusing(impl):
        return warp.in_one_batch(one)(changes, data) if impl == "warp" else one(1, changes, data)


@functools.lru_cache(maxsize=16)
def on_device(
    impl: str, compiled: mujoco.MjModel, switched: tuple[str, ...] = ()
) -> tuple[Any, mujoco.MjModel]:
    """MJX's model, with the code for the `switched` fields, and the one that it was built from."""
    if impl == "warp":
        warp.hush()
    built = copy.copy(compiled)
    for name in switched:
        setattr(built.opt if "." in name else built, name.removeprefix("opt."), _ones(built, name))
    if "body_gravcomp" in switched:
        mujoco.mj_setConst(built, mujoco.MjData(built))
    with _refusing(impl), jax.ensure_compile_time_eval():
        for name in _IGNORED[impl]:
            if np.any(read(compiled, name)):
                raise NotImplementedError(f"it ignores {name}")
        model = mjx.put_model(built, impl=impl)
        own = {name: jnp.asarray(read(compiled, name), float) for name in switched}
    model = model.tree_replace(own)
    return warp.quiet(model) if impl == "warp" else model, built


@contextlib.contextmanager
def _refusing(impl: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise ValueError(
            f"engine={'mjx' if impl == 'jax' else impl!r} cannot simulate this model: "
            f"{str(error).rstrip('.')}. Change the model, or take engine='c'."
        ) from None


def _ones(model: mujoco.MjModel, name: str) -> Any:
    return np.ones_like(read(model, name))[()]
