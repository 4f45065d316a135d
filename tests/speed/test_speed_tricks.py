"""Each speed trick against the obvious version."""

import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.extend.core import jaxprs_in_params

from purejaxppo import make_learner, make_train
from purejaxppo.networks.layers import Conv, Dense
from purejaxppo.speed import backend, keys, resets
from purejaxppo.speed.bundle import Bundle, scan
from purejaxppo.speed.orthogonal import orthogonal_matrices
from purejaxppo.speed.shuffle import permutations
from purejaxppo.train.collectors.assemble import with_values
from tests.helpers import KEY, assert_close, assert_same, collected, small
from tests.toys import Everything

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", [1, 2, 7, 128, 129, 131, 512, 1000, 4097, 100_003])
def test_a_shuffle_is_a_permutation_at_any_size(size):
    orders = permutations(KEY, 3, size)
    assert_same(np.sort(orders), np.tile(np.arange(size), (3, 1)))
    assert size < 7 or len({tuple(order.tolist()) for order in orders}) == 3


@pytest.mark.parametrize("size", [10, 129, 200, 512])
def test_a_shuffle_is_well_mixed(size):
    orders = np.asarray(permutations(KEY, 20_000, size))
    for place in (0, size - 1):
        assert scipy.stats.chisquare(np.bincount(orders[:, place], minlength=size)).pvalue > 1e-4
    for other in (1, 8, size // 2):  # what lies at two places is unrelated
        gaps = (orders[:, other] - orders[:, 0]) % size
        assert scipy.stats.chisquare(np.bincount(gaps, minlength=size)[1:]).pvalue > 1e-4


def test_derived_keys_never_repeat_over_seeds_and_depths():
    level, seen = jax.vmap(jax.random.key)(jnp.arange(200)), []
    for _ in range(4):
        level = jax.vmap(lambda key: keys.split(key, (8,)))(level).ravel()
        seen.append(np.asarray(jax.random.key_data(level)))
    seen = np.concatenate(seen).view(np.uint64)
    assert len(np.unique(seen)) == len(seen)


def test_draws_from_derived_keys_are_uniform_and_unrelated():
    draws = np.asarray(jax.vmap(jax.random.uniform)(keys.split(KEY, (50_000,))))
    assert scipy.stats.kstest(draws, "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.015


def test_a_bundle_opens_to_what_went_in():
    tree = {
        "exact": jnp.array([2**31 - 1, -5, 16_777_217]),
        "flag": jnp.array([[True], [False], [True]]),
        "floats": [jnp.full((3, 2), x) for x in (*range(9), jnp.nan)],
        "large": jnp.ones((3, 5, 5), bool),
        "empty": jnp.ones((3, 0)),
        "keys": (jax.random.split(KEY, 3), jax.random.split(jax.random.key(1), 3)),
    }
    bundle = Bundle.of(tree, 1)
    assert len(bundle.arrays) < len(jax.tree.leaves(tree)) / 2
    for a, b in zip(jax.tree.leaves(bundle.open()), jax.tree.leaves(tree), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert ((a == b) | (b != b)).all()


def test_a_bundled_scan_is_a_scan():
    def step(total, x):
        return total + x, {"a": total, "b": x > 1, "c": jnp.stack([x, -x]), "d": 0.5 * x}

    assert_same(scan(step, 0, jnp.arange(4)), jax.lax.scan(step, 0, jnp.arange(4)))


def test_orthogonal_matrices():
    shapes = [(4, 64), (64, 64), (64, 2), (1, 1), (400, 64), (100, 256), (4, 64)]
    matrices = orthogonal_matrices(KEY, shapes)
    for shape, matrix in zip(shapes, matrices, strict=True):
        assert matrix.shape == shape
        assert_close(np.linalg.svd(matrix, compute_uv=False), np.ones(min(shape)))
    assert not np.allclose(matrices[0], matrices[-1])


def test_orthogonal_matrices_point_every_way_alike():
    # On a sphere in three dimensions, each coordinate is uniform.
    corners = [matrix[0, 0] for matrix in np.array(orthogonal_matrices(KEY, [(3, 3)] * 300))]
    assert scipy.stats.kstest(corners, "uniform", (-1, 2)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("ours", "flaxs", "shape"),
    [
        (Dense(16), nn.Dense(16), (5, 7)),
        (Dense(2), nn.Dense(2), (5, 7)),
        (Dense(2), nn.Dense(2), (40, 7)),
        (Dense(16), nn.Dense(16), (5, 40)),
        (Dense(8), nn.Dense(8), (1024, 40)),
        (Conv(4, (3, 3), 1), nn.Conv(4, (3, 3), padding="VALID"), (2, 6, 5, 3)),
        (Conv(8, (4, 3), 2), nn.Conv(8, (4, 3), 2, padding="VALID"), (2, 9, 10, 2)),
    ],
)
@pytest.mark.parametrize("cpu", [True, False])
def test_our_layers_have_flaxs_values_and_gradients(ours, flaxs, shape, cpu, monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda: cpu)
    x = jax.random.normal(KEY, shape)
    params = jax.tree.map(lambda x: x + 0.1, flaxs.init(KEY, x))

    def figures(layer):
        loss = jax.value_and_grad(lambda *args: jnp.sin(layer.apply(*args)).sum(), (0, 1))
        return jax.jit(loss)(params, x)

    assert_close(figures(ours), figures(flaxs), atol=1e-4)


def test_the_cpus_program_has_no_convolution_sort_qr_callback_or_float64():
    train = make_train(small(num_steps=64, torso="cnn", rnn=None), env=Everything())
    exported = jax.export.export(jax.jit(train), platforms=["cpu", "cuda", "tpu"])(KEY)
    for word in ("stablehlo.convolution", "stablehlo.sort", "custom_call", "f64"):
        assert word not in exported.mlir_module()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_accelerators_program_lowers_without_callback_or_float64(dtype, monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda: False)
    train = make_train(small(env="Breakout-MinAtar", num_steps=64, torso="cnn", dtype=dtype))
    export = jax.export.export(jax.jit(jax.vmap(train)), platforms=["cuda", "tpu"])
    text = export(jax.random.split(KEY, 2)).mlir_module()
    assert "stablehlo.convolution" in text
    assert ("bf16" in text) == (dtype == "bfloat16")
    for word in ("stablehlo.sort", "custom_call", "f64"):
        assert word not in text


@pytest.mark.parametrize("num_steps", [32, 31], ids=["refills between spans", "direct resets"])
def test_the_accelerators_code_trains_as_the_cpus_does(num_steps, monkeypatch):
    """So the pool of resets gives each episode the start that a direct reset gives it."""
    cfg = small(3, env="CartPole-v1", num_envs=20, num_steps=num_steps)
    monkeypatch.setattr(resets, "_CHEAP_BYTES", 0)
    monkeypatch.setattr(resets, "_LIGHT_OPERATIONS", 0)

    def outcome():
        out = jax.jit(jax.vmap(make_train(cfg)))(jax.random.split(KEY, 2))
        return (
            out.policy.params,
            out.metrics.episode_count,
            out.state.episodes.instances.current.obs,
        )

    on_cpu = outcome()
    monkeypatch.setattr(backend, "is_cpu", lambda: False)
    assert on_cpu[1].min() > 8  # more than one refill
    assert_close(outcome(), on_cpu, atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"rnn": "lstm", "share_agents": False}])
def test_an_accelerator_values_the_last_observations_as_a_cpu_does(settings, monkeypatch):
    cfg = small(max_episode_steps=3, **settings)
    learner, state, rollout = collected(cfg, env=Everything(num_agents=2))
    assert rollout.truncated[:-1].any()
    monkeypatch.setattr(backend, "is_cpu", lambda: False)
    blank = rollout.replace(next_value=jnp.zeros_like(rollout.value))
    found, _ = jax.jit(lambda: with_values(learner.policy(state), blank))()
    assert_close(found.next_value, rollout.next_value)


def decisions(program):
    """How often a loop of unknown length or a branch is reached."""
    return sum(
        (step.primitive.name in ("while", "cond"))
        + (step.params["length"] if step.primitive.name == "scan" else 1)
        * sum(map(decisions, jaxprs_in_params(step.params)))
        for step in program.eqns
    )


@pytest.mark.parametrize(
    ("name", "waits"), [("CartPole-v1", 0), ("Breakout-MinAtar", 0), ("Freeway-MinAtar", 8)]
)
def test_an_accelerator_waits_only_to_refill_a_pool_of_costly_resets(name, waits, monkeypatch):
    def found():
        learner = make_learner(small(env=name, num_steps=32))
        return decisions(jax.make_jaxpr(learner.collect)(jax.eval_shape(learner.init, KEY)).jaxpr)

    assert found() == 33  # a CPU refills its pool on demand, and loops over the last observations
    monkeypatch.setattr(backend, "is_cpu", lambda: False)
    assert found() == waits


def test_a_suite_is_imported_without_its_plotting_libraries_but_can_still_draw():
    code = """
import sys, jax, purejaxppo
env = purejaxppo.make_env("Catch-bsuite")
assert not {"seaborn", "matplotlib.pyplot", "pandas", "brax", "distrax"} & set(sys.modules)
figure, _ = env.env.render(env.reset(jax.random.key(0))[0], env.params)
import matplotlib.pyplot
assert figure is matplotlib.pyplot.gcf()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
