"""What each speed trick gains over its plain version: `make bench-tricks`."""

import argparse
import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from benchmarks.common import header, row, workload
from benchmarks.measure import best_times, for_seeds
from purejaxppo import Config, make_train

ACCELERATOR = SimpleNamespace(is_cpu=lambda: False)
NO_POOL = {"backend": ACCELERATOR, "_CHEAP_BYTES": 0, "_SPANS": ()}
UPDATES = {"cartpole": 200, "sweep": 20, "wide": 5, "breakout": 8, "convolutional": 1}


def fold_in(key: jax.Array, number: Any) -> jax.Array:
    each = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.ravel(jnp.asarray(number, jnp.uint32)))
    return each.reshape(jnp.shape(number))


def by_qr(key: jax.Array, shapes: Sequence[tuple[int, int]]) -> list[jax.Array]:
    keys = jax.random.split(key, len(shapes))
    return list(map(jax.nn.initializers.orthogonal(), keys, shapes))


# Each trick's workload, and what to put in its place. Names are relative to the package.
TRICKS: dict[str, tuple[str, dict[str, Any]]] = {
    "small kernels merged": ("cartpole", {"kernels.choice.merged": lambda step: step}),
    "small arrays travel as one": ("cartpole", {"speed.bundle._MOST_NUMBERS": -1}),
    "sums share one pass": ("cartpole", {"speed.sums._LONGEST_PLAIN_SUM": 0}),
    "cheap derived keys": (
        "cartpole",
        {"speed.keys.derive": fold_in, "speed.resets.derive": fold_in},
    ),
    "a `vmap` that is traced once": ("sweep", {"train.loop.apart_for_each_key": lambda _, x: x}),
    "initialisation without QR": ("cartpole", {"networks.model.orthogonal_matrices": by_qr}),
    "a pool of resets": ("cartpole", {f"speed.resets.{k}": x for k, x in NO_POOL.items()}),
    "a shuffle without a sort": ("wide", {"speed.shuffle._SORT_UP_TO": 2**31}),
    "short axes, column by column": ("wide", {"speed.sums._SHORT_AXIS": 0}),
    "grids stored as booleans": (
        "breakout",
        {"envs.suites.gymnax.GymnaxEnv.binary_obs": False},
    ),
    "products in the CPU's quick forms": ("wide, on XLA", {"speed.products.backend": ACCELERATOR}),
    "a convolution as a matmul": (
        "convolutional",
        {"networks.layers.backend": ACCELERATOR, "speed.products.backend": ACCELERATOR},
    ),
}


def compiled(title: str, changes: dict[str, Any]) -> tuple[Callable[[], Any], float]:
    """A run, and the seconds that it took to compile."""
    jax.clear_caches()
    name, _, on_xla = title.partition(", ")
    settings, seeds = workload(name, UPDATES[name])
    with contextlib.ExitStack() as stack:
        for target, plain in changes.items():
            stack.enter_context(mock.patch(f"purejaxppo.{target}", plain))
        train = make_train(Config(**settings, kernels="xla" if on_xla else "auto"))
        function, key = for_seeds(train, jax.random.split(jax.random.key(0), seeds))
        began = time.perf_counter()
        program = jax.jit(function).lower(key).compile()
    return functools.partial(program, key), time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--compilations", type=int, default=3)
    args = parser.parse_args()

    compiled("cartpole", {})  # the first compilation also pays for starting XLA
    header("trick", "workload", "speed, with ÷ without", "compile time, with ÷ without")
    for trick, (name, changes) in TRICKS.items():
        turns = [(compiled(name, {}), compiled(name, changes)) for _ in range(args.compilations)]
        compiling = statistics.median(ours[1] / plain[1] for ours, plain in turns)
        with_it, without = best_times([program for program, _ in turns[-1]], args.repeats)
        row(trick, name, f"{without / with_it:.2f}", f"{compiling:.2f}")


if __name__ == "__main__":
    main()
