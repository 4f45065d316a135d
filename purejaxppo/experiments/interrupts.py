"""Ctrl-C and SIGTERM, put off until the run has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred(always: bool = False) -> Iterator[list[int]]:
    """Lists the signal that came, and raises it again after the block.

    A second one acts at once, unless they are `always` put off.
    """
    came: list[int] = []
    on_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    before = {k: v for k, v in handlers.items() if on_main and v is not signal.SIG_IGN}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def note(number: int, _: object) -> None:
        came.append(number)
        if not always:
            restore()

    for number in before:
        signal.signal(number, note)
    try:
        yield came
    finally:
        restore()
    if came:
        signal.raise_signal(came[0])
