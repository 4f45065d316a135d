"""The Pendulum workload on RLtools, which is compiled from the headers in its Python package."""

import hashlib
import importlib.metadata
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.common import HERE, compile_cpp, serve, timed_rounds
from benchmarks.record import processor

SOURCE = HERE / "rltools_pendulum.cc"
BUILDS = HERE.parent / "runs" / "rltools"
MACROS = (
    *("total_timesteps", "num_envs", "num_steps", "num_minibatches", "update_epochs"),
    *("lr", "gamma", "gae_lambda", "clip_eps", "ent_coef", "init_std"),
)


def installed(package: str, pattern: str) -> Path:
    """The file of a package that matches."""
    file = next(x for x in importlib.metadata.files(package) or () if x.match(pattern))
    return Path(file.locate()).resolve()


def blas_flags(blas: str) -> list[str]:
    if blas == "MKL":
        library = installed("mkl", "libmkl_rt.so*")
        headers = installed("mkl-include", "include/mkl.h").parent
        own = ["-DRL_TOOLS_BACKEND_ENABLE_MKL", f"-I{headers}"]
    else:
        library = installed("scipy-openblas32", "libscipy_openblas*")
        own = ["-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS", "-Dcblas_sgemm=scipy_cblas_sgemm"]
    return [*own, str(library), f"-Wl,-rpath,{library.parent}"]


def macros(settings: dict[str, Any]) -> list[str]:
    width, *others = {*settings["hidden"], *settings["critic_hidden"]}
    if others or (settings["env"], settings["activation"]) != ("Pendulum-v1", "relu"):
        raise ValueError("The driver trains on Pendulum, with ReLU layers of one width.")
    values = {name: settings[name] for name in MACROS}
    values |= {"width": width, "depth": len(settings["hidden"])}
    return [f"-DOUR_{name.upper()}={value}" for name, value in values.items()]


def check_blas(program: Path) -> None:
    """Without the right headers RLtools takes plain loops in silence, and is many times slower."""
    if b"cblas_sgemm" not in program.read_bytes():
        raise RuntimeError(f"{program} does not call cblas_sgemm.")


def built(settings: dict[str, Any], blas: str) -> Path:
    """It is kept for as long as nothing that went into it changes."""
    headers = installed("rltools", "include/rl_tools/rl_tools.h").parents[1]
    flags = ["-ffast-math", "-DNDEBUG", "-DRL_TOOLS_DISABLE_UNALIGNED_MEMORY_ALLOCATIONS"]
    flags += ["-isystem", str(headers), *macros(settings), *blas_flags(blas)]
    version = importlib.metadata.version("rltools")
    inputs = SOURCE.read_bytes(), flags, version, processor(), os.environ.get("CXX")
    program = BUILDS / f"{blas}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    if not program.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        unfinished = program.with_suffix(f".{os.getpid()}")
        compile_cpp(SOURCE, unfinished, *flags)
        unfinished.replace(program)
    check_blas(program)
    return program


def run(settings: dict[str, Any], seeds: int, rounds: int, blas: str, threads: int) -> dict:
    """The program times itself, so starting it does not count."""
    program, found = built(settings, blas), []
    env = os.environ | dict.fromkeys(("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    timed_rounds(
        lambda: found.append(json.loads(subprocess.check_output(program, env=env))), rounds
    )
    return found[-1] | {"seconds": [x["seconds"] for x in found]}


if __name__ == "__main__":
    serve(run)
