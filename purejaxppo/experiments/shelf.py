"""`Shelf`: bookmarks of a run's programs, so that the same command need not trace them again.

JAX's own cache finds a program only by its lowered text, and making that is most of a short run.
Here it is found by what it was made from, which `provenance.py` lists.
"""

import contextlib
import hashlib
import os
import pickle
import tempfile
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import jax

from purejaxppo.config.config import Config
from purejaxppo.experiments import bookmarks, provenance
from purejaxppo.experiments.cache import own_folder
from purejaxppo.kernels import library
from purejaxppo.train.learner import Learner

LARGEST = 64 * 2**20  # bytes. Past that, what was used longest ago is dropped


class Shelf:
    """One file for a config: what its programs were made from, and their bookmarks by name."""

    def __init__(self, path: Path) -> None:
        self._path, self._circumstances = path, _digest(provenance.circumstances())
        self._kernels = ""
        self._files: set[str] = set()
        self._bookmarks: dict[str, bookmarks.Bookmark] = {}
        self._code: dict[str, Future] = {}
        self._programs: dict[str, jax.stages.Compiled] = {}
        with contextlib.suppress(Exception):  # a file that is missing or damaged only costs time
            self._read()

    @classmethod
    def of(cls, cfg: Config, runs: int) -> Self | None:
        """For a run with no own parts. XLA loads the kept programs while the learner is built."""
        folder = own_folder()
        if not (folder and bookmarks.are_supported() and provenance.is_plain_command()):
            return None
        return cls(folder / "programs" / _digest(provenance.subject(cfg, runs)))

    def serving(self, learner: Learner) -> Self | None:
        """Only now is it known which modules and kernels this process has."""
        if not provenance.is_self_contained(learner):
            return None
        if str(learner.kernels) != self._kernels or not provenance.files() <= self._files:
            self._kernels, self._bookmarks = str(learner.kernels), {}
        return self

    def compiled(self, program: Any, *args: Any) -> jax.stages.Compiled:
        """`program.lower(*args).compile()`. Its name and the learner must settle what that is."""
        if (name := program.__name__) not in self._programs:
            self._programs[name] = self._kept(name) or self._made(name, program.lower(*args))
        return self._programs[name]

    def _kept(self, name: str) -> jax.stages.Compiled | None:
        with contextlib.suppress(Exception):  # JAX's cache may have dropped or damaged the code
            return self._bookmarks[name].opened(self._code[name].result())
        return None

    def _made(self, name: str, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        program, bookmark = bookmarks.compiled(lowered)
        if bookmark:
            self._bookmarks[name] = bookmark
            with contextlib.suppress(OSError):  # such as a full disk
                self._write()
        return program

    def _read(self) -> None:
        kept = pickle.loads(zlib.decompress(self._path.read_bytes()))  # zlib checks the bytes
        circumstances, stamps, kernels, found = kept
        if circumstances != self._circumstances or stamps != provenance.stamps(stamps):
            return
        self._kernels, self._files, self._bookmarks = kernels, set(stamps), found
        with contextlib.suppress(OSError):  # without kernels, no program calls one
            library.usable()[-1].register()
        loader = ThreadPoolExecutor(1)
        self._code = {name: loader.submit(x.code) for name, x in found.items()}
        loader.shutdown(wait=False)
        self._path.touch()

    def _write(self) -> None:
        stamps = provenance.stamps(self._files | provenance.files())  # tracing imports modules too
        if not (provenance.are_installed(stamps) and provenance.are_settled(stamps)):
            return
        kept = self._circumstances, stamps, self._kernels, self._bookmarks
        folder = self._path.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (made := Path(scratch, "new")).write_bytes(zlib.compress(pickle.dumps(kept), 1))
            made.replace(self._path)
        make_room(folder, LARGEST)


def make_room(folder: Path, largest: int) -> None:
    """Keeps the files that were used last, up to so many bytes."""
    for entry in sorted(os.scandir(folder), key=lambda x: -x.stat().st_mtime_ns):
        if (largest := largest - entry.stat().st_size) < 0:
            os.unlink(entry)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
