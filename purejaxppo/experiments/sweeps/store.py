"""A sweep's folder: its plan, and a file for each finished batch of runs."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from purejaxppo.experiments.saving.arrays import Arrays, read_archive, under, write_archive
from purejaxppo.experiments.saving.folder import (
    BATCHES,
    BEST,
    FORMAT,
    SWEEP,
    check_format,
    refuse_if_taken,
    versions,
)
from purejaxppo.experiments.sweeps.plan import Plan
from purejaxppo.files import write_text
from purejaxppo.train.scores import Score

RUNS, SUMMARY = "runs.csv", "summary.csv"
CURVES, SENSITIVITY = "curves.png", "sensitivity.png"


class Outcome(NamedTuple):
    score: Score
    diverged: bool
    steps: np.ndarray
    curve: np.ndarray
    file: Path  # which holds its policy. Only the best are ever read again
    row: int


class Store:
    def __init__(
        self, folder: Path, plan: Plan, own_parts: list[str], objects: list[str], *, kept: bool
    ) -> None:
        """Reads the runs that are finished. A folder that is not `kept` needs no plan."""
        self.folder, self._objects = folder, objects
        self.outcomes: dict[int, Outcome] = {}
        self.diverged = 0
        self._plan = plan.as_data() | {"own_parts": own_parts} if kept else None
        if self._plan and (folder / SWEEP).exists():
            self._check_plan(self._plan)
        else:
            refuse_if_taken(folder, (BATCHES, BEST, RUNS, SUMMARY, CURVES, SENSITIVITY))
        for path in sorted((folder / BATCHES).glob("[0-9]*.npz")):
            try:
                self._take_in(path, *read_archive(path))
            except ValueError as error:
                warnings.warn(f"{error} Its runs are made again.", stacklevel=1)
                path.rename(path.with_name(f"damaged-{path.name}"))

    def add(self, runs: Sequence[int], arrays: Arrays) -> None:
        if self._plan and not self.outcomes:  # not before, so that a refused sweep leaves nothing
            described = {"format": FORMAT, "versions": versions(), "plan": self._plan}
            described["objects"] = self._objects
            write_text(self.folder / SWEEP, json.dumps(described, indent=1) + "\n")
        path, header = self.folder / BATCHES / f"{runs[0]:07d}.npz", {"runs": list(runs)}
        write_archive(path, header, arrays)
        self._take_in(path, header, arrays)

    def policies(self, runs: Sequence[int]) -> Arrays:
        """Flattened, with a row for each run."""
        wanted = [self.outcomes[run] for run in runs]
        files = {file: under("policy", read_archive(file)[1]) for file in {x.file for x in wanted}}
        names = files[wanted[0].file]
        return {name: np.stack([files[x.file][name][x.row] for x in wanted]) for name in names}

    def _take_in(self, path: Path, header: dict[str, Any], arrays: Arrays) -> None:
        columns = [arrays[name] for name in ("score", "diverged", "steps", "curve")]
        for row, run in enumerate(header["runs"]):
            score, diverged, steps, curve = (column[row] for column in columns)
            # Format 1 did not count broken episodes.
            rest = (
                (arrays["lowest"][row], arrays["broken"][row]) if "broken" in arrays else (score, 0)
            )
            score = Score(float(score), *map(float, rest))
            self.outcomes[run] = Outcome(score, bool(diverged), steps, curve, path, row)
            self.diverged += int(diverged)

    def _check_plan(self, plan: dict[str, Any]) -> None:
        saved, own_parts, _ = read_plan(self.folder)
        theirs = saved.as_data() | {"own_parts": own_parts}
        for name, ours in plan.items():
            if ours != theirs[name]:
                raise ValueError(
                    f"{self.folder} holds a sweep that differs in its {name}"
                    f"{_detail(theirs[name], ours)}. Repeat it as {SWEEP} has it to go on, open it "
                    "with `load_sweep`, or choose another folder."
                )


def read_plan(folder: Path, trust: bool = False) -> tuple[Plan, list[str], list[str]]:
    """The plan, the users' own parts that it ran with, and the environments that were objects."""
    try:
        saved = json.loads((folder / SWEEP).read_bytes())
        check_format(folder, saved)
        own_parts, objects = saved["plan"]["own_parts"], saved.get("objects")
        if objects is None:
            objects = saved["plan"]["environments"] if "env" in own_parts else []
        return Plan.from_data(saved["plan"], objects, trust), own_parts, objects
    except (json.JSONDecodeError, UnicodeError, TypeError, KeyError) as error:
        raise ValueError(f"{folder / SWEEP} is damaged: {error}") from None


def _detail(theirs: Any, ours: Any) -> str:
    if not isinstance(ours, dict):
        return ""
    name = next(name for name in ours if ours[name] != theirs[name])
    return f": {name} is {theirs[name]!r} there, and {ours[name]!r} here"
