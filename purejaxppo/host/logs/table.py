"""`metrics.csv`: a row for each update of each seed."""

import csv
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from purejaxppo.host.files import replacing, sync
from purejaxppo.host.logs.rows import Columns


class Table:
    def __init__(self, path: Path, seeds: Sequence[int], updates: int, step: int) -> None:
        """Opens the table of a run that has made `updates`, which is `step` steps."""
        self._path, self._seeds = path, np.array(seeds)
        self._header: list[str] = []
        kept = self._rewind(step) if path.exists() else 0
        if missing := max(updates * len(seeds) - kept, 0):
            warnings.warn(f"{path} has lost {missing:,} of its rows.", stacklevel=1)

    def write(self, steps: np.ndarray, columns: Columns) -> None:
        seed, step = np.broadcast_arrays(self._seeds[:, None], steps)
        named = {"seed": seed, "step": step, **columns}
        absent = np.full(seed.shape, np.nan)  # a suite's upgrade may have dropped a figure
        with self._path.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not self._header:
                self._header = list(named)
                writer.writerow(self._header)
            # As text, NumPy gives a float32 its shortest exact form.
            cells = (
                named.get(name, absent).T.ravel().astype(str).tolist() for name in self._header
            )
            writer.writerows(zip(*cells, strict=True))

    def sync(self) -> None:
        sync(self._path)

    def _rewind(self, step: int) -> int:
        """Drops the rows after `step`, which will be written again, and counts the others."""
        with (
            replacing(self._path) as partial,
            self._path.open(newline="", encoding="utf-8-sig") as old,
            partial.open("w", newline="", encoding="utf-8") as new,
        ):
            rows, writer = csv.reader(old), csv.writer(new, lineterminator="\n")
            self._header = next(rows, []) if step else []
            if not self._header:
                return 0
            if self._header[:2] != ["seed", "step"]:
                raise ValueError(
                    f"{self._path} no longer begins with `seed,step`. Put it back as it was "
                    "written, or move it away."
                )
            writer.writerow(self._header)
            kept = 0
            for row in rows:
                # A kill can tear the last row anywhere.
                if len(row) == len(self._header) and row[1] and float(row[1]) <= step:
                    writer.writerow(row)
                    kept += 1
            return kept
