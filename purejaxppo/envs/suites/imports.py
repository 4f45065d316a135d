"""Importing a suite without its chatter, or the plotting libraries that only its `render` uses."""

import contextlib
import io
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    """Imports the real module when something is first asked of it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Python's import machinery is looking, not the suite
            raise AttributeError(name)
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextlib.contextmanager
def postponed(*names: str) -> Iterator[None]:
    """What is imported in this block gets stand-ins for these modules. All later code does not."""
    stand_ins = {name: _StandIn(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for stand_in in stand_ins.values():
            stand_in.withdraw()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For imports that print which of their optional parts they found."""
    # JaxMARL sets both streams back to the process's first, which would also mute a notebook.
    before = {name: vars(sys)[name] for name in ("stdout", "__stdout__", "stderr")}
    vars(sys).update(stdout=io.StringIO(), __stdout__=io.StringIO())
    try:
        yield
    finally:
        vars(sys).update(before)
