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
TITLES = {
    "rejax": "rejax",
    "sb3": "Stable-Baselines3",
    "brax": "brax's PPO",
    "sbx": "SBX",
    "memorax": "Memorax",
}
_IN_PEER_PYTHON = ("rejax", "sb3", "sbx", "memorax", "rltools")
# Compile times are cold, and no side takes more of a GPU's memory than it needs.
_FLAGS = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_CACHED = {
    "JAX_ENABLE_COMPILATION_CACHE": "true",
    # Apart from that of the tests, whose size limit JAX cannot keep among entries made without one.
    "JAX_COMPILATION_CACHE_DIR": str(HERE.parent / ".benchmark_cache"),
}
# The benchmark is this checkout's, and is found before the path leads to the other's package.
_IN_CHECKOUT = """
import runpy, sys, benchmarks
sys.path.insert(0, {checkout!r})
sys.dont_write_bytecode = True
runpy.run_module({module!r}, run_name="__main__")
"""


def run_side(side: str, job: Figures, peer_python: str) -> Figures:
    return run_sides([(side, job)], peer_python)[0]


def run_sides(
    jobs: Sequence[tuple[str, Figures]], peer_python: str = "", together: bool = True
) -> list[Figures]:
    """Each compiles once. In each round, each is then timed while the others wait.

    A job has `settings`, `seeds` and `rounds`, and may name its `cores` and another `checkout` of
    purejaxppo. One whose compile time and memory are not wanted may ask to be `cached`.

    A side calls `pause` before each round, and after the last. Sides compile at the same time if
    `together`, which is quicker but spoils their compile times.
    """
    with contextlib.ExitStack() as stack:
        sides = []
        for job in jobs:
            sides.append(_Side(*job, peer_python, stack))
            if not together:
                sides[-1].wait()
        for side in sides if together else ():
            side.wait()
        for _ in range(jobs[0][1]["rounds"]):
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
        python = os.path.abspath(peer_python) if name in _IN_PEER_PYTHON else sys.executable
        job, module = dict(job), f"benchmarks.side_{name}"
        program = ["-m", module]
        flags = _FLAGS | (_CACHED if job.pop("cached", False) else {})
        cores = job.pop("cores", None)
        if checkout := job.pop("checkout", None):
            program = ["-c", _IN_CHECKOUT.format(checkout=checkout, module=module)]
        self._name, self._last = name, ""
        self._errors = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, *program, json.dumps(job)],
            cwd=HERE.parent,
            env=os.environ | flags,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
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
        return figures | {"speeds": [figures["env_steps"] / x for x in figures["seconds"]]}


def ratios(ours: Figures, theirs: Figures) -> list[float]:
    """Of the speeds. Each is taken within a round, as the machine's speed drifts."""
    return [a / b for a, b in zip(ours["speeds"], theirs["speeds"], strict=True)]


def paired(ours: Figures, theirs: Figures, name: str, form: str) -> str:
    """One figure of both sides, for a table's cell."""
    return " / ".join(format(x[name], form) if name in x else "–" for x in (ours, theirs))


def check_equal_work(ours: Figures, theirs: Figures) -> None:
    """The same gradient steps for each environment step. A peer in JAX must match in all."""

    def work(side: Figures) -> Figures:
        exact = ("env_steps", "jax", "device") if "jax" in theirs else ()
        rate = Fraction(side["gradient_steps"], side["env_steps"])
        return {"gradient steps a step": rate} | {name: side[name] for name in exact}

    if work(ours) != work(theirs):
        raise SystemExit(f"Not comparable: {work(ours)} here, and {work(theirs)} there.")
