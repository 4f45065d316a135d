"""Gymnasium's environments, which run in Python. Only `task` imports JAX, so workers start fast."""

PREFIX = "gymnasium"  # of their names


class SimulatorError(RuntimeError):
    """A Gymnasium environment raised an error, or its process died."""


def described(error: BaseException) -> str:
    return str(error) if isinstance(error, SimulatorError) else f"{type(error).__name__}: {error}"
