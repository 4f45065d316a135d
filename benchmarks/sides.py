"""Running one side of a comparison in a fresh process, and checking that two did equal work."""

import json
import os
import subprocess
import sys
from fractions import Fraction
from typing import Any

from benchmarks.common import HERE

Figures = dict[str, Any]
TITLES = {"rejax": "rejax", "sb3": "Stable-Baselines3", "brax": "brax's PPO"}


def run_side(side: str, job: Figures, peer_python: str, timeout: float | None = None) -> Figures:
    """`job` has `settings`, `seeds` and `repeats`."""
    python = os.path.abspath(peer_python) if side in ("rejax", "sb3") else sys.executable
    done = subprocess.run(
        [python, "-m", f"benchmarks.side_{side}", json.dumps(job)],
        cwd=HERE.parent,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},  # compile times are cold
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if done.returncode:
        raise SystemExit(f"{side} failed:\n{done.stderr}")
    figures = json.loads(done.stdout.splitlines()[-1])
    return figures | {"speed": figures["env_steps"] / figures["seconds"]}


def check_equal_work(ours: Figures, theirs: Figures) -> None:
    """The same gradient steps for each environment step. A peer in JAX must match in all."""

    def work(side: Figures) -> Figures:
        exact = ("env_steps", "jax", "device") if "jax" in theirs else ()
        rate = Fraction(side["gradient_steps"], side["env_steps"])
        return {"gradient steps a step": rate} | {name: side[name] for name in exact}

    if work(ours) != work(theirs):
        raise SystemExit(f"Not comparable: {work(ours)} here, and {work(theirs)} there.")
