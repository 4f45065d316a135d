import argparse

import jax
import numpy as np

from benchmarks.common import header, row
from benchmarks.research.bandits import trials
from benchmarks.research.cloning import cloning
from benchmarks.research.mazes import levels
from benchmarks.research.objectives import objectives
from benchmarks.research.watching import progress

EXPERIMENTS = {x.__name__: x for x in (objectives, levels, trials, cloning, progress)}


def described(values: np.ndarray) -> str:
    median, low, high = (
        f"{x:,.0f}" if abs(x) > 999 else f"{x:.3g}"
        for x in (np.median(values), values.min(), values.max())
    )
    return f"{median} ({low} to {high})" if len(values) > 1 else median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=100, help="from which those are split")
    args = parser.parse_args()

    header("experiment", "measure", "with it: median (range)", "without it")
    keys = jax.random.split(jax.random.key(args.seed), args.seeds)
    for name in args.names:
        for measure, sides in EXPERIMENTS[name](keys).items():
            row(name, measure, *(described(np.asarray(x)) for x in sides))


if __name__ == "__main__":
    main()
