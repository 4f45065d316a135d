"""The learner's step for as many updates as the host asks for, from one compilation."""

import jax
import jax.numpy as jnp

from purejaxppo.speed.bundle import Bundle
from purejaxppo.train.learner import Learner
from purejaxppo.train.state import State
from purejaxppo.types import Array

LONGEST_CHUNK = 256  # updates


def advance(learner: Learner, state: State, count: Array) -> tuple[State, Bundle]:
    """`count` updates. Their `Metrics` are the first rows of a bundle of `LONGEST_CHUNK`."""

    @jax.jit(inline=True)  # so that it is traced once, for its shapes and for the loop
    def step(state: State) -> tuple[State, Bundle]:
        state, metrics = learner.step(state)
        return state, Bundle.of(metrics, 0)

    def record(number: Array, loop: tuple[State, Bundle]) -> tuple[State, Bundle]:
        state, row = step(loop[0])
        return state, jax.tree.map(lambda rows, row: rows.at[number].set(row), loop[1], row)

    like = step.eval_shape(state)[1]
    rows = jax.tree.map(lambda x: jnp.zeros((LONGEST_CHUNK, *x.shape), x.dtype), like)
    return jax.lax.fori_loop(0, count, record, (state, rows))
