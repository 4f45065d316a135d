"""The benchmark for a GPU or TPU, in under ten minutes and with no network: `make bench-gpu`."""

import argparse
import json
import subprocess
import time
from pathlib import Path

from benchmarks.common import header, row, workload
from benchmarks.sides import TITLES, Figures, check_equal_work, run_side

SECONDS = 570
# Workload, seeds, updates and peer. What matters most is first, as the time may run out.
JOBS = (
    ("sweep", 8192, 50, "rejax"),
    ("sweep", 1, 200, "rejax"),
    ("wide", 1, 320, "rejax"),
    ("breakout", 64, 16, "rejax"),
    ("brax", 1, 256, "brax"),
    ("sweep", 1024, 200, "rejax"),
    ("sweep", 64, 200, "rejax"),
)
PROFILED = 1024  # seeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has rejax")
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator"))
    parser.add_argument("--small", action="store_true", help="a size that a CPU can try")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    deadline, record = time.monotonic() + SECONDS, []

    def figures(side: str, name: str, seeds: int, updates: int, **more: str) -> Figures:
        seeds, updates = (min(seeds, 4), 2) if args.small else (seeds, updates)
        job = {"settings": workload(name, updates)[0], "seeds": seeds, "repeats": 1} | more
        found = run_side(side, job, args.peer_python, deadline - time.monotonic())
        record.append({"side": side, "workload": name, "seeds": seeds} | found)
        (args.out / "figures.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
        return record[-1]

    try:
        profile = figures("purejaxppo", "sweep", PROFILED, 2, trace=str(args.out.resolve()))
        print(f"jax {profile['jax']} on {profile['device']}. The profile is in {args.out}.\n")
        header(f"kernel, at {profile['seeds']:,} seeds", "share")
        for kernel, share in profile["kernels"]:
            row(kernel, f"{share:.1%}")
        print()
        header("workload", "seeds", "steps/s", "peer", "its steps/s", "ratio")
        for *job, peer in JOBS[: 5 if args.small else None]:
            ours, theirs = figures("purejaxppo", *job), figures(peer, *job)
            check_equal_work(ours, theirs)
            a, b = ours["speed"], theirs["speed"]
            row(
                job[0], f"{ours['seeds']:,}", f"{a:,.0f}", TITLES[peer], f"{b:,.0f}", f"{a / b:.2f}"
            )
    except subprocess.TimeoutExpired:
        raise SystemExit(f"Stopped after {SECONDS} s. What ran is in {args.out}.") from None


if __name__ == "__main__":
    main()
