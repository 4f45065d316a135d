import math

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Text

from purejaxppo.envs.actions import bounds_of, read_action_space
from purejaxppo.maths.distributions import Beta, Categorical, Gaussian, SquashedGaussian
from tests.helpers import KEY, assert_close, assert_same, is_finite


def beta(x):
    return 1 + jnp.exp(x[:, :2]), 1 + jnp.exp(x[:, 2:4])


# Each from the same raw numbers [batch, 12]: ours, and distrax's.
FAMILIES = {
    "few choices": (
        lambda x: Categorical.from_logits(x[:, :3]),
        lambda x: distrax.Categorical(logits=x[:, :3]),
    ),
    "many choices": (Categorical.from_logits, lambda x: distrax.Categorical(logits=x)),
    "multi": (
        read_action_space(MultiDiscrete([4, 4, 4])).distribution,
        lambda x: distrax.Independent(distrax.Categorical(logits=x.reshape(-1, 3, 4)), 1),
    ),
    "gaussian": (
        lambda x: Gaussian(x[:, :2], x[:, 2:4] / 2),
        lambda x: distrax.MultivariateNormalDiag(x[:, :2], jnp.exp(x[:, 2:4] / 2)),
    ),
    "beta": (lambda x: Beta(*beta(x)), lambda x: distrax.Independent(distrax.Beta(*beta(x)), 1)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients_are_distraxs(family):
    ours, theirs = FAMILIES[family]
    x, y = jax.random.normal(KEY, (2, 5, 12))
    action = ours(x).sample(KEY)

    def figures(make, kl):
        def of(x):
            return make(x).log_prob(action), make(x).entropy(), getattr(make(y), kl)(make(x))

        return jax.jit(lambda x: (of(x), jax.jacrev(of)(x), jax.hessian(lambda x: of(x)[2][0])(x)))(
            x
        )

    assert_close(figures(ours, "kl"), figures(theirs, "kl_divergence"), atol=2e-4, rtol=2e-4)
    assert_close(ours(x).mode(), theirs(x).mode(), atol=1e-4)
    assert_close(ours(x).to_distrax().log_prob(action), theirs(x).log_prob(action), atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_noise_drawn_ahead_gives_samples_of_the_right_distribution(family):
    dist = FAMILIES[family][0](jax.random.normal(KEY, (2, 12)))
    samples = jax.vmap(dist.draw)(dist.noise(KEY, (20_000,)))
    assert_close(-jax.vmap(dist.log_prob)(samples).mean(0), dist.entropy(), atol=0.04)


def test_a_gaussian_is_clipped_for_the_environment_only():
    space = Box(-1, 1, (1,))
    dist, sample = Gaussian(jnp.zeros(1), jnp.zeros(1)), jnp.array([2.5])
    assert read_action_space(space).for_env(dist.unit(sample), *bounds_of(space)) == 1
    assert_close(dist.log_prob(sample), -4.0439, atol=1e-4)


def test_the_unit_scale_maps_to_finite_bounds_and_leaves_others_alone():
    huge = np.finfo(np.float32).max
    low, high = np.float32([[2, -np.inf], [0, -huge]]), np.float32([[6, np.inf], [np.inf, huge]])
    space = Box(low, high)
    action = read_action_space(space).for_env(jnp.array([0.5, 7, -3, 7]), *bounds_of(space))
    assert_same(action, [[5, 7], [0, 7]])


def test_a_masked_action_has_probability_zero_everywhere():
    choices, mask = read_action_space(Discrete(4)), jnp.array([1, 0, 1, 0], bool)
    dist = choices.distribution(jnp.zeros(4), mask)
    assert_close(dist.entropy(), math.log(2))
    tempted = choices.distribution(jnp.array([0.0, 50.0, 1.0, 50.0]), mask)
    assert tempted.mode() == 2
    assert set(jax.vmap(tempted.draw)(tempted.noise(KEY, (1000,))).tolist()) == {0, 2}
    assert_close(dist.kl(tempted), math.log(1 + math.e) - 0.5 - math.log(2))

    def loss(logits, mask):
        now = choices.distribution(logits, mask)
        return 100 * (now.entropy() + now.kl(dist) + dist.kl(now)) + now.log_prob(jnp.array(0))

    gradient = jax.grad(loss)(jnp.arange(4.0), mask)
    assert is_finite(gradient)
    assert_same(gradient[1::2], [0, 0])


def test_multi_discrete_choices_of_different_sizes():
    choices = read_action_space(MultiDiscrete([2, 3], start=[10, -1]))
    dist = choices.distribution(jnp.zeros(5))
    assert_close(dist.log_prob(jnp.array([1, 2])), -math.log(6))
    assert_same(choices.for_env(jnp.array([1, 2])), [11, 1])
    none_legal = choices.distribution(jnp.zeros(5), jnp.zeros(5, bool))
    assert_close(none_legal.entropy(), math.log(6))
    assert_same(jax.vmap(none_legal.draw)(none_legal.noise(KEY, (500,))).max(0), [1, 2])


def test_a_squashed_gaussian():
    dist, x = SquashedGaussian(jnp.array([0.3]), jnp.array([-0.5])), jnp.array([0.8])
    theirs = distrax.Transformed(distrax.Normal(0.3, math.exp(-0.5)), distrax.Tanh())
    assert_close(dist.log_prob(x), theirs.log_prob(jnp.tanh(0.8)), atol=1e-4)
    assert is_finite(dist.log_prob(jnp.array([40.0])))
    entropy = jax.vmap(dist.entropy)(jax.random.split(KEY, 20_000)).mean()
    samples = theirs.sample(seed=KEY, sample_shape=20_000)
    assert_close(entropy, -theirs.log_prob(samples).mean(), atol=0.02)


def test_a_beta_is_finite_at_its_bounds():
    dist = Beta(jnp.array([2.0, 2.0]), jnp.array([3.0, 3.0]))
    assert is_finite(dist.log_prob(jnp.array([0.0, 1.0])))
    assert_close(dist.std(), [0.4, 0.4])
    assert_close(Beta(jnp.ones(1), jnp.ones(1)).mode(), [0.5])


@pytest.mark.parametrize("space", [Text(3), Box(0, 5000, (2,), np.int32), 3])
def test_other_action_spaces_are_refused(space):
    with pytest.raises(ValueError, match="action_space must be"):
        read_action_space(space)


def test_rounding_alone_gives_next_to_no_kl():
    logits = jax.random.normal(KEY, (100, 18))
    kl = Categorical.from_logits(logits).kl(Categorical.from_logits(logits + 0.3))
    assert jnp.abs(kl).max() < 1e-10
