"""All that a traced program can depend on, for the one case in which that can be listed.

That case is our own command, in one process on a CPU, with an environment of gymnax's and no code
but ours and that of installed packages. Elsewhere, code may be changed in memory or read any file.
"""

import os
import platform
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import jax
import psutil

from purejaxppo.config.config import Config
from purejaxppo.config.files import as_data
from purejaxppo.train.learner import Learner

Stamps: TypeAlias = dict[str, list[int] | None]  # by path, and None where there is no such file

SETTLED_SECONDS = 2  # the coarsest clock of any file system
_PACKAGE = Path(__file__).parents[1]
_READS_A_DOWNLOAD = "gymnax/MNISTBandit-bsuite"
_RECORDS = (".dist-info", ".egg-info", ".pth")
_SHELLS_OWN = ("_", "OLDPWD", "PWD", "SHLVL")  # which change from one prompt to the next


def is_plain_command() -> bool:
    """Whether only our own code has led here, and no script, debugger or notebook."""
    callers = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
    return (
        all(_PACKAGE in Path(x).parents or _is_script(x) for x in callers - {"<frozen runpy>"})
        and jax.process_count() == 1
        and jax.default_backend() == "cpu"
    )


def is_self_contained(learner: Learner) -> bool:
    """Whether its environment is only code. Other suites read models, layouts and textures."""
    return learner.origin.name.startswith("gymnax/") and learner.origin.name != _READS_A_DOWNLOAD


def subject(cfg: Config, runs: int) -> list[Any]:
    """What the user asked for. The seeds are arguments of the programs."""
    return [as_data(cfg), runs, sys.executable, str(_PACKAGE)]


def circumstances() -> list[Any]:
    """All else but files. XLA compiles for this processor, which only a restart can change."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return [
        [platform.node(), psutil.boot_time(), os.cpu_count(), cores],
        [(x.id, x.device_kind, x.client.platform_version) for x in jax.devices()],
        [sys.version, tuple(sys.flags), sys.warnoptions, sys.path],
        sorted((name, x) for name, x in os.environ.items() if name not in _SHELLS_OWN),
        sorted(jax.config.values.items()),
    ]


def files() -> set[str]:
    """Each module so far, all of our package with its kernels, and each package's record.

    A record is written anew with its package, so it also stands for libraries that are no modules.
    """
    # A plain look-up would wake the modules that load on first use.
    modules = (x for x in list(sys.modules.values()) if issubclass(type(x), ModuleType))
    each = (object.__getattribute__(x, "__dict__") for x in modules)
    loaded = (x.get(name) for x in each for name in ("__file__", "__cached__"))
    ours = (x for x in _PACKAGE.rglob("*.*") if "__pycache__" not in x.parts)
    listed = (x for entry in sys.path for x in Path(entry).glob("*.*"))
    records = (x for x in listed if x.name.endswith(_RECORDS))
    return {x for x in loaded if isinstance(x, str)} | set(map(str, [*ours, *records]))


def stamps(paths: Iterable[str]) -> Stamps:
    """An edit moves a file's change time, which no program can set back."""

    def stamp(path: str) -> list[int] | None:
        try:
            found = os.stat(path)
        except OSError:
            return None
        return [found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino]

    return {path: stamp(path) for path in paths}


def are_installed(paths: Iterable[str]) -> bool:
    """Whether none is a user's own, as a checkout of gymnax is. Bytecode may be kept anywhere."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    roots = tuple(os.path.join(x, "") for x in (*folders, str(_PACKAGE)))
    return all(
        x.startswith(roots) or x.endswith((".pyc", *_RECORDS)) or _is_script(x) for x in paths
    )


def are_settled(found: Stamps) -> bool:
    """Whether all are older than this process, which may otherwise have read an earlier form."""
    began = (psutil.Process().create_time() - SETTLED_SECONDS) * 1e9
    return all(x[0] < began for path, x in found.items() if x and not path.endswith(".pyc"))


def _is_script(path: str) -> bool:
    return Path(path).resolve() == Path(sysconfig.get_path("scripts"), "purejaxppo").resolve()
