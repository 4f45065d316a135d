"""Importing a suite without its chatter, or the plotting libraries that only its `render` uses."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    """Imports the real module when something is first asked of it."""

    def __init__(self, name: str, withdraw: Callable[[], None]) -> None:
        super().__init__(name)
        self.__withdraw = withdraw

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Python's import machinery is looking, not the suite
            raise AttributeError(name)
        self.__withdraw()
        return getattr(import_module(self.__name__), name)


@contextlib.contextmanager
def postponed(*names: str) -> Iterator[None]:
    """What is imported in this block gets stand-ins for these modules. All later code does not."""

    def withdraw() -> None:  # all at once, since a real module must not import a stand-in
        for name, stand_in in stand_ins.items():
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]

    stand_ins = {name: _StandIn(name, withdraw) for name in names if name not in sys.modules}
    for name, stand_in in stand_ins.items():
        package, _, own = name.rpartition(".")
        if package in stand_ins:
            setattr(stand_ins[package], own, stand_in)
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        withdraw()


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
