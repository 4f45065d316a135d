"""The check that a user's `sequence` method computes what the module's single steps do."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.networks.network import Network
from purejaxppo.trees import take, zeros_like
from purejaxppo.types import Array, PyTree

# The first row goes on from its carry, and the second begins afresh.
_START = np.array([[0, 0, 0, 1, 1, 0, 0], [1, 0, 0, 0, 0, 1, 0]], bool).T
_TOLERANCE = 0.02  # of an array's largest number, which allows for bfloat16
_CONTRACT = (
    "It takes one sequence's first carry, obs [L, ...] and start [L]. It returns the carry and the "
    "output of every step, stacked along a first axis. Before a step where start is set, the carry "
    "becomes zeros."
)


def check_sequence(role: str, network: Network, example: PyTree) -> None:
    """Runs both forms on random inputs like `example`, and raises if they differ."""
    name = f"The {role}'s sequence(carry, obs, start)"
    run = functools.partial(_both_forms, name, dataclasses.replace(network, agents=1))
    # Compiled apart, so that it has numbers even if the trainer is being built inside a jit.
    with jax.default_matmul_precision("highest"):
        found, wanted = jax.jit(lambda: run(zeros_like(example))).lower().compile()()
    for part in found:
        for a, b in zip(*(jax.tree.leaves(x[part]) for x in (found, wanted)), strict=True):
            a, b = (np.asarray(x, np.float64).reshape(len(x), -1) for x in (a, b))
            allowed = _TOLERANCE * np.abs(b[np.isfinite(b)]).max(initial=0)
            if (wrong := ~np.isclose(a, b, 0, allowed, equal_nan=True)).any():
                step, index = np.argwhere(wrong)[0]
                row = index * _START.shape[1] // a.shape[1]
                raise ValueError(
                    f"{name} disagrees with its single steps. With start="
                    f"{_START[:, row].astype(int).tolist()}, the {part} of step {step} holds "
                    f"{a[step, index]:.4g} in place of {b[step, index]:.4g}. {_CONTRACT}"
                )


def _both_forms(name: str, network: Network, example: PyTree) -> tuple[dict, dict]:
    """The carries and outputs [L, B, ...] of `sequence`, and those of single steps."""
    chance = np.random.default_rng(0)

    def noise(x: Array, *leading: int) -> Array:
        return jnp.asarray(chance.normal(size=(*leading, *x.shape)), x.dtype)

    params = network.init(jax.random.key(0), example)[0]
    # A layer that starts as zeros would hide all that comes before it.
    params = jax.tree.map(lambda x: jnp.where(x.any(), x, 0.1 * noise(x)), params)
    obs = jax.tree.map(lambda x: noise(x, *_START.shape), example)
    zeros = jax.tree.map(lambda x: jnp.stack([x, x]), network.initial_carry(example))
    carry = take(network.stepwise(params, zeros, obs, jnp.zeros_like(_START))[0], len(_START) - 1)

    wanted = network.stepwise(params, carry, obs, jnp.asarray(_START))
    try:
        found = network.at_once(params, carry, obs, jnp.asarray(_START))
    except Exception as error:
        raise ValueError(f"{name} raised {type(error).__name__}: {error} {_CONTRACT}") from error
    if _shapes(found) != _shapes(wanted):
        raise ValueError(
            f"{name} returns {_shapes(found)} for {len(_START)} steps, where its single steps give "
            f"{_shapes(wanted)}. {_CONTRACT}"
        )
    return {"carry": found[0], "output": found[1]}, {"carry": wanted[0], "output": wanted[1]}


def _shapes(results: PyTree) -> PyTree:
    """Of one row."""
    return jax.tree.map(lambda x: f"{x.dtype}{[*x.shape[:1], *x.shape[2:]]}", results)
