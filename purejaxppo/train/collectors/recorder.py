"""`Recorder`: the open simulators of some runs, which take each rollout's steps in Python."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from purejaxppo.envs.host.simulators import INFO, Before, Simulators, Step, widened
from purejaxppo.networks.policy import Carry
from purejaxppo.train.collectors.actor import Actor
from purejaxppo.train.collectors.base import DEFAULT_MAX_STEPS
from purejaxppo.train.collectors.host import Host, Taken, seed_of
from purejaxppo.train.collectors.host_actor import HostActor
from purejaxppo.types import Array, PyTree, Scalars


class Recorder:
    """A run's simulators open at its first steps, and again if its parameters change."""

    def __init__(self, collector: Any, runs: int) -> None:
        self._collector: Host = collector
        self._cfg, self._task, self._is_new = collector.cfg, collector.task, False
        if jax.process_count() > 1:
            raise ValueError("Simulators in Python train on one host, not on several.")
        if self._task.source.is_unique and runs > 1:
            raise ValueError(
                "A vector environment serves one seed at a time. For several, give a function "
                "that makes one environment."
            )
        self._open: dict[int, tuple[contextlib.ExitStack, Simulators, Scalars]] = {}
        self._all = contextlib.ExitStack()

    def take(self, run: int, key: Array, actor: Actor, memory: Carry, params: Scalars) -> Taken:
        """One run's next steps."""
        simulators, rows = self._simulators(run, key, params), []
        act = HostActor(self._task, actor, key, memory, simulators.before)
        for _ in range(self._cfg.num_steps):
            decision, action = act(before := simulators.before)
            rows.append((*before, decision, *simulators.step(action)))
        columns, first = list(map(_stacked, zip(*rows, strict=True))), len(Before._fields)
        memory = jax.tree.map(lambda x: np.asarray(x)[None], act.memory)
        return Taken(
            Before(*columns[:first]), columns[first], Step(*columns[first + 1 :]), {}, memory
        )

    def together(self, runs: Sequence[Taken], update: int) -> Taken:
        """Along a first axis, with all the names and masks that any has shown by now."""
        task, each = self._task, map(self._completed, runs)
        all_ = jax.tree.map(lambda *x: np.stack(x) if x[1:] else x[0][None], *each)
        self._is_new = self._is_new or not update  # a resumed run has passed this check
        is_late = (update + 1) * self._cfg.num_steps > (task.limit({}) or DEFAULT_MAX_STEPS)
        if self._is_new and (all_.after.finished.any() or is_late):
            task.check_expected()
        for name, x in self._collector.info(all_.after.numbers).items():
            kind = np.int32 if x.max() < 2**31 else np.uint32
            if np.abs(x).max() > 2**24 and (x.clip(-(2**31), 2**32 - 1).astype(kind) == x).all():
                all_.whole[name] = x.astype(kind)
        numbers, totals = (x.astype(np.float32) for x in all_.after[1:3])
        return all_._replace(after=all_.after._replace(numbers=numbers, totals=totals))

    def close(self, error: BaseException | None = None) -> None:
        self._open.clear()
        self._all.__exit__(type(error) if error else None, error, None)

    def _simulators(self, run: int, key: Array, params: Scalars) -> Simulators:
        if run in self._open and self._open[run][2] != params:
            self._open.pop(run)[0].close()
        if run not in self._open:
            stack, count = self._all.enter_context(contextlib.ExitStack()), self._cfg.num_envs
            self._open[run] = stack, stack.enter_context(self._task.opened(count, params)), params
            limit = self._cfg.stagger_starts and self._task.limit({})
            deadline = np.ceil(np.arange(1, count + 1) / count * limit) if limit else None
            self._open[run][1].reset(seed_of(key), deadline)
        return self._open[run][1]

    def _completed(self, one: Taken) -> Taken:
        task, before = self._task, one.before
        if task.masked and before.mask is None:
            choices = task.num_agents * task.actions.num_choices
            before = before._replace(mask=np.ones((*before.start.shape, choices), bool))
        numbers, totals = (widened(x, INFO + len(task.info_names)) for x in one.after[1:3])
        return one._replace(before=before, after=one.after._replace(numbers=numbers, totals=totals))


def _stacked(column: tuple) -> PyTree:
    """Masks, and names of `info`, may have turned up along the way."""
    if isinstance(column[0], dict):
        return {name: np.array([row[name] for row in column]) for name in column[0]}
    if (last := next((x for x in reversed(column) if x is not None), None)) is None:
        return None
    return np.array(
        [np.ones_like(last) if x is None else widened(x, last.shape[-1]) for x in column]
    )
