"""How long a large sweep takes to open and to summarise: `make bench-loading`."""

import itertools
import tempfile
import time
from pathlib import Path

from benchmarks.common import header, in_fresh_process, peak_mib, row

# The default networks and 100 points of each metric, from as little training as gives those.
SETTINGS = {"env": "CartPole-v1", "num_envs": 2, "num_steps": 4, "total_timesteps": 800}
SETTINGS |= {"num_minibatches": 1, "update_epochs": 1, "eval_episodes": 1}


def write(folder: str, samples: int) -> None:
    from purejaxppo import sweep

    how = {"random": {"lr": (1e-4, 1e-2, "log")}, "samples": samples, "seeds": 10, "max_batch": 16}
    sweep(SETTINGS, **how, out=folder, progress=False)


def measured(folder: str) -> list[str]:
    from purejaxppo import load_sweep, table

    times = [time.perf_counter()]
    result = load_sweep(folder)
    for work in (result.summary, lambda: result.curves("approx_kl"), lambda: table(result)):
        times.append(time.perf_counter())
        work()
    times.append(time.perf_counter())
    seconds = [f"{end - start:.1f}" for start, end in itertools.pairwise(times)]
    return [f"{len(result.runs()):,}", *seconds, f"{peak_mib():.0f}"]


def main() -> None:
    header("runs", "s to open", "summary()", "curves()", "table()", "peak MiB", "MiB on disk")
    with tempfile.TemporaryDirectory() as folder:
        for samples in (100, 1000):  # the second grows the first
            in_fresh_process(write, folder, samples)
            size = sum(path.stat().st_size for path in Path(folder).rglob("*.*"))
            row(*in_fresh_process(measured, folder), f"{size / 2**20:.0f}")


if __name__ == "__main__":
    main()
