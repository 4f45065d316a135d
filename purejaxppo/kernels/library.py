"""Finding the compiled kernels, and telling XLA about them."""

import contextlib
import ctypes
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax

from purejaxppo.kernels import build
from purejaxppo.types import PyTree

_KERNELS = ("pack", "forward", "gradient", "epochs")


class Library(NamedTuple):
    """The kernels for one instruction set."""

    name: str
    path: Path

    def register(self) -> None:
        """Tells XLA of them, which a program that was not traced in this process needs."""
        _register(self.path)

    def call(self, kernel: str, arguments: PyTree, results: PyTree, **attributes: Any) -> PyTree:
        """A tree like `results`, which has shapes. C++ finds each array by its path in its tree."""
        self.register()
        given, (shapes, tree) = jax.tree.leaves(arguments), jax.tree.flatten(results)
        call = jax.ffi.ffi_call(_target(self.path, kernel), shapes, vmap_method="expand_dims")
        attributes |= {
            "arguments": _places(arguments),
            "results": _places(results),
            "first_result_rank": len(shapes[0].shape),  # any further axes are those of runs
            "devices": min(max(jax.sharding.get_abstract_mesh().size, 1), jax.local_device_count()),
        }
        return jax.tree.unflatten(tree, call(*given, **attributes))

    def packed_size(self, network: str) -> int:
        """The floats that hold the parameters of a network, as `layers.py` describes it."""
        function = ctypes.CDLL(str(self.path)).purejaxppo_packed_size
        function.restype = ctypes.c_int64
        return function(network.encode())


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


def _places(tree: PyTree) -> dict[str, int]:
    paths = (path for path, _ in jax.tree.leaves_with_path(tree))
    return {jax.tree_util.keystr(x, simple=True, separator="/"): i for i, x in enumerate(paths)}


def _target(path: Path, name: str) -> str:
    return f"purejaxppo_{name}_{path.stem}"
