"""Where an update's time goes, and how near it is to the machine's peak: `make bench-phases`."""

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


def flops_of_a_step(cfg: Config) -> float:
    """By XLA's own count of the JAX code. It takes each loop once, so each is made so."""
    rows = cfg.steps_per_update // cfg.num_minibatches
    once = {"num_steps": 1, "num_minibatches": 1, "update_epochs": 1}
    learner = make_learner(cfg.replace(num_envs=rows, **once, kernels="xla"))
    state, rollout = jax.eval_shape(lambda: learner.collect(learner.init(jax.random.key(0))))
    collect = jax.jit(learner.collect).lower(state).cost_analysis()["flops"]
    update = jax.jit(learner.update).lower(state, rollout).cost_analysis()["flops"]
    return (collect + cfg.update_epochs * update) / rows


def main() -> None:
    names = list(WORKLOADS["workloads"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names[:4])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    size = 2048 if jax.default_backend() == "cpu" else 8192
    square, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    header("workload", *PHASES, "kFLOP a step", "peak, GFLOP/s", "share of it")
    for name in args.workloads:
        settings, seeds = workload(name)
        cfg = Config(**settings | {"lr": 0})
        programs = [program(phase, cfg, seeds) for phase in PHASES]
        *times, product_time = best_times(
            [*programs, lambda: product(square, square)], args.repeats
        )
        shares = np.diff(np.maximum.accumulate(times), prepend=0) / max(times)
        flops, peak = flops_of_a_step(cfg), 2 * size**3 / product_time
        speed = seeds * cfg.num_updates * cfg.steps_per_update / times[-1]
        costs = (f"{x:,.0f}" for x in (flops / 1e3, peak / 1e9))
        # The kernels skip the zeros of a grid, so XLA's count is not the work that they do.
        share = "" if "MinAtar" in str(cfg.env) else f"{speed * flops / peak:.0%}"
        row(name, *(f"{x:.0%}" for x in shares), *costs, share)


if __name__ == "__main__":
    main()
