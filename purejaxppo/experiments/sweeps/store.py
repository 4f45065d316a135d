"""A sweep's folder: the plans that it has had, and a file for each finished batch of runs.

A batch's file is never written again. It says what it trained, or before format 3 only the numbers
that its runs had in the plan of its time.
"""

import contextlib
import itertools
import json
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from purejaxppo.arrays import Arrays, read_archive, under, write_archive
from purejaxppo.config.validators import COUNT
from purejaxppo.experiments.saving.folder import (
    BATCHES,
    BEST,
    FORMAT,
    SWEEP,
    check_format,
    refuse_if_taken,
    versions,
)
from purejaxppo.experiments.saving.parts import steady
from purejaxppo.experiments.saving.scoring import Scoring
from purejaxppo.experiments.sweeps.plan import Plan, identities_in
from purejaxppo.experiments.sweeps.unfinished import Unfinished
from purejaxppo.files import write_text
from purejaxppo.train.scores import Score

RUNS, SUMMARY = "runs.csv", "summary.csv"
CURVES, SENSITIVITY, STANDINGS = "curves.png", "sensitivity.png", "standings.npz"


class Outcome(NamedTuple):
    score: Score
    diverged: bool
    steps: np.ndarray  # [points]
    curve: np.ndarray  # [points], of what the score measures
    metrics: np.ndarray  # [names, points]
    names: dict[str, int]  # the row of each metric. Format 1 kept none
    file: Path  # which holds its policy. Only the best are ever read again
    row: int
    scoring: Scoring | None  # not before format 3


class Described(NamedTuple):
    """What `sweep.json` holds."""

    plans: list[Plan]  # the first, and each that it grew to
    own_parts: list[str]
    numbers: dict[str, Any]  # the names and fields of users' own parts
    widths: Mapping[str, int] = {}  # for each group of the latest plan, its runs on a device
    first_format: int = FORMAT


