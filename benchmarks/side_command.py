"""One workload through the `sweep` command, which spreads its seeds over all cores."""

import csv
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import printed_speed, serve, timed_rounds
from benchmarks.measure import machine
from purejaxppo import Config


def sweep(settings: dict[str, Any], seeds: int) -> tuple[float, list[float]]:
    """The speed that it prints, which leaves out compiling but not saving, and the scores."""
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "config.json"), Path(folder, "out")
        file.write_text(json.dumps(settings), encoding="utf-8")
        flags = ["--seeds", str(seeds), "--eval-episodes", "4", "--sample", "--out", out]
        printed = subprocess.check_output(
            [sys.executable, "-m", "purejaxppo", "sweep", file, *flags], text=True
        )
        with (out / "runs.csv").open(encoding="utf-8") as table:
            return printed_speed(printed), [float(row["score"]) for row in csv.DictReader(table)]


def run(settings: dict[str, Any], seeds: int, rounds: int) -> dict[str, Any]:
    found = []
    timed_rounds(lambda: found.append(sweep(settings, seeds)), rounds)
    cfg, scores = Config(**settings), found[-1][1]
    updates = len(scores) * cfg.num_updates
    return machine() | {
        "seconds": [updates * cfg.steps_per_update / speed for speed, _ in found],
        "env_steps": updates * cfg.steps_per_update,
        "gradient_steps": updates * cfg.update_epochs * cfg.num_minibatches,
        "final_return": statistics.mean(scores),
    }


if __name__ == "__main__":
    serve(run)
