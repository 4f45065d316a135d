"""What the benchmarks that start other processes share. Nothing here imports JAX."""

import json
import multiprocessing
import os
import re
import resource
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
WORKLOADS = json.loads((HERE / "workloads.json").read_text(encoding="utf-8"))
PAUSED = "paused"


def workload(name: str, updates: int | None = None) -> tuple[dict[str, Any], int]:
    """Its settings and its number of seeds."""
    settings = shortened(WORKLOADS["common"] | WORKLOADS["workloads"][name], updates)
    return settings, settings.pop("seeds")


def shortened(settings: dict[str, Any], updates: int | None) -> dict[str, Any]:
    """A copy that trains for so many updates, or for as long as before."""
    steps = (updates or 0) * settings["num_envs"] * settings["num_steps"]
    return settings | {"total_timesteps": steps or settings["total_timesteps"]}


def in_fresh_process(function: Callable, *args: Any) -> Any:
    """So that its peak memory, its devices and its compilations are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak_mib() -> float:
    if sys.platform == "linux":  # where `getrusage` would count the peak of the parent too
        status = Path("/proc/self/status").read_text(encoding="utf-8")
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 2**20


def serve(run: Callable[..., dict[str, Any]]) -> None:
    """Read the job from the command line, and print its figures as the last line."""
    print(json.dumps(run(**json.loads(sys.argv[1]))))


def pause() -> None:
    """Say so, and wait for the word of `sides.run_sides` to go on."""
    print(PAUSED, flush=True)
    sys.stdin.readline()


def timed_rounds(run: Callable[[], Any], rounds: int, least: float = 0) -> tuple[Any, list[float]]:
    """The last result of `run`, and its mean seconds in each round.

    A round repeats it until `least` seconds have passed. Other sides take their turns in between.
    """
    seconds = []
    for _ in range(rounds):
        pause()
        began, runs = time.perf_counter(), 0
        while not runs or time.perf_counter() - began < least:
            result = None  # or two results would count towards the peak memory
            result, runs = run(), runs + 1
        seconds.append((time.perf_counter() - began) / runs)
    pause()
    return result, seconds


def compile_cpp(source: Path, out: Path, *flags: str) -> None:
    """For this very processor. `CXX` chooses the compiler."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    options = ["-std=c++17", "-O3", "-march=native"]
    subprocess.run([*compiler, *options, source, "-o", out, *flags], check=True)


def printed_speed(output: str) -> float:
    """The steps a second in a command's last line of progress."""
    number, prefix = re.findall(r"([\d.]+)([kMG]?) steps/s", output)[-1]
    return float(number) * {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}[prefix]


def spread(ratios: Sequence[float]) -> str:
    form = ".2f" if max(ratios) < 10 else ".0f"
    return f"**{statistics.median(ratios):{form}}** ({min(ratios):{form}} to {max(ratios):{form}})"


def table(titles: Sequence[str], *rows: Sequence[object]) -> str:
    return "".join(map(_line, [titles, ["---"] * len(titles), *rows]))


def filled(page: str, name: str, block: str) -> str:
    """The page, with `block` between `<!-- name -->` and the next `<!-- end -->`."""
    before, mark, rest = page.partition(f"<!-- {name} -->\n")
    if "<!-- end -->" not in rest:
        raise SystemExit(f"The page has no place for the table {name!r}.")
    return before + mark + block + rest[rest.index("<!-- end -->") :]


def header(*titles: str) -> None:
    print(table(titles), end="", flush=True)


def row(*cells: object) -> None:
    print(_line(cells), end="", flush=True)


def _line(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |\n"
