"""The native kernels beside XLA, over networks of many shapes: `make bench-shapes`."""

import argparse
import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax

from benchmarks.common import header, row
from benchmarks.measure import best_times
from purejaxppo import Config, make_learner
from purejaxppo.kernels import library

# Each has its environment, its updates, its seeds, and what else differs from the defaults.
CASES: dict[str, tuple[str, int, int, dict[str, Any]]] = {
    "the defaults": ("CartPole-v1", 30, 1, {}),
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


def program(case: str, chosen: library.Library | None) -> Callable[[], Any]:
    """Only the updates, as the first weights of a large network take longer than a few of them."""
    env, updates, seeds, settings = CASES[case]
    cfg = Config(env=env, **settings, kernels="native" if chosen else "xla")
    with mock.patch.object(library, "usable", return_value=[chosen]):
        learner = make_learner(cfg)

    def train(state: Any) -> Any:
        return jax.lax.scan(lambda state, _: learner.step(state), state, length=updates)

    states = jax.jit(jax.vmap(learner.init))(jax.random.split(jax.random.key(0), seeds))
    if seeds == 1:
        return functools.partial(jax.jit(train), jax.tree.map(lambda x: x[0], states))
    return functools.partial(jax.jit(jax.vmap(train)), states)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats

    libraries = library.usable()[-2:]
    header("network", "environment", *(f"{chosen.name} ÷ XLA" for chosen in libraries))
    for case, (env, *_) in CASES.items():
        plain, *native = best_times([program(case, x) for x in (None, *libraries)], repeats)
        row(case, env, *(f"{plain / seconds:.2f}" for seconds in native))


if __name__ == "__main__":
    main()
