"""Simulators that run in Python. Only `task` imports JAX, so that worker processes start fast."""

import contextlib
from collections.abc import Iterator

from purejaxppo.config.extras import missing_extra

_EXTRAS = {"Box2D": "box2d", "pygame": "gymnasium", "imageio": "gymnasium"}  # by missing module


class SimulatorError(RuntimeError):
    """A simulator on the host raised an error, or its process died."""


def described(error: BaseException) -> str:
    return str(error) if isinstance(error, SimulatorError) else f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def explained(refusing: str = "The environment cannot be built") -> Iterator[None]:
    """An error in setting up is the user's to mend. A missing package is named with its extra."""
    try:
        yield
    except Exception as error:
        raise lacking(error) or ValueError(f"{refusing}: {described(error)}") from error


def lacking(error: Exception) -> ValueError | None:
    module = getattr(error.__cause__ or error, "name", None)
    return missing_extra(module, _EXTRAS[module]) if module in _EXTRAS else None
