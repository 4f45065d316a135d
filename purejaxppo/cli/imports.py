"""Importing JAX and its libraries without the garbage collector's searches through them."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """What this block makes stays until the process ends, so no collection looks at it.

    It is for our own imports. A user's object here might never be finalised.
    """
    if "jax" in sys.modules or not gc.isenabled():  # the process is another program's
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
