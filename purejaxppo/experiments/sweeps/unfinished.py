"""The checkpoints of a sweep's batches in progress. Each says which runs it holds."""

import shutil
import warnings
import zlib
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from purejaxppo.arrays import Arrays
from purejaxppo.experiments.saving import checkpoints
from purejaxppo.experiments.saving.checkpoints import Checkpoint
from purejaxppo.experiments.sweeps.plan import Plan, identities_in

_PREFIX, _DELETED = "unfinished-", ".deleted"


class _Held(NamedTuple):
    updates: int
    rows: dict[tuple, int]  # by each run's identity


class Unfinished:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[Path, _Held] = {}

    def read(self, finished: Container[tuple]) -> None:
        for path in sorted(self._folder.glob(f"{_PREFIX}*")):
            self._held[path] = _Held(0, {})
            try:
                if last := checkpoints.latest(path):
                    self._note(path, last)
            except (ValueError, LookupError, TypeError):
                warnings.warn(f"{path} is damaged, so its runs start anew.", stacklevel=1)
        self.forget(finished)

    def save(self, plan: Plan, runs: Sequence[int], update: int, arrays: Arrays) -> None:
        last = Checkpoint(update, {"runs": plan.of_runs(runs)}, arrays)
        path = self._folder / f"{_PREFIX}{zlib.crc32(repr(last.settings).encode()):08x}"
        if path not in self._held or update > self._held[path].updates:
            checkpoints.save(path, last)
            self._note(path, last)

    def updates(self, plan: Plan, run: int) -> int:
        """How many a run has made."""
        each = (x.updates for x in self._held.values() if plan.identity(run) in x.rows)
        return max(each, default=0)

    def batches(
        self, plan: Plan, runs: Sequence[int], size: int
    ) -> Iterator[tuple[list[int], Checkpoint | None]]:
        """`runs` in batches, each with its rows of a checkpoint. Those that have one come first."""
        left = {run: plan.identity(run) for run in runs}
        for path, held in sorted(self._held.items(), key=lambda x: -x[1].updates):
            own = [run for run, identity in left.items() if identity in held.rows]
            if own and (last := checkpoints.latest(path)):
                for batch in _in_batches(own, size):
                    rows = [held.rows[left.pop(run)] for run in batch]
                    yield batch, last._replace(arrays={k: x[rows] for k, x in last.arrays.items()})
        yield from ((batch, None) for batch in _in_batches(list(left), size))

    def forget(self, finished: Container[tuple]) -> None:
        """Deletes those of which every run is finished."""
        for path in [k for k, x in self._held.items() if all(run in finished for run in x.rows)]:
            shutil.rmtree(self._folder / _DELETED, ignore_errors=True)
            shutil.rmtree(path.rename(self._folder / _DELETED))  # so that a kill leaves no half
            del self._held[path]

    def _note(self, path: Path, last: Checkpoint) -> None:
        runs = identities_in(last.settings["runs"])
        self._held[path] = _Held(last.update, {run: row for row, run in enumerate(runs)})


def _in_batches(runs: list[int], size: int) -> list[list[int]]:
    return [runs[first : first + size] for first in range(0, len(runs), size)]
