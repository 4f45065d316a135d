"""How many updates to make before the host next looks. It never changes a result."""

_SECONDS = 0.5  # long enough to hide the host's work, and short enough for Ctrl-C


class ChunkSizer:
    def __init__(self, total: int, longest: int, *periods: int | None) -> None:
        """A chunk ends at each multiple of the `periods`."""
        self._periods, self._wanted, self._longest = [total, *filter(None, periods)], 1, longest

    def count(self, done: int) -> int:
        return min(self._wanted, *(period - done % period for period in self._periods))

    def took(self, count: int, seconds: float) -> None:
        self._wanted = max(1, min(int(count * _SECONDS / max(seconds, 1e-6)), self._longest))


def is_due(done: int, period: int | None) -> bool:
    return period is not None and done % period == 0
