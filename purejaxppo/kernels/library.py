"""Finding the compiled kernels, and telling XLA about them."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from purejaxppo.kernels import build
from purejaxppo.types import Array

_KERNELS = ("forward", "gradient", "epochs")


class Library(NamedTuple):
    """The kernels for one instruction set."""

    name: str
    path: Path

    def kernel(self, name: str, results: Sequence[Any], **attributes: Any) -> Callable[..., Any]:
        """A function from arrays to `results`, which are shapes. `cpp/handlers.cc` has them."""
        _register(self.path)
        call = jax.ffi.ffi_call(_target(self.path, name), results, vmap_method="expand_dims")
        devices = min(max(jax.sharding.get_abstract_mesh().size, 1), jax.local_device_count())

        def run(*arrays: Array) -> Any:
            return call(*arrays, **attributes, devices=devices)

        return run


@functools.cache
def usable(folder: Path = build.LIBRARIES) -> list[Library]:
    """Those that load and run on this processor, the fastest last, or an `OSError`."""
    first = ctypes.CDLL(str(build.library_path(build.INSTRUCTION_SETS[0], folder)))
    found = []
    for instructions in build.INSTRUCTION_SETS:
        if instructions.lanes <= first.purejaxppo_widest_vector():
            with contextlib.suppress(OSError):  # a build may have failed for this one alone
                ctypes.CDLL(str(path := build.library_path(instructions, folder)))
                found.append(Library(instructions.name, path))
    return found


@functools.cache
def _register(path: Path) -> None:
    opened = ctypes.CDLL(str(path))
    for name in _KERNELS:
        handler = jax.ffi.pycapsule(getattr(opened, f"purejaxppo_{name}"))
        jax.ffi.register_ffi_target(_target(path, name), handler, platform="cpu")


def _target(path: Path, name: str) -> str:
    return f"purejaxppo_{name}_{path.stem}"
