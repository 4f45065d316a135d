"""Where an update's time goes: `make bench-phases`."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import WORKLOADS, header, row, workload
from benchmarks.measure import best_times, for_seeds
from purejaxppo import Config, make_learner

PHASES = ("environment", "networks in the rollout", "update")


def program(phase: str, cfg: Config, seeds: int) -> Callable[[], Any]:
    """A run in which each update ends after `phase`."""
    cfg = cfg.replace(kernels="native" if make_learner(cfg).kernels.library else "xla")
    if phase == "environment":  # with networks that cost next to nothing
        cfg = cfg.replace(torso="mlp", rnn=None, hidden=(), critic_hidden=())
    learner = make_learner(cfg)
    collect = learner.kernels.compiled(learner.collect)
    step = learner.step if phase == "update" else collect

    def run(key: jax.Array) -> Any:
        state = learner.init(key)
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
        return jax.lax.fori_loop(0, cfg.num_updates, lambda _, x: step(x[0]), (state, nothing))

    function, key = for_seeds(run, jax.random.split(jax.random.key(0), seeds))
    return functools.partial(jax.jit(function), key)


def main() -> None:
    names = list(WORKLOADS["workloads"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names[:4])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    header("workload", *PHASES)
    for name in args.workloads:
        settings, seeds = workload(name)
        cfg = Config(**settings | {"lr": 0})
        times = best_times([program(phase, cfg, seeds) for phase in PHASES], args.repeats)
        shares = np.diff(np.maximum.accumulate(times), prepend=0) / max(times)
        row(name, *(f"{x:.0%}" for x in shares))


if __name__ == "__main__":
    main()
