"""MuJoCo's C engine as a pure function, which `vmap` spreads over the cores.

A call hands the whole state of each instance to `mujoco.batch`, and takes it back. So nothing that
an earlier call left there changes the result.
"""

import collections
import contextlib
import copy
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch, SimulationError

from purejaxppo.cores import cores
from purejaxppo.envs.mujoco.data import COMPUTED, Data
from purejaxppo.envs.mujoco.fields import expanded
from purejaxppo.speed import backend
from purejaxppo.types import Array

_KEPT = 32  # batches that wait for their next call
# The count at which each kind of warning starts. MuJoCo would print a first one, and write it to a
# file in the working folder. Its reset clears the counts, and then sets the cause's to 1.
_WARNED = 2


def advanced(model: mujoco.MjModel, changes: Mapping[str, Array], data: Data, steps: int) -> Data:
    """After so many calls of `mj_step`, or with 0 of `mj_forward`."""
    fields = expanded(model, model, changes)
    names = tuple(sorted(fields))
    # One array each way, as each costs a callback more than its numbers do.
    parts = [data.values[: data.state_size], *(fields[name].ravel() for name in names)]
    given = jnp.concatenate(parts, dtype=data.values.dtype)
    function = functools.partial(_on_host, model, names, steps)
    like = jax.ShapeDtypeStruct(data.values.shape, data.values.dtype)
    if not backend.is_cpu():
        return Data(
            jax.pure_callback(function, like, given, vmap_method="expand_dims"), data.shapes
        )

    # `pure_callback` leaves a large copy to XLA's threads, and so deadlocks if each runs a device.
    def in_place(context: Any, result: Any, given: Any) -> None:
        np.asarray(result)[...] = function(given)

    return Data(buffer_callback(in_place, like, vmap_method="expand_dims")(given), data.shapes)


class _Simulations:
    """So many instances of one model, each with its own values of the fields in `names`."""

    def __init__(self, model: mujoco.MjModel, names: tuple[str, ...], count: int) -> None:
        self.key = model, names, count
        model = copy.copy(model)
        # After a failure, MuJoCo's reset spares it the remaining substeps on what is not finite.
        model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
        self._batch = batch = Batch(model, count, min(count, cores()))
        self._fields = [batch.expand(name) for name in names]
        self._results = [batch.state, *(batch.bind(name) for name in COMPUTED)]
        self._values = np.full((count, sum(x[0].size for x in self._fields)), np.nan)

    def changed(self, rows: np.ndarray) -> np.ndarray:
        """The instances whose fields are not those of the last call."""
        return (rows[:, self._batch.nstate :] != self._values).any(1)

    def advanced(self, rows: np.ndarray, steps: int) -> np.ndarray:
        """From states with their fields, to states with what is computed. A failure gives NaN."""
        batch, counts = self._batch, self._batch.warning[..., 1]
        sound = np.isfinite(rows).all(1)
        counts[:] = _WARNED
        if (changed := self.changed(rows) & sound).any():
            sound &= self._with_fields(rows[:, batch.nstate :], changed)
        batch.state[:] = rows[:, : batch.nstate]
        step = functools.partial(batch.step, nstep=steps) if steps else batch.forward
        sound &= _succeeded(step, sound, batch)
        if (warned := counts != _WARNED).any():
            for kind in np.flatnonzero((warned & (counts > 0)).any(0)):
                _warn(mujoco.mjtWarning(kind).name)
            sound &= ~warned.any(1)
        each = [x.reshape(len(rows), -1) for x in self._results]
        result = np.concatenate(each, 1, dtype=rows.dtype)
        result[~sound] = np.nan
        return result

    def _with_fields(self, values: np.ndarray, changed: np.ndarray) -> np.ndarray:
        """`mj_setConst` takes as long as several steps, so it runs only after a change."""
        end = 0
        for field in self._fields:
            start, end = end, end + field[0].size
            field[changed] = values[changed, start:end].reshape(-1, *field.shape[1:])
        accepted = _succeeded(self._batch.set_const, changed, self._batch)
        self._values[changed] = np.where(accepted[:, None], values, np.nan)[changed]
        return accepted


_idle: collections.deque[_Simulations] = collections.deque(maxlen=_KEPT)
_lock = threading.Lock()


def _on_host(model: mujoco.MjModel, names: tuple[str, ...], steps: int, given: Array) -> np.ndarray:
    rows = np.asarray(given).reshape(-1, given.shape[-1])
    with _borrowed(model, names, rows) as simulations, np.errstate(over="ignore"):
        return simulations.advanced(rows, steps).reshape(*given.shape[:-1], -1)


@contextlib.contextmanager
def _borrowed(model: mujoco.MjModel, names: tuple, rows: np.ndarray) -> Iterator[_Simulations]:
    """Several devices call at once. Each finds its own batch again by the fields that it left."""
    with _lock:
        fitting = [x for x in _idle if x.key == (model, names, len(rows))]
        if fitting:
            _idle.remove(found := min(fitting, key=lambda x: x.changed(rows).sum()))
    found = found if fitting else _Simulations(model, names, len(rows))
    yield found
    with _lock:
        _idle.append(found)


def _succeeded(call: Callable, chosen: np.ndarray, batch: Batch) -> np.ndarray:
    """For each instance, whether MuJoCo raised no error in it."""
    result = np.ones(len(chosen), bool)
    try:
        call(chosen)
    except SimulationError as error:
        _warn(batch.error(error.ids[0]))
        result[error.ids] = False
    return result


def _warn(cause: str) -> None:
    text = f"A MuJoCo simulation failed with {cause}. Its episode ends, and counts in env_errors."
    warnings.warn(text, RuntimeWarning, stacklevel=1)
