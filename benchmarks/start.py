"""Where the time of a second `purejaxppo train` goes: `make bench-start`.

With `ARGS="--against CHECKOUT"`, another checkout runs side by side, in alternating rounds.
"""

import argparse
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import HERE, header, printed_speed, row, spread
from purejaxppo import load_config

ENV = "CartPole-v1"
_IMPORTS = f"import purejaxppo as x; x.run, x.make_env({ENV!r}); print(x.__file__)"


class Side:
    """A checkout, with caches of its own in `folder`. Nothing is written into the checkout."""

    def __init__(self, checkout: Path, folder: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._variables = os.environ | {
            "PYTHONPATH": str(checkout),
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
            "XDG_CACHE_HOME": str(self._folder / "cache"),
            "JAX_DEBUG_LOG_MODULES": "jax._src.compiler",
        }
        # This also makes the bytecode, as installing does.
        if not Path(self._python("-c", _IMPORTS).stdout.strip()).is_relative_to(checkout):
            sys.exit(f"{checkout} is no checkout of purejaxppo.")

    def train(self) -> tuple[float, ...]:
        """Seconds in all, of CPU, importing, training and on the rest; and programs compiled."""
        command = ["-X", "importtime", "-m", "purejaxppo", "train", ENV]
        began, used = time.perf_counter(), _cpu_seconds()
        done = self._python(*command, "--out", tempfile.mkdtemp(dir=self._folder))
        whole, cfg = time.perf_counter() - began, load_config(ENV)
        importing = sum(map(int, re.findall(r"^import time: +(\d+)", done.stderr, re.M))) / 1e6
        training = cfg.num_updates * cfg.steps_per_update / printed_speed(done.stdout)
        compiled = done.stderr.count("PERSISTENT COMPILATION CACHE MISS")
        return (
            whole,
            _cpu_seconds() - used,
            importing,
            training,
            whole - importing - training,
            compiled,
        )

    def _python(self, *args: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, *args],
            cwd=self._folder,
            env=self._variables,
            capture_output=True,
            text=True,
            check=True,
        )


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", type=Path, help="another checkout, with its kernels built")
    args = parser.parse_args()

    checkouts = {"": HERE.parent} | ({", the other": args.against} if args.against else {})
    with tempfile.TemporaryDirectory() as folder:
        sides = {name: Side(x.resolve(), Path(folder)) for name, x in checkouts.items()}
        found = {name: [side.train()] for name, side in sides.items()}
        for number in range(args.rounds):
            for name in sorted(sides, reverse=number % 2 == 1):
                found[name].append(sides[name].train())

    header("run", "whole process, s", "CPU", "imports", "training", "the rest", "compilations")
    for name, (first, *later) in found.items():
        medians = tuple(map(statistics.median, zip(*later, strict=True)))
        for run, (*seconds, compiled) in {"first": first, "later": medians}.items():
            row(run + name, *(f"{x:.1f}" for x in seconds), f"{compiled:g}")
    if args.against:
        ratios = [ours[0] / theirs[0] for ours, theirs in zip(*found.values(), strict=True)]
        print(f"\nA later run takes {spread(ratios[1:])} of the other checkout's time.")


if __name__ == "__main__":
    main()
