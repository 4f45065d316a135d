"""`metrics.csv`: a row for each update of each seed."""

import csv
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from purejaxppo.experiments.logs.rows import Columns
from purejaxppo.files import naming, replacing, sync


class Table:
    def __init__(self, path: Path, seeds: Sequence[int], updates: int, step: int) -> None:
        """Opens the table of a run that has made `updates`, which is `step` steps."""
        self._path, self._seeds = path, np.array(seeds)
        self._header: list[str] = []
        kept = self._rewrite(step) if path.exists() else 0
        if missing := max(updates * len(seeds) - kept, 0):
            warnings.warn(f"{path} has lost {missing:,} of its rows.", stacklevel=1)

    def write(self, steps: np.ndarray, columns: Columns) -> None:
        seed, step = np.broadcast_arrays(self._seeds[:, None], steps)
        named = {"seed": seed, "step": step, **columns}
        if self._header and (new := [name for name in named if name not in self._header]):
            self._rewrite(steps[0], new)
        absent = np.full(seed.shape, np.nan)  # a suite's upgrade may have dropped a figure
        with naming(self._path), self._path.open("a", newline="", encoding="utf-8") as file:
            if not self._header:
                self._header = list(named)
                self._write_header(file)
            # As text, NumPy gives a float32 its shortest exact form.
            cells = (
                named.get(name, absent).T.ravel().astype(str).tolist() for name in self._header
            )
            csv.writer(file, lineterminator="\n").writerows(zip(*cells, strict=True))

    def sync(self) -> None:
        sync(self._path)

    def _write_header(self, file: TextIO) -> None:
        # The csv module quotes a carriage return only if its lines end in one.
        quoting: Any = csv.QUOTE_ALL if "\r" in "".join(self._header) else csv.QUOTE_MINIMAL
        csv.writer(file, lineterminator="\n", quoting=quoting).writerow(self._header)

    def _rewrite(self, step: int, new_columns: Sequence[str] = ()) -> int:
        """Drops the rows after `step`, which will be written again, and counts the others."""
        with (
            replacing(self._path) as partial,
            self._path.open(newline="", encoding="utf-8-sig") as old,
            partial.open("w", newline="", encoding="utf-8") as new,
        ):
            lines = (line.replace("\0", "") for line in old)  # as a power cut leaves
            header, rows = _split_header(csv.reader(lines if step else []))
            if not header:
                return 0
            if header[:2] != ["seed", "step"]:
                raise ValueError(
                    f"{self._path} no longer begins with `seed,step`. Put it back as it was "
                    "written, or move it away."
                )
            self._header = [*header, *new_columns]
            self._write_header(new)
            writer, kept = csv.writer(new, lineterminator="\n"), 0
            for row in rows:
                # A kill can tear the last row anywhere.
                if len(row) == len(header) and row[1] and float(row[1]) <= step:
                    writer.writerow(row + ["nan"] * len(new_columns))
                    kept += 1
            return kept


def _split_header(rows: Iterator[list[str]]) -> tuple[list[str], Iterator[list[str]]]:
    """In format 1 a carriage return in a name may be unquoted, which splits the header in two."""
    header = next(rows, [])
    for row in rows:
        if len(row) == len(header) or "".join(row[:1]).isdecimal():
            return header, itertools.chain([row], rows)
        first, *rest = row or [""]
        header[-1:] = ["\r".join([*header[-1:], first]), *rest]
    return header, rows
