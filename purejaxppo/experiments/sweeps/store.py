"""A sweep's folder: the plans that it has had, and a file for each finished batch of runs.

A batch's file is never written again. It numbers its runs as the plan of its time did.
"""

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
    steps: np.ndarray  # [points]
    curve: np.ndarray  # [points], of what the score measures
    metrics: np.ndarray  # [names, points]
    names: dict[str, int]  # the row of each metric. Format 1 kept none
    file: Path  # which holds its policy. Only the best are ever read again
    row: int


class Described(NamedTuple):
    """What `sweep.json` holds."""

    plans: list[Plan]  # the first, and each that it grew to
    own_parts: list[str]
    numbers: dict[str, Any]  # the plain fields of users' environments and extensions


class Store:
    def __init__(self, folder: Path, described: Described, *, mending: bool) -> None:
        """Reads the finished runs. When `mending`, it checks their policies too."""
        self.folder, self.described = folder, described
        self._finished: dict[tuple, Outcome] = {}
        self._unwritten = False
        self.outcomes: dict[int, Outcome] = {}  # by the numbers of the plan that it `serves`
        self.diverged = 0  # of those
        if not described.plans:
            refuse_if_taken(folder, (BATCHES, BEST, RUNS, SUMMARY, CURVES, SENSITIVITY))
        for path in sorted((folder / BATCHES).glob("[0-9]*.npz")):
            try:
                self._take_in(path, *read_archive(path, without=() if mending else ("policy.",)))
            except ValueError as error:
                warnings.warn(f"{error} Its runs are made again.", stacklevel=1)
                if mending:
                    path.rename(path.with_name(f"damaged-{path.name}"))

    def found(self, plan: Plan) -> dict[int, Outcome]:
        """The runs of a plan that are finished."""
        each = ((run, self._finished.get(plan.identity(run))) for run in range(plan.size))
        return {run: outcome for run, outcome in each if outcome}

    def last_whole(self) -> Plan | None:
        """The latest plan of which every run is finished."""
        return next((x for x in self.described.plans[::-1] if len(self.found(x)) == x.size), None)

    def serve(self, plan: Plan) -> None:
        self.outcomes = self.found(plan)
        self.diverged = sum(outcome.diverged for outcome in self.outcomes.values())

    def grow_to(self, plan: Plan, numbers: dict[str, Any], *, kept: bool) -> None:
        """The plan is written with its first batch, so that a refused sweep leaves nothing."""
        plans = self.described.plans
        if not (kept and plans and plans[-1].as_data() == plan.as_data()):
            plans, self._unwritten = [*plans, plan], kept
        self.described = Described(
            plans, self.described.own_parts, self.described.numbers | numbers
        )
        self.serve(plan)

    def add(self, runs: Sequence[int], names: list[str], arrays: Arrays) -> None:
        """`names` are those of the metrics."""
        self.write_plan()
        number = len(self.described.plans) - 1
        path = self.folder / BATCHES / f"{f'{number}-' if number else ''}{runs[0]:07d}.npz"
        header = {"plan": number, "runs": list(runs), "metrics": names}
        write_archive(path, header, arrays)
        self.outcomes |= self._take_in(path, header, arrays)
        self.diverged += int(arrays["diverged"].sum())

    def write_plan(self) -> None:
        if self._unwritten:
            (*earlier, plan), own_parts, numbers = self.described
            data = {
                "format": FORMAT,
                "versions": versions(),
                "plan": plan.as_data() | {"own_parts": own_parts},
                "earlier": [each.as_data() for each in earlier],
                "objects": sorted({env for each in (*earlier, plan) for env in each.objects}),
                "numbers": numbers,
            }
            write_text(self.folder / SWEEP, json.dumps(data, indent=1) + "\n")
            self._unwritten = False

    def policies(self, runs: Sequence[int]) -> Arrays:
        """Flattened, with a row for each run. Older files may lack an environment parameter."""
        wanted = [self.outcomes[run] for run in runs]
        files = {file: under("policy", read_archive(file)[1]) for file in {x.file for x in wanted}}
        names = set.intersection(*map(set, files.values()))
        return {name: np.stack([files[x.file][name][x.row] for x in wanted]) for name in names}

    def _take_in(self, path: Path, header: dict[str, Any], arrays: Arrays) -> dict[int, Outcome]:
        names, found = {name: row for row, name in enumerate(header.get("metrics", ()))}, {}
        try:
            plan, score = self.described.plans[header.get("plan", 0)], arrays["score"]
            # Format 1 did not count broken episodes.
            scores: tuple = score, arrays.get("lowest", score), arrays.get("broken", 0 * score)
            curves: tuple = arrays["steps"], arrays["curve"], arrays.get("metrics", arrays["curve"])
            for row, run in enumerate(header["runs"]):
                score, diverged = Score(*(float(x[row]) for x in scores)), arrays["diverged"][row]
                steps, curve, metrics = (x[row] for x in curves)
                found[run] = Outcome(score, bool(diverged), steps, curve, metrics, names, path, row)
            self._finished |= {plan.identity(run): outcome for run, outcome in found.items()}
        except (LookupError, TypeError):
            raise ValueError(f"{path} does not belong to this {SWEEP}.") from None
        return found


def read_described(folder: Path, trust: bool) -> Described:
    try:
        saved = json.loads((folder / SWEEP).read_bytes())
        check_format(folder, saved)
        own_parts, objects = saved["plan"]["own_parts"], saved.get("objects")
        if objects is None:
            objects = saved["plan"]["environments"] if "env" in own_parts else []
        each = *saved.get("earlier", ()), saved["plan"]
        plans = [Plan.from_data(data, objects, trust) for data in each]
        return Described(plans, own_parts, saved.get("numbers", {}))
    except (json.JSONDecodeError, UnicodeError, TypeError, KeyError) as error:
        raise ValueError(f"{folder / SWEEP} is damaged: {error}") from None
