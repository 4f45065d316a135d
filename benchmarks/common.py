"""What the benchmarks that start other processes share. Nothing here imports JAX."""

import json
import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
WORKLOADS = json.loads((HERE / "workloads.json").read_text(encoding="utf-8"))


def workload(name: str, updates: int | None = None) -> tuple[dict[str, Any], int]:
    """Its settings and its number of seeds."""
    settings = WORKLOADS["common"] | WORKLOADS["workloads"][name]
    if updates:
        settings["total_timesteps"] = updates * settings["num_envs"] * settings["num_steps"]
    return settings, settings.pop("seeds")


def in_fresh_process(function: Callable, *args: Any) -> Any:
    """So that its peak memory, its devices and its compilations are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def spread(ratios: Sequence[float]) -> str:
    return f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"


def header(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
