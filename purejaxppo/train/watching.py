"""`make_train(progress=True)`: one bar for all runs of a compiled call."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from purejaxppo.config.config import Config
from purejaxppo.progress import Progress
from purejaxppo.types import Array, Metrics

_MOST_REPORTS = 100
_LEAST_STEPS = 2**14  # of one run between reports, which take as long as a few hundred


class Watcher:
    """What it hands to the host is the same for all runs, so that `vmap` makes one call of it."""

    def __init__(self, cfg: Config) -> None:
        self._cfg, self._updates, self._shown = cfg, 0, Progress(True)
        updates = cfg.num_updates // _MOST_REPORTS, _LEAST_STEPS // cfg.steps_per_update
        self._every, self._note, self._lock = max(*updates, 1), "", threading.Lock()

    def after(self, number: Array, metrics: Metrics) -> None:
        """`number` counts the updates from 0."""
        own = metrics.episode_return_sum, metrics.episode_count, 1
        totals = _over_runs(jax.lax.stop_gradient(jnp.array(own, jnp.float32)))
        done = number + 1
        due = (number == 0) | (done % self._every == 0) | (done == self._cfg.num_updates)
        jax.lax.cond(due, lambda: jax.debug.callback(self._report, done, totals), lambda: None)

    def _report(self, done: Array, totals: Array) -> None:
        updates, (total, episodes, runs) = int(done), np.asarray(totals).tolist()
        steps = int(runs) * self._cfg.steps_per_update
        with self._lock:  # each of several devices calls, and the first to get here counts
            if updates == 1 and self._updates != 1:
                self._begin(steps)
            elif not 0 < self._updates < updates:
                return
            self._note = f"training return {total / episodes:,.5g}" if episodes else self._note
            self._updates = updates % self._cfg.num_updates
            if updates > 1 or not self._updates:  # the first report only starts the clock
                self._shown.update(updates * steps, self._note)
            if not self._updates:
                self._shown.close()

    def _begin(self, steps: int) -> None:
        if self._updates:  # the last call was interrupted
            self._shown.close()
        self._shown, self._note = Progress(True), "training return unknown"
        self._shown.start(steps, self._cfg.num_updates * steps)


@custom_vmap
def _over_runs(x: Array) -> Array:
    """The sum over the runs of every `vmap` around it."""
    return x


@_over_runs.def_vmap
def _(size: int, batched: list[bool], x: Array) -> tuple[Array, bool]:
    return _over_runs(x.sum(0)), False
