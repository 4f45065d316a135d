"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{error.name} is not installed. It comes with the extra {extra!r}: in a clone of "
            f'purejaxppo, run pip install ".[{extra}]".'
        ) from None
