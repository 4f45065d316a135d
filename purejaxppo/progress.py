"""A progress bar in a terminal or a notebook, and plain lines in a pipe."""

import contextlib
import sys
import time
from collections.abc import Iterator

from tqdm import tqdm

_LINE_EVERY = 10.0  # seconds


class Progress:
    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self._bar: tqdm | None = None

    def say(self, text: str) -> None:
        if self.shown:
            tqdm.write(text)
            sys.stdout.flush()

    def start(self, done: int, total: int) -> None:
        """In environment steps. `close` must follow."""
        self._first, self.done, self._total = done, done, total
        self._began, self._said = time.monotonic(), -_LINE_EVERY
        self._note, self._pending = "", False
        if self.shown and (sys.stdout.isatty() or "ipykernel" in sys.modules):
            form = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(
                total=total, initial=done, bar_format=form, file=sys.stdout, dynamic_ncols=True
            )

    def update(self, done: int, note: str) -> None:
        gained, self.done, self._note, self._pending = done - self.done, done, note, True
        self._seconds = time.monotonic() - self._began
        if self._bar is not None:
            self._bar.set_description_str(self._line(), refresh=False)
            self._bar.update(gained)
        elif self._seconds >= self._said + _LINE_EVERY:
            self._say_line()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For compiling, which says nothing about the speed or the time left."""
        began = time.monotonic()
        yield
        self._began += time.monotonic() - began

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self._pending:
            self._say_line()

    def _say_line(self) -> None:
        self._said, self._pending = self._seconds, False
        self.say(f"{self.done / self._total:4.0%}  {self._line()}")

    def _line(self) -> str:
        speed = max(self.done - self._first, 1) / self._seconds
        left = tqdm.format_interval((self._total - self.done) / speed)
        done, rate = (tqdm.format_sizeof(x) for x in (self.done, speed))
        return f"{done} steps, {self._note}, {rate} steps/s, {left} left"


def count_of(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
