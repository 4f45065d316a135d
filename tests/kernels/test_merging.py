"""Merging XLA's small kernels changes no result, and gives XLA nothing that it cannot compile."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from purejaxppo import make_train
from purejaxppo.kernels.merging import merged
from tests.helpers import KEY, assert_close, small
from tests.toys import Walk

MERGED = 'xla_cpu_small_call = "true"'


def busy(x):
    """Enough small operations to be worth a call."""
    return jnp.sin(x) * jnp.exp(-x) + jnp.tanh(x) / (2 + x * x) - jnp.flip(x)


def large(x):
    return jnp.tile(x, 2000)


def loop(x, length):
    def step(carry, _):
        return busy(jnp.sort(carry)), carry[:2]

    return jax.lax.scan(step, x, length=length)[1]


CASES = {
    "an argument that XLA finds no use for": lambda x: jnp.append(busy(x), jnp.sort(x))[:4],
    "an argument that becomes a constant": lambda x: busy(x) + jnp.ones((5000, 4))[7] + x @ x,
    "no argument": lambda x: jnp.sort(busy(jnp.arange(4.0))),
    "an empty array": lambda x: jnp.append(busy(x), jnp.sort(x[:0])),
    "sums that go to a library": lambda x: busy(x) * large(busy(x)).sum() + large(x).max(),
    "products, sorts and scatters": lambda x: busy(busy(x).at[x.argsort()].add(x @ x)),
    "other types": lambda x: busy(busy(x).astype(jnp.bfloat16).astype(jnp.complex64).real),
    "random numbers": lambda x: busy(x) + jax.random.normal(jax.random.key(x[0].astype(int)), [4]),
    "branches": lambda x: jax.lax.switch(x.argmax(), [busy, jnp.zeros_like, jnp.sort], busy(x)),
    "a loop": lambda x: loop(x, 5),
    "a loop of one pass": lambda x: loop(busy(x), 1),
    "a callback": lambda x: busy(jax.pure_callback(np.cos, x, busy(x), vmap_method="sequential")),
    "one within another": lambda x: busy(merged(busy)(merged(busy)(x))),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_function_gives_the_same_alone_under_vmap_and_on_a_mesh(case):
    """With a mesh, XLA rewrites calls before it simplifies them."""
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("runs",))
    specs = {"in_specs": P("runs"), "out_specs": P("runs"), "check_vma": False}
    xs = jax.random.uniform(KEY, (3, 4))
    wanted = jax.jit(jax.vmap(CASES[case]))(xs)
    function = merged(CASES[case])

    alone = jax.jit(function).lower(xs[0])
    assert MERGED in alone.as_text()
    assert_close(alone.compile()(xs[0]), wanted[0])
    assert_close(jax.jit(jax.shard_map(jax.vmap(function), mesh=mesh, **specs))(xs), wanted)


def test_only_a_native_program_for_this_cpu_is_merged():
    def traced(**settings):
        return jax.jit(make_train(small(**settings), env=Walk())).trace(KEY)

    native = traced()
    assert (MERGED in native.lower().as_text()) == (jax.__version_info__ < (0, 12))
    assert MERGED not in native.lower(lowering_platforms=("tpu",)).as_text()
    assert MERGED not in traced(kernels="xla").lower().as_text()
