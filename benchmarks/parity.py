"""What the sweep workload learns here and on rejax, at a constant rate: `make bench-parity`."""

import argparse
import statistics

from benchmarks.common import header, row, workload
from benchmarks.sides import run_side

# rejax gives each network an optimiser of its own, with optax's ε.
THEIR_OPTIMIZER = {"critic_lr": 0.00025, "adam_eps": 1e-8}
SIDES = {
    "rejax": ("rejax", {}),
    "purejaxppo": ("purejaxppo", {}),
    'purejaxppo, `kernels="xla"`': ("purejaxppo", {"kernels": "xla"}),
    "purejaxppo, with two optimisers and rejax's ε": ("purejaxppo", THEIR_OPTIMIZER),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has the peers")
    parser.add_argument("--seeds", type=int, default=64)
    args = parser.parse_args()

    header("trainer", "mean return", "95% interval")
    for title, (side, changes) in SIDES.items():
        settings = workload("sweep")[0] | {"anneal_lr": False} | changes
        job = {"settings": settings, "seeds": args.seeds, "rounds": 1}
        returns = run_side(side, job, args.peer_python)["seed_returns"]
        mean, reach = statistics.mean(returns), 1.96 * statistics.stdev(returns) / args.seeds**0.5
        row(title, f"{mean:.0f}", f"{mean - reach:.0f} to {mean + reach:.0f}")


if __name__ == "__main__":
    main()
