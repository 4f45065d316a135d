"""Where the time of a second `purejaxppo train` goes: `make bench-start`."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.common import header, printed_speed, row
from purejaxppo import load_config

ENV = "CartPole-v1"


def train(folder: str) -> tuple[float, ...]:
    """Seconds in all, importing, training and on the rest; and the programs that XLA compiled."""
    variables = {"XDG_CACHE_HOME": folder, "JAX_DEBUG_LOG_MODULES": "jax._src.compiler"}
    command = [sys.executable, "-X", "importtime", "-m", "purejaxppo", "train", ENV]
    began = time.perf_counter()
    done = subprocess.run(
        [*command, "--out", tempfile.mkdtemp(dir=folder)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
    )
    whole, cfg = time.perf_counter() - began, load_config(ENV)
    importing = sum(map(int, re.findall(r"^import time: +(\d+)", done.stderr, re.M))) / 1e6
    training = cfg.num_updates * cfg.steps_per_update / printed_speed(done.stdout)
    compiled = done.stderr.count("PERSISTENT COMPILATION CACHE MISS")
    return whole, importing, training, whole - importing - training, compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds

    with tempfile.TemporaryDirectory() as folder:
        first, *later = (train(folder) for _ in range(1 + rounds))
    medians = tuple(map(statistics.median, zip(*later, strict=True)))
    header("run", "whole process, s", "imports", "training", "the rest", "compilations")
    for name, (*seconds, compiled) in {"first": first, "later": medians}.items():
        row(name, *(f"{x:.1f}" for x in seconds), compiled)


if __name__ == "__main__":
    main()
