import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purejaxppo.algorithms.loss import policy_loss, value_loss
from purejaxppo.maths.statistics import Moments, explained_variance, masked_mean, standardize, sums
from tests.helpers import assert_close, assert_same


def everything(x):
    return jnp.ones(len(x), bool)


@pytest.mark.parametrize("size", [1, 100, 8192, 32768, 1_000_000])
def test_sums_are_accurate_at_any_size(size):
    x = np.random.default_rng(0).uniform(size=size).astype(np.float32)
    assert_close(sums({"a": x, "b": 2 * x})["b"], 2 * x.sum(dtype=float))


def test_a_masked_mean_and_its_gradient_ignore_what_is_masked():
    x, mask = jnp.array([1.0, jnp.nan, 3.0]), jnp.array([True, False, True])
    assert masked_mean(x, mask) == 2
    assert_same(jax.grad(masked_mean)(x, mask), [0.5, 0, 0.5])
    assert masked_mean(x, jnp.zeros(3, bool)) == 0
    assert_close(standardize(x, mask)[::2], [-1, 1])


def test_explained_variance():
    target = jnp.array([0.0, 2.0, 4.0])
    assert_close(explained_variance(target / 2, target, everything(target)), 0.75)
    assert explained_variance(target, jnp.ones(3), everything(target)) == 0


def test_running_moments_equal_those_of_all_the_samples():
    random = np.random.default_rng(0)
    x = random.normal(np.arange(5)[:, None, None], 2, (5, 40, 3))
    mask = random.uniform(size=(5, 40)) < 0.7
    moments = Moments.create((3,))
    for batch in zip(x, mask, strict=True):
        moments = moments.update(*map(jnp.asarray, batch))
    assert_close((moments.mean, moments.var), (x[mask].mean(0), x[mask].var(0)))


def test_booleans_have_the_moments_of_their_floats():
    rng = np.random.default_rng(0)
    flags, mask = rng.random((50, 3, 4)) < [0, 0.02, 0.5, 1], rng.random((50, 3)) < 0.8
    found = Moments.create((4,)).update(flags, mask, 1.0, lambda x: x.astype(jnp.float32))
    assert_close((found.mean, found.var), (flags[mask].mean(0), flags[mask].var(0)))


def test_moments_by_channel_pool_the_positions():
    x = np.random.default_rng(0).normal(size=(6, 4, 4, 2))
    moments = Moments.create((2,)).update(jnp.asarray(x), everything(x))
    assert_close(moments.var, x.reshape(-1, 2).var(0))


def test_moments_still_move_after_ten_billion_samples():
    old = Moments(mean=jnp.float32(1), var=jnp.float32(1), count=jnp.float32(1e10))
    x = jnp.array([-1.0, 7.0] * 8)
    new = old.update(x, everything(x))
    assert 1 < new.mean < 1.001
    assert 1 < new.var < 1.001


def test_moving_averages_are_debiased():
    first, second = jnp.array([2.0, 4.0]), jnp.array([10.0, 10.0])
    moments = Moments.create().update(first, everything(first), 0.5)
    assert_close((moments.mean, moments.var), (3, 1))
    assert_close(moments.update(second, everything(second), 0.5).mean, (0.5 * 3 + 10) / 1.5)


def test_moments_survive_an_overflow_and_an_empty_batch():
    moments, x = Moments.create(), jnp.array([1e30, -1e30])
    assert_same(moments.update(x, everything(x)), moments)
    assert_same(moments.update(jnp.ones(2), jnp.zeros(2, bool)), moments)


@pytest.mark.parametrize(("x", "scale"), [([1, 5], 2), ([-3, -3], 3), ([0, 0], 1)])
def test_the_scale_of_a_constant_does_not_blow_it_up(x, scale):
    assert Moments.create().update(jnp.array(x, float), everything(x)).scale == scale


def test_the_policy_loss_and_its_gradient():
    ratio, advantage = jnp.array([1.5, 1.5, 0.5, 0.5, 1.0]), jnp.array([2.0, -2, 2, -2, 2])
    assert_close(policy_loss(ratio, advantage, 0.2), [-2.4, 3, -1, 1.6, -2])
    gradient = jax.grad(lambda ratio: policy_loss(ratio, advantage, 0.2).sum())(ratio)
    assert_close(gradient, [0, 2, -2, 0, -2])
    assert_close(policy_loss(ratio, advantage, None), [-3, 3, -1, 1, -2])


def test_the_value_loss_and_its_gradient():
    value, old, target = jnp.array([2.0, -2.0, 0.25]), jnp.zeros(3), jnp.full(3, 3.0)
    assert_close(value_loss(value, old, target, None), [0.5, 12.5, 3.78125])
    assert_close(value_loss(value, old, target, 0.5), [3.125, 12.5, 3.78125])
    gradient = jax.grad(lambda value: value_loss(value, old, target, 0.5).sum())(value)
    assert_close(gradient, [0, -5, -2.75])