class Store:
    def __init__(self, folder: Path, described: Described, *, mending: bool) -> None:
        """Reads the finished runs. When `mending`, it checks their policies too."""
        self.folder, self.described = folder, described
        self._finished: dict[tuple, Outcome] = {}
        self.unfinished = Unfinished(folder / BATCHES)
        self.outcomes: dict[int, Outcome] = {}  # by the numbers of the plan that it `serves`
        self.diverged = 0  # of those
        if not described.plans:
            refuse_if_taken(folder, (BATCHES, BEST, RUNS, SUMMARY, CURVES, SENSITIVITY, STANDINGS))
        for path in sorted((folder / BATCHES).glob("[0-9]*.npz")):
            try:
                self._take_in(path, *read_archive(path, without=() if mending else ("policy.",)))
            except ValueError as error:
                warnings.warn(f"{error} Its runs are made again.", stacklevel=1)
                if mending:
                    path.rename(path.with_name(f"damaged-{path.name}"))
        if mending:
            self.unfinished.read(self._finished)

    def found(self, plan: Plan) -> dict[int, Outcome]:
        """The runs of a plan that are finished."""
        each = ((run, self._finished.get(plan.identity(run))) for run in range(plan.size))
        return {run: outcome for run, outcome in each if outcome}

    def last_whole(self) -> Plan | None:
        """The latest plan of which every run is finished."""
        return next((x for x in self.described.plans[::-1] if len(self.found(x)) == x.size), None)

    def serve(self, plan: Plan) -> None:
        self.plan, self.outcomes = plan, self.found(plan)
        self.diverged = sum(outcome.diverged for outcome in self.outcomes.values())

    @contextlib.contextmanager
    def growing_to(self, plan: Plan, numbers: dict, record: Callable[[], dict]) -> Iterator[None]:
        """The plan is written at once, for a kill. If the block refuses it, it is taken back.

        `numbers` are what `record` gave for the user's parts before.
        """
        path, before = self.folder / SWEEP, self.described
        text = path.read_text(encoding="utf-8") if before.plans else None
        if not (before.plans and before.plans[-1].as_data() == plan.as_data()):
            self.described = before._replace(plans=[*before.plans, plan], widths={})
        if before.first_format >= 3:  # or nothing says that the older runs had these too
            self.described = self.described._replace(numbers=before.numbers | numbers)
        self.serve(plan)
        work = set((self.folder / BATCHES).glob("*"))
        try:
            self._write_described()
            try:
                yield
            finally:
                kept = steady(self.described.numbers, numbers, record())
                self.described = self.described._replace(numbers=kept)
                self._write_described()
        except Exception:
            if set((self.folder / BATCHES).glob("*")) == work:
                path.unlink(missing_ok=True) if text is None else write_text(path, text)
            raise

    def keep_width(self, group: str, width: int) -> None:
        self.described = self.described._replace(widths={**self.described.widths, group: width})
        self._write_described()

    def add(self, runs: Sequence[int], names: list[str], scoring: Scoring, arrays: Arrays) -> None:
        """`names` are those of the metrics."""
        number = len(self.described.plans) - 1
        stem = f"{f'{number}-' if number else ''}{runs[0]:07d}"
        paths = (self.folder / BATCHES / f"{stem}{'+' * i}.npz" for i in itertools.count())
        path = next(x for x in paths if not x.exists())  # an edited plan numbers its runs anew
        header = {
            "trained": self.plan.of_runs(runs),
            "metrics": names,
            "scoring": scoring._asdict(),
        }
        write_archive(path, header, arrays)
        self.outcomes |= zip(runs, self._take_in(path, header, arrays), strict=True)
        self.diverged += int(arrays["diverged"].sum())
        self.unfinished.forget(self._finished)

    @property
    def standings(self) -> dict[str, np.ndarray]:
        """Those that `ranking.rank` gave, if they are of these runs."""
        if not (self.folder / STANDINGS).is_file():
            return {}
        header, arrays = read_archive(self.folder / STANDINGS)
        if header["files"] != self._files():  # the sweep has grown since
            return {}
        return {env: arrays[str(i)] for i, env in enumerate(self.plan.bases) if str(i) in arrays}

    def keep_standings(self, found: Mapping[str, np.ndarray]) -> None:
        if arrays := {str(i): found[env] for i, env in enumerate(self.plan.bases) if env in found}:
            write_archive(self.folder / STANDINGS, {"files": self._files()}, arrays)

    def _files(self) -> int:
        """A checksum of where each run is."""
        places = [(x.file.name, x.row) for _, x in sorted(self.outcomes.items())]
        return zlib.crc32(repr(places).encode())

    def _write_described(self) -> None:
        (*earlier, plan), own_parts, numbers, widths, first_format = self.described
        data = {
            "format": FORMAT,
            "first_format": first_format,
            "versions": versions(),
            "plan": plan.as_data() | {"own_parts": own_parts},
            "earlier": [each.as_data() for each in earlier],
            "objects": sorted({env for each in (*earlier, plan) for env in each.objects}),
            "numbers": numbers,
            "widths": widths,
        }
        write_text(self.folder / SWEEP, json.dumps(data, indent=1) + "\n")

    def policies(self, runs: Sequence[int]) -> Arrays:
        """Flattened, with a row for each run. Older files may lack an environment parameter."""
        wanted = [self.outcomes[run] for run in runs]
        files = {file: under("policy", read_archive(file)[1]) for file in {x.file for x in wanted}}
        names = set.intersection(*map(set, files.values()))
        return {name: np.stack([files[x.file][name][x.row] for x in wanted]) for name in names}

    def _take_in(self, path: Path, header: dict[str, Any], arrays: Arrays) -> list[Outcome]:
        names, found = {name: row for row, name in enumerate(header.get("metrics", ()))}, []
        try:
            if "trained" in header:
                identities, scoring = identities_in(header["trained"]), Scoring(**header["scoring"])
            else:
                plan = self.described.plans[header.get("plan", 0)]
                identities, scoring = list(map(plan.identity, header["runs"])), None
            # Format 1 did not count broken episodes.
            score = arrays["score"]
            scores: tuple = score, arrays.get("lowest", score), arrays.get("broken", 0 * score)
            curves: tuple = arrays["steps"], arrays["curve"], arrays.get("metrics", arrays["curve"])
            for row in range(len(identities)):
                score, diverged = Score(*(float(x[row]) for x in scores)), arrays["diverged"][row]
                steps, curve, metrics = (x[row] for x in curves)
                found.append(
                    Outcome(score, bool(diverged), steps, curve, metrics, names, path, row, scoring)
                )
        except (LookupError, TypeError):
            raise ValueError(f"{path} does not belong to this {SWEEP}.") from None
        self._finished |= zip(identities, found, strict=True)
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
        widths = {k: COUNT.apply(f"{SWEEP}'s width", x) for k, x in saved.get("widths", {}).items()}
        first_format = min(saved.get("first_format", FORMAT), saved["format"])
        return Described(plans, own_parts, dict(saved.get("numbers", {})), widths, first_format)
    except (json.JSONDecodeError, UnicodeError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{folder / SWEEP} is damaged: {error}") from None
