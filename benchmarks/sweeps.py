"""How a sweep's time, memory and compilations grow with its runs: `make bench-sweeps`."""

import argparse
import time
from collections import defaultdict
from typing import Any

from benchmarks.common import header, in_fresh_process, peak_mib, row, workload
from purejaxppo.cli.devices import start_devices

BUDGET_GIB = 2


def measured(updates: int | None, arguments: dict[str, Any]) -> list[str]:
    """A sweep on the devices that the command line would give it, with no compilation cache."""
    start_devices(2**31, 1)

    import jax

    from purejaxppo import Config, make_env, sweep

    jax.config.update("jax_enable_compilation_cache", False)
    events = defaultdict(list)
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **names: events[event].append((start, end, names.get("fun_name")))
    )
    cfg = Config(**workload("sweep", updates)[0])
    make_env(cfg.env)  # imports the suite

    began = time.time()
    runs = sweep(cfg, memory_gib=BUDGET_GIB, progress=False, **arguments).runs()
    seconds, compiled = time.time() - began, events["/jax/core/compile/backend_compile_duration"]
    trainers = [end for _, end, name in compiled if "advance" in name]
    # What is compiled after the training step is small, and counts as the runs' time.
    each = (began + seconds - max(trainers)) / len(runs)
    return [
        f"{len(runs):,}",
        str(len(trainers)),
        f"{seconds:.0f}",
        f"{each:.3f}",
        f"{peak_mib():.0f}",
        f"{runs.score.median():.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, help="shorten each run")
    args = parser.parse_args()

    ranges = {"lr": (1e-4, 1e-2, "log"), "gae_lambda": (0.8, 1.0), "clip_eps": (0.1, 0.3)}
    sweeps = {f"{seeds:,} seeds": {"seeds": seeds} for seeds in (64, 256, 1024)}
    sweeps["100 random points"] = {"random": ranges, "samples": 100}
    header("sweep", "runs", "compilations", "seconds", "s a run", "peak MiB", "median score")
    for name, arguments in sweeps.items():
        row(name, *in_fresh_process(measured, args.updates, arguments))


if __name__ == "__main__":
    main()
