"""The memories over whole sequences, against plain cells that take one step at a time."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from purejaxppo.networks.recurrent import Memory
from purejaxppo.speed import backend, recurrence
from purejaxppo.trees import select, zeros_like
from tests.helpers import KEY, assert_close, assert_same

LENGTH, ROWS, INPUTS, SIZE, LAYERS = 11, 3, 4, 5, 2  # an odd length leaves steps over
START = np.zeros((LENGTH, ROWS), bool)
START[[0, 4, 5, 10], [0, 1, 1, 1]] = True
KINDS = ["gru", "lstm", "mingru"]


class MinGRUCell(nn.Module):
    features: int

    @nn.compact
    def __call__(self, state, x):
        z = nn.sigmoid(nn.Dense(self.features, name="gate")(x))
        state = (1 - z) * state + z * nn.Dense(self.features, name="candidate")(x)
        return state, state


class Cells(nn.Module):
    kind: str

    @nn.compact
    def __call__(self, carry, x):
        cell = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell, "mingru": MinGRUCell}[self.kind]
        states = []
        for state in carry:
            state, x = cell(SIZE)(state, x)
            states.append(state)
        return tuple(states), x


def stepwise(kind):
    def apply(params, carry, x, start):
        def step(carry, now):
            carry, y = Cells(kind).apply(params, select(now[1], zeros_like(carry), carry), now[0])
            return carry, (carry, y)

        return jax.lax.scan(step, carry, (x, start))[1]

    return apply


def drawn(like, seed=0):
    chance = np.random.default_rng(seed)
    return jax.tree.map(lambda x: chance.normal(0, 0.5, x.shape).astype(np.float32), like)


def arguments(kind, layers=LAYERS):
    """Parameters in the tree of the plain cells, a carry and inputs."""
    carry = Memory(kind, SIZE, layers).initialize_carry(KEY, (INPUTS,))
    carry, x = jax.tree.map(lambda x: np.stack([x] * ROWS), carry), np.zeros((LENGTH, ROWS, INPUTS))
    return drawn((jax.eval_shape(Cells(kind).init, KEY, carry, x[0]), carry, x))


def scored(apply):
    def loss(*args):
        results = apply(*args, START)
        return sum(jnp.sin(x + 1).sum() for x in jax.tree.leaves(results)), results

    return jax.grad(loss, (0, 1, 2), has_aux=True)


@pytest.mark.parametrize(
    ("kind", "form"),
    [*itertools.product(KINDS, ["cpu", "accelerator"]), ("gru", "many"), ("lstm", "many")],
)
def test_a_sequence_has_the_values_and_gradients_of_the_cells(kind, form, monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda: form != "accelerator")
    if form == "many":
        monkeypatch.setattr(recurrence, "_MANY_ROWS", ROWS)
    ours, args = Memory(kind, SIZE, LAYERS), arguments(kind)
    own = jax.eval_shape(ours.init, KEY, *args[1:], START)
    assert jax.tree.map(jnp.shape, own) == jax.tree.map(np.shape, args[0])
    found, wanted = (jax.jit(scored(apply))(*args) for apply in (ours.apply, stepwise(kind)))
    assert_close(found, wanted, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_second_derivatives_are_those_of_the_cells(kind):
    """TRPO takes them."""
    args = arguments(kind, layers=1)
    found, wanted = (
        jax.jit(lambda apply=apply: jax.jvp(scored(apply), args, drawn(args, 1))[1])()
        for apply in (Memory(kind, SIZE, 1).apply, stepwise(kind))
    )
    assert_close(found, wanted, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_start_forgets_even_what_is_not_a_number(kind, monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda: False)
    (params, carry, x), apply = arguments(kind, layers=1), jax.jit(Memory(kind, SIZE, 1).apply)
    wanted = apply(params, carry, x, START)[1]
    x[2, 1] = np.nan
    found = apply(params, carry, x, START)[1]
    assert np.isnan(found[2:4, 1]).all()
    assert_same(found[4:], wanted[4:])


def products_in_loops(program, inside=False):
    return sum(
        (inside and step.primitive.name == "dot_general")
        + sum(
            products_in_loops(inner, inside or step.primitive.name == "scan")
            for inner in jaxprs_in_params(step.params)
        )
        for step in program.eqns
    )


@pytest.mark.parametrize("kind", KINDS)
def test_an_accelerators_loops_hold_one_product_each_way_or_there_are_none(kind, monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda: False)
    program = jax.make_jaxpr(scored(Memory(kind, SIZE, 1).apply))(*arguments(kind, layers=1))
    assert products_in_loops(program.jaxpr) == (0 if kind == "mingru" else 2)
    assert ("scan[" in str(program)) == (kind != "mingru")


def test_the_first_biases_keep_the_memory_open():
    def first(kind):
        _, carry, x = arguments(kind, layers=1)
        (cell,) = jax.jit(Memory(kind, SIZE, 1).init)(KEY, carry, x, START)["params"].values()
        return {name: gate["bias"] for name, gate in cell.items() if np.any(gate.get("bias", 0))}

    assert_same(first("lstm"), {"hf": np.ones(SIZE)})
    assert first("gru") == {}
    assert_close(1 / nn.sigmoid(first("mingru")["gate"][np.array([0, -1])]), [2, 129], atol=1e-3)
