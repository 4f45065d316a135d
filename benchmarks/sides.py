"""Running the sides of a comparison in fresh processes, and checking that two did equal work."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from benchmarks.common import HERE, PAUSED

Figures = dict[str, Any]
TITLES = {"rejax": "rejax", "sb3": "Stable-Baselines3", "brax": "brax's PPO"}
# Compile times are cold, and no side takes more of a GPU's memory than it needs.
_FLAGS = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def run_side(side: str, job: Figures, peer_python: str) -> Figures:
    """`job` has `settings`, `seeds` and `repeats`."""
    return run_sides([(side, job)], peer_python)[0]


def run_sides(jobs: Sequence[tuple[str, Figures]], peer_python: str) -> list[Figures]:
    """They compile at the same time, and then each is timed while the others wait.

    A side in JAX calls `pause` before what it times, and again after.
    """
    with contextlib.ExitStack() as stack:
        sides = [_Side(*job, peer_python, stack) for job in jobs]
        for side in sides:
            side.wait()
        for side in sides:
            side.go_on()
            side.wait()
        for side in sides:
            side.go_on()
        return [side.figures() for side in sides]


class _Side:
    def __init__(
        self, name: str, job: Figures, peer_python: str, stack: contextlib.ExitStack
    ) -> None:
        python = os.path.abspath(peer_python) if name in ("rejax", "sb3") else sys.executable
        self._name, self._last = name, ""
        self._errors = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-m", f"benchmarks.side_{name}", json.dumps(job)],
            cwd=HERE.parent,
            env=os.environ | _FLAGS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def wait(self) -> None:
        """Until it pauses or ends."""
        for line in self._process.stdout:
            self._last = line.strip()
            if self._last == PAUSED:
                return
        if self._process.wait():
            self._errors.seek(0)
            raise SystemExit(f"{self._name} failed:\n{self._errors.read()}")

    def go_on(self) -> None:
        if self._last == PAUSED:
            print(file=self._process.stdin, flush=True)

    def figures(self) -> Figures:
        self.wait()
        figures = json.loads(self._last)
        return figures | {"speed": figures["env_steps"] / figures["seconds"]}


def check_equal_work(ours: Figures, theirs: Figures) -> None:
    """The same gradient steps for each environment step. A peer in JAX must match in all."""

    def work(side: Figures) -> Figures:
        exact = ("env_steps", "jax", "device") if "jax" in theirs else ()
        rate = Fraction(side["gradient_steps"], side["env_steps"])
        return {"gradient steps a step": rate} | {name: side[name] for name in exact}

    if work(ours) != work(theirs):
        raise SystemExit(f"Not comparable: {work(ours)} here, and {work(theirs)} there.")
