"""Roach's exploration prior."""

import math

import distrax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from purejaxppo import TimeStep
from purejaxppo.algorithms.priors import Priors
from purejaxppo.envs.actions import BoxActions, read_action_space
from purejaxppo.maths.distributions import Beta, Gaussian
from tests.helpers import assert_close, probe, small, trained

LEANING = distrax.Categorical(probs=np.array([0.9, 0.1]))
FROM_UNIFORM = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)


class Crash:
    """Every fourth step is an ending with label 1. Nothing is paid."""

    action_space = Discrete(2)
    exploration_priors = {1: LEANING}

    def reset(self, key):
        return 0, TimeStep(obs=jnp.eye(5)[0])

    def step(self, key, time, action):
        return time + 1, TimeStep(obs=jnp.eye(5)[time + 1], terminated=time == 3, ending=1)


def test_the_term_is_a_mean_over_all_samples_within_the_rollout():
    cfg = small(lr=0, num_steps=10, explore_coef=1.0, explore_steps=3)
    kl = trained(cfg, env=Crash()).metrics.info["explore_kl"]
    assert_close(kl, FROM_UNIFORM * 6 / 10, atol=0.01)


@pytest.mark.parametrize("algorithm", ["ppo", "trpo"])
def test_the_prior_pulls_only_the_last_steps(algorithm):
    cfg = probe(explore_coef=1.0, explore_steps=2, ent_coef=0.02, normalize_advantages=None)
    policy = trained(cfg.replace(algorithm=algorithm), env=Crash()).policy
    first = [policy.distribution(obs)[0].probs[0] for obs in jnp.eye(5)[:4]]
    assert_close(jnp.array(first), [0.5, 0.5, 0.9, 0.9], atol=0.06)


def test_each_label_has_its_prior_and_may_leave_dimensions_free():
    whole = distrax.MultivariateNormalDiag(jnp.array([1.0, 3.0]), jnp.ones(2))
    priors = Priors(
        {5: whole, 2: {1: distrax.Normal(2.0, 1.0)}}, read_action_space(Box(0, 1, (2,)))
    )
    dist = Gaussian(jnp.zeros((4, 2)), jnp.zeros((4, 2)))
    assert_close(priors.kl(dist, jnp.array([0, 5, 2, 9])), [0, 5, 2, 0])


def test_beta_and_multi_discrete_priors():
    slow, dist = distrax.Beta(1.0, 2.5), Beta(jnp.array([2.0, 9.0]), jnp.array([3.0, 1.5]))
    priors = Priors({1: {0: slow}}, BoxActions((2,), True, "beta"))
    assert_close(priors.kl(dist, jnp.array(1)), distrax.Beta(2.0, 3.0).kl_divergence(slow))
    choices = read_action_space(MultiDiscrete([3, 2]))
    kl = Priors({1: {1: LEANING}}, choices).kl(choices.distribution(jnp.zeros(5)), jnp.array(1))
    assert_close(kl, FROM_UNIFORM)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({0: LEANING}, "labels from 1"),
        ({1: distrax.Normal(0.0, 1.0)}, "policy's family"),
        ({1: distrax.Categorical(logits=np.zeros(3))}, "shape"),
        ({1: distrax.Categorical(probs=np.array([1.0, 0.0]))}, "probability 0"),
        ({1: {4: LEANING}}, "dimensions"),
    ],
)
def test_a_bad_prior_is_refused(priors, message):
    with pytest.raises(ValueError, match=message):
        Priors(priors, read_action_space(Discrete(2)))
