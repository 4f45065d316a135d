"""Compile the kernels: `python -m purejaxppo.kernels.build`.

Installing runs this file before the package or JAX can be imported, so it imports neither.
"""

import hashlib
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).parent / "cpp"
LIBRARIES = Path(__file__).parent / "lib"
# No -ffast-math: NaN, infinity and the order of each sum must be kept.
FLAGS = ("-std=c++17", "-O3", "-fno-math-errno", "-ffp-contract=fast", "-pthread")
_SHARED = ("-shared", "-fPIC", "-fvisibility=hidden")
NOT_BUILT = "The native kernels were not built. They need GCC or Clang."


class InstructionSet(NamedTuple):
    name: str
    lanes: int  # floats in a vector
    flags: tuple[str, ...] = ()


# Each gets a library of its own, so that no function compiled for one is shared with another.
# The first runs on every processor of its kind, and tells which of the others do.
INSTRUCTION_SETS: Sequence[InstructionSet] = [InstructionSet("baseline", 4)]
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS = [
        InstructionSet("SSE2", 4),
        InstructionSet("AVX2", 8, ("-mavx2", "-mfma")),
        InstructionSet("AVX-512", 16, ("-mavx512f", "-mavx512dq", "-mfma")),
    ]


def library_path(instructions: InstructionSet, folder: Path = LIBRARIES) -> Path:
    """It holds a hash of the sources, so that an editable install never loads an older build."""
    files = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("*.cc")])
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return folder / f"{instructions.name}-{version[:12]}.so"


def command(instructions: InstructionSet, *more: str) -> list[str]:
    """The compiler's command line. `CXX` chooses the compiler."""
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise FileNotFoundError("jaxlib is not installed, and the kernels need its headers.")
    headers = Path(jaxlib.origin).parent / "include"
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    source = SOURCES / "handlers.cc"
    return [*compiler, *FLAGS, *instructions.flags, "-isystem", str(headers), *more, str(source)]


def build(folder: Path = LIBRARIES, flags: Sequence[str] = ()) -> list[Path]:
    """All libraries, in `folder`. It raises `OSError` or `CalledProcessError` where it cannot."""
    folder.mkdir(parents=True, exist_ok=True)
    wanted = [library_path(instructions, folder) for instructions in INSTRUCTION_SETS]

    def compile_one(instructions: InstructionSet, path: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # so that none is half written
            made = Path(scratch, path.name)
            subprocess.run(command(instructions, *_SHARED, *flags, "-o", str(made)), check=True)
            made.replace(path)

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_one, INSTRUCTION_SETS, wanted))
    for older in set(folder.glob("*.so")) - set(wanted):
        older.unlink()
    return wanted


if __name__ == "__main__":
    try:
        print("Built", *(path.name for path in build()), "in", LIBRARIES)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{NOT_BUILT} {error}")
