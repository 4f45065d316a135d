"""Metrics as at most `POINTS` means, each over a stretch of updates."""

from collections.abc import Mapping
from urllib.parse import quote, unquote

import numpy as np

POINTS = 100  # of a curve, at most
PER_EPISODE = (
    "episode_return",
    "episode_length",
    "terminated_fraction",
    "truncated_fraction",
    "episode_info/",
)


class Thinned:
    """A figure for each episode is averaged over the episodes, and any other over the updates."""

    def __init__(self, updates: int, sums: Mapping[str, np.ndarray] | None = None) -> None:
        """`sums` are those that another had come to."""
        self._updates, self._points = updates, min(POINTS, updates)
        # Of values and of weights, as [runs, 2, points].
        self._sums = {unquote(name): np.array(x) for name, x in (sums or {}).items()}
        self.ends = -(-np.arange(1, self._points + 1) * updates // self._points)  # in updates

    @property
    def sums(self) -> dict[str, np.ndarray]:
        """For a checkpoint, by names that are no paths."""
        return {quote(name, safe=""): x for name, x in self._sums.items()}

    def add(self, done: int, columns: Mapping[str, np.ndarray]) -> None:
        """The updates that follow `done` others, as [runs, updates]. NaN stands for no value."""
        runs, count = columns["episode_count"].shape
        points = np.arange(done, done + count) * self._points // self._updates
        for name, values in columns.items():
            known = np.isfinite(values)
            weights = known * (columns["episode_count"] if name.startswith(PER_EPISODE) else 1)
            sums = self._sums.setdefault(name, np.zeros((runs, 2, self._points))).transpose(1, 2, 0)
            np.add.at(sums[0], points, (np.where(known, values, 0.0) * weights).T)
            np.add.at(sums[1], points, weights.T)

    def means(self) -> dict[str, np.ndarray]:
        """Each [runs, points], and NaN where a stretch has no value."""
        return {
            name: (x[:, 0] / np.where(x[:, 1], x[:, 1], np.nan)).astype(np.float32)
            for name, x in sorted(self._sums.items())
        }
