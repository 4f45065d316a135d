"""What each speed trick gains over its plain version: `make bench-tricks`."""

import argparse
import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import optax

from benchmarks.common import header, row, workload
from benchmarks.measure import best_times
from purejaxppo import Config, make_train

ACCELERATOR = SimpleNamespace(is_cpu=lambda: False)
UPDATES = {"cartpole": 200, "wide": 5, "breakout": 8, "convolutional": 1}


def fold_in(key: jax.Array, number: Any) -> jax.Array:
    each = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.ravel(jnp.asarray(number, jnp.uint32)))
    return each.reshape(jnp.shape(number))


def by_qr(key: jax.Array, shapes: Sequence[tuple[int, int]]) -> list[jax.Array]:
    keys = jax.random.split(key, len(shapes))
    return list(map(jax.nn.initializers.orthogonal(), keys, shapes))


# Each trick's workload, and what to put in its place. Names are relative to the package.
TRICKS: dict[str, tuple[str, dict[str, Any]]] = {
    "Adam on one flat vector": ("cartpole", {"optimizer": optax.adam}),
    "small arrays travel as one": ("cartpole", {"maths.bundle._MOST_NUMBERS": -1}),
    "sums share one pass": ("cartpole", {"maths.statistics._LONGEST_PLAIN_SUM": 0}),
    "cheap derived keys": (
        "cartpole",
        {"maths.keys.derive": fold_in, "steps.instances.derive": fold_in},
    ),
    "initialisation without QR": ("cartpole", {"parts.model.orthogonal_matrices": by_qr}),
    "a pool of resets": ("cartpole", {"steps.instances.backend": ACCELERATOR}),
    "a shuffle without a sort": ("wide", {"maths.shuffle._SORT_UP_TO": 2**31}),
    "short axes, column by column": ("wide", {"maths.distributions._SHORT_AXIS": 0}),
    "products in the CPU's quick forms": ("wide", {"parts.layers.backend": ACCELERATOR}),
    "grids stored as booleans": (
        "breakout",
        {"parts.envs.suites.gymnax.GymnaxEnv.binary_obs": False},
    ),
    "a convolution as a matmul": ("convolutional", {"parts.layers.backend": ACCELERATOR}),
}


def compiled(name: str, changes: dict[str, Any]) -> tuple[Callable[[], Any], float]:
    """A run, and the seconds that it took to compile."""
    jax.clear_caches()
    with contextlib.ExitStack() as stack:
        parts = {k: v for k, v in changes.items() if "." not in k}
        for target in changes.keys() - parts:
            stack.enter_context(mock.patch(f"purejaxppo.{target}", changes[target]))
        train, key = (
            make_train(Config(**workload(name, UPDATES[name])[0]), **parts),
            jax.random.key(0),
        )
        began = time.perf_counter()
        program = jax.jit(train).lower(key).compile()
    return functools.partial(program, key), time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats

    compiled("cartpole", {})  # the first compilation also pays for starting XLA
    whole = functools.cache(lambda name: compiled(name, {}))
    header("trick", "workload", "speed, with ÷ without", "compile time, with ÷ without")
    for trick, (name, changes) in TRICKS.items():
        (ours, our_compile), (plain, plain_compile) = whole(name), compiled(name, changes)
        with_it, without = best_times([ours, plain], repeats)
        row(trick, name, f"{without / with_it:.2f}", f"{our_compile / plain_compile:.2f}")


if __name__ == "__main__":
    main()
