"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, extra) from None


def missing_extra(module: str | None, extra: str) -> ValueError:
    return ValueError(
        f"{module} is not installed. It comes with the extra {extra!r}: in a clone of "
        f'purejaxppo, run pip install ".[{extra}]".'
    )
