"""Timing a training function in JAX. It runs in our environment and in the peers'."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from benchmarks.common import peak_mib, timed_rounds

EVAL_EPISODES = 64


def for_seeds(train: Callable, keys: jax.Array) -> tuple[Callable, jax.Array]:
    """The function to compile and its argument. One seed takes no `vmap`."""
    return (train, keys[0]) if len(keys) == 1 else (jax.vmap(train), keys)


def measure(
    train: Callable, keys: jax.Array, rounds: int, least: float = 0, trace: str | None = None
) -> tuple[Any, dict[str, Any]]:
    """Plain `jax.jit`, with `vmap` for several seeds. The output always has an axis of seeds.

    With a folder in `trace`, one more run leaves a profile there.
    """
    function, argument = for_seeds(train, keys)
    began = time.perf_counter()
    compiled = jax.jit(function).lower(argument).compile()
    compile_seconds = time.perf_counter() - began

    out, seconds = timed_rounds(lambda: jax.block_until_ready(compiled(argument)), rounds, least)
    figures = machine() | {
        "compile_seconds": compile_seconds,
        "seconds": seconds,
        "peak_mib": peak_mib(),
    }
    if trace:
        with jax.profiler.trace(trace):
            jax.block_until_ready(compiled(argument))
        figures["kernels"] = _longest_kernels(Path(trace))
    return jax.tree.map(lambda x: x[None], out) if len(keys) == 1 else out, figures


def _longest_kernels(trace: Path) -> list[tuple[str, float]]:
    """Each with its share of the time in all kernels."""
    profile = jax.profiler.ProfileData.from_file(str(max(trace.glob("**/*.xplane.pb"))))
    times: Counter[str] = Counter()
    for plane in profile.planes:
        for event in (event for line in plane.lines for event in line.events):
            name = dict(event.stats).get("hlo_op")
            if name and not name.startswith(("while", "cond", "call")):  # those hold the others
                times[name] += event.duration_ns
    return [(name, time / times.total()) for name, time in times.most_common(12)]


def times_in_turn(programs: Sequence[Callable[[], Any]], repeats: int) -> list[Sequence[float]]:
    """They take turns, as the machine's speed drifts. The first turn compiles, and is left out."""

    def seconds(program: Callable[[], Any]) -> float:
        began = time.perf_counter()
        jax.block_until_ready(program())
        return time.perf_counter() - began

    turns = [[seconds(program) for program in programs] for _ in range(1 + repeats)]
    return list(zip(*turns[1:], strict=True))


def best_times(programs: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    return [min(times) for times in times_in_turn(programs, repeats)]


def machine() -> dict[str, str]:
    return {"jax": jax.__version__, "device": jax.devices()[0].device_kind}
