"""The native kernels beside XLA, over networks of many shapes: `make bench-shapes`."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax

from benchmarks.common import spread
from benchmarks.flops import flops_of_a_step
from benchmarks.measure import for_seeds, machine, times_in_turn
from benchmarks.peak import peak_flops
from benchmarks.record import Record, machine_of, share_of_limit, usable_cores
from benchmarks.sides import Figures, ratios
from purejaxppo import Config, make_learner
from purejaxppo.config.formats import EARLIER_DEFAULTS

# Each has its environment, its updates, its seeds, and what else differs from plain PPO.
CASES: dict[str, tuple[str, int, int, dict[str, Any]]] = {
    "2 × 64 units": ("CartPole-v1", 30, 1, {}),
    "no hidden layer": ("CartPole-v1", 100, 1, {"hidden": ()}),
    "8 units, 32 seeds": ("Acrobot-v1", 4, 32, {"hidden": (8,)}),
    "100, 50 and 25 units, ELU": (
        "Acrobot-v1",
        20,
        1,
        {"hidden": (100, 50, 25), "activation": "elu"},
    ),
    "4 × 32 units, GELU": ("Pendulum-v1", 30, 1, {"hidden": (32,) * 4, "activation": "gelu"}),
    "minibatches of 8": ("Pendulum-v1", 50, 1, {"num_envs": 1, "num_minibatches": 16}),
    "the KL controls": ("Pendulum-v1", 30, 1, {"target_kl": 1, "adaptive_kl": 0.01}),
    "2 × 128 units, ReLU": ("Asterix-MinAtar", 5, 1, {"hidden": (128, 128), "activation": "relu"}),
    "2 × 256 units": ("Reacher-misc", 4, 1, {"hidden": (256, 256)}),
    "512, 256 and 128 units, 1,024 instances": (
        "Reacher-misc",
        1,
        1,
        {"hidden": (512, 256, 128), "num_envs": 1024, "num_steps": 8},
    ),
    "2 × 1,024 units": ("Pendulum-v1", 1, 1, {"hidden": (1024, 1024)}),
}
ON_THE_PAGE = ("2 × 64 units", "2 × 256 units", "2 × 1,024 units")


def measured(cfg: Config, updates: int, seeds: int, rounds: int) -> list[Figures]:
    """Native, and on XLA. Only the updates count, as a large network's first weights take long."""
    learners = [make_learner(cfg.replace(kernels=kind)) for kind in ("native", "xla")]
    init, keys = for_seeds(learners[0].init, jax.random.split(jax.random.key(0), seeds))
    state = jax.jit(init)(keys)

    def train(learner: Any, state: Any) -> Any:
        return jax.lax.scan(lambda state, _: learner.step(state), state, length=updates)

    def program(learner: Any) -> Callable[[], Any]:
        one = functools.partial(train, learner)
        return functools.partial(jax.jit(one if seeds == 1 else jax.vmap(one)), state)

    params = state.params if seeds == 1 else jax.tree.map(lambda x: x[0], state.params)
    shared = machine() | {"flops": flops_of_a_step(cfg, params), "sparse": "MinAtar" in cfg.env}
    steps = seeds * updates * cfg.steps_per_update
    times = times_in_turn([*map(program, learners)], rounds)
    return [shared | {"speeds": [steps / x for x in seconds]} for seconds in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="more shapes than the page has")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    record = Record("shapes")
    for title in CASES if args.all else ON_THE_PAGE:
        place, (env, updates, seeds, settings) = list(CASES).index(title), CASES[title]
        native, xla = measured(
            Config(env=env, **EARLIER_DEFAULTS | settings), updates, seeds, args.rounds
        )
        peak = peak_flops(len(usable_cores()))
        cells = {
            "network": title,
            "environment": env,
            "native ÷ XLA": spread(ratios(native, xla)),
            "share of the limit": share_of_limit(native, peak),
        }
        record.add([place], cells, machine=machine_of(native), rounds=args.rounds, peak=peak)


if __name__ == "__main__":
    main()
