"""Population-based training against random search at the same budget: `make bench-population`."""

import argparse

import jax
import numpy as np

from benchmarks.common import header, row
from purejaxppo import Config, evaluate, make_pbt
from purejaxppo.config.formats import EARLIER_DEFAULTS
from purejaxppo.maths.estimates import iqm, probability_of_improvement

CFG = Config(env="Pendulum-v1", total_timesteps=200_000, **EARLIER_DEFAULTS)
SEARCH = {"lr": (1e-5, 1e-2, "log"), "gamma": (0.8, 0.999), "gae_lambda": (0.5, 1.0)}


def scores(replace: float, seeds: int) -> np.ndarray:
    """Each search picks its best member, which then plays new episodes."""
    train = make_pbt(CFG, search=SEARCH, population=8, every=8, replace=replace)

    @jax.jit
    def score(seed: int) -> jax.Array:
        policy = train(jax.random.key(seed)).policy
        return evaluate(
            policy, CFG.env, jax.random.key(1000 + seed), num_episodes=256
        ).returns.mean()

    return np.array([score(seed) for seed in range(seeds)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = parser.parse_args().seeds

    found = {"population-based training": scores(0.25, seeds), "random search": scores(0, seeds)}
    header("search", "IQM", "95% interval", "worst seed")
    for name, each in found.items():
        value, low, high = iqm([each])
        row(name, f"{value:.0f}", f"{low:.0f} to {high:.0f}", f"{each.min():.0f}")
    chance = probability_of_improvement(*([each] for each in found.values()))
    print("\nProbability of improvement: {:.2f} ({:.2f} to {:.2f}).".format(*chance))


if __name__ == "__main__":
    main()
