"""The benchmark for a GPU, in a few minutes and with no network: `make bench-gpu`.

It needs `.venv` and `.venv-peers`, each with JAX's plugin for the device. The sides compile at the
same time, one on each core, and then each is timed alone.
"""

import argparse
import json
from pathlib import Path

from benchmarks.common import header, row, workload
from benchmarks.sides import TITLES, Figures, check_equal_work, run_sides
from purejaxppo.cli.devices import cores

# Workload, seeds, updates and peer.
JOBS = (
    ("sweep", 1, 100, "rejax"),
    ("sweep", 64, 100, "rejax"),
    ("sweep", 1024, 50, "rejax"),
    ("sweep", 8192, 20, "rejax"),
    ("wide", 1, 100, "rejax"),
    ("breakout", 64, 8, "rejax"),
    ("brax", 1, 64, "brax"),
)
PROFILED = 1024  # seeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has rejax")
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator"))
    parser.add_argument("--small", action="store_true", help="a size that a CPU can try")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    def job(name: str, seeds: int, updates: int) -> Figures:
        seeds, updates = (min(seeds, 4), 2) if args.small else (seeds, updates)
        return {"settings": workload(name, updates)[0], "seeds": seeds, "rounds": 3}

    # Compiling takes most of the time, so each core compiles one side.
    record, pairs = [], max(cores() // 2, 1)
    header("workload", "seeds", "steps/s", "peer", "its steps/s", "ratio")
    for first in range(0, len(JOBS), pairs):
        group = JOBS[first : first + pairs]
        sides = [(side, job(*size)) for *size, peer in group for side in ("purejaxppo", peer)]
        found = iter(run_sides(sides, args.peer_python))
        for name, *size, peer in group:
            ours, theirs, seeds = next(found), next(found), job(name, *size)["seeds"]
            check_equal_work(ours, theirs)
            a, b = max(ours["speeds"]), max(theirs["speeds"])
            row(name, f"{seeds:,}", f"{a:,.0f}", TITLES[peer], f"{b:,.0f}", f"{a / b:.2f}")
            record.append({"workload": name, "seeds": seeds, "purejaxppo": ours, peer: theirs})
            (args.out / "figures.json").write_text(json.dumps(record, indent=1), encoding="utf-8")

    traced = job("sweep", PROFILED, 2) | {"trace": str(args.out.resolve())}
    (profile,) = run_sides([("purejaxppo", traced)], args.peer_python)
    print(f"\njax {profile['jax']} on {profile['device']}. The profile is in {args.out}.\n")
    header(f"kernel, at {traced['seeds']:,} seeds", "share")
    for kernel, share in profile["kernels"]:
        row(kernel, f"{share:.1%}")


if __name__ == "__main__":
    main()
