"""Importing a library without others that it loads at once but seldom uses."""

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    """Imports the real module when something is first asked of it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Python's import machinery is looking
            raise AttributeError(name)
        _withdraw()
        return getattr(import_module(self.__name__), name)


@contextlib.contextmanager
def postponed(*names: str) -> Iterator[None]:
    """What is imported in this block gets stand-ins for these modules. All later code does not."""
    stand_ins = {name: _StandIn(name) for name in names if name not in sys.modules}
    for name, stand_in in stand_ins.items():
        package, _, own = name.rpartition(".")
        if package in stand_ins:
            setattr(stand_ins[package], own, stand_in)
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        _withdraw()


def _withdraw() -> None:
    for name in [name for name, module in sys.modules.copy().items() if type(module) is _StandIn]:
        del sys.modules[name]
