"""What both sides of the speed benchmark share. It runs in either side's environment."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import jax

EVAL_EPISODES = 64


def measure(train: Callable, keys: jax.Array, repeats: int) -> tuple[Any, dict[str, Any]]:
    """Plain `jax.jit`, with `vmap` for several seeds. The output always has an axis of seeds."""
    single = len(keys) == 1
    function, argument = (train, keys[0]) if single else (jax.vmap(train), keys)
    began = time.perf_counter()
    compiled = jax.jit(function).lower(argument).compile()
    compile_seconds = time.perf_counter() - began

    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        out = jax.block_until_ready(compiled(argument))
        seconds.append(time.perf_counter() - began)

    figures = {
        "jax": jax.__version__,
        "device": jax.devices()[0].device_kind,
        "compile_seconds": compile_seconds,
        "seconds": min(seconds),
        "peak_mib": peak_mib(),
    }
    return jax.tree.map(lambda x: x[None], out) if single else out, figures


def peak_mib() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 2**20


def serve(run: Callable[[dict[str, Any], int, int], dict[str, Any]]) -> None:
    """Read the job from the command line, and print its figures as the last line."""
    job = json.loads(sys.argv[1])
    print(json.dumps(run(job["settings"], job["seeds"], job["repeats"])))
