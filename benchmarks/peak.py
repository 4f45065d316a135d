"""The hardware's limit: how many float32 operations a second its cores can do."""

import ctypes
import functools
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import HERE, compile_cpp

_TURNS = 10_000_000  # about 20 ms
_BURSTS = 10


@functools.cache
def multiply_add() -> Callable[..., float]:
    """The function of `peak.cc`, compiled for this processor."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        compile_cpp(HERE / "peak.cc", library, "-ffp-contract=fast", "-shared", "-fPIC")
        function = ctypes.CDLL(str(library)).multiply_add
    function.restype = ctypes.c_double
    function.argtypes = [ctypes.c_long, *[ctypes.c_float] * 2, ctypes.POINTER(ctypes.c_float)]
    return function


def peak_flops(threads: int) -> float:
    """The best of several bursts. The threads run at once, as two of them may share a core."""
    function = multiply_add()

    def one(_: int) -> float:
        return function(_TURNS, 0.5, 1.0, ctypes.c_float())

    def burst() -> float:
        began = time.perf_counter()
        return sum(pool.map(one, range(threads))) / (time.perf_counter() - began)

    with ThreadPoolExecutor(threads) as pool:
        return max(burst() for _ in range(_BURSTS))
