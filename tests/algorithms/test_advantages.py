import jax.numpy as jnp
import numpy as np
import pytest

from purejaxppo import gae
from purejaxppo.algorithms.priors import coming_endings
from purejaxppo.algorithms.scaling import running_returns
from tests.helpers import assert_close, assert_same


def estimate(reward, value, next_value, terminated, truncated, gamma, lam, weight=1.0):
    floats = [jnp.array(x, float) for x in (reward, value, next_value)]
    return gae(
        *floats, *(jnp.array(x, bool) for x in (terminated, truncated)), gamma, lam, weight=weight
    )


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(0, 1, 10), (1, 0, 1), (1, 1, 1)])
def test_only_a_truncation_bootstraps_and_not_from_the_next_episode(terminated, truncated, target):
    _, targets = estimate([1, 0], [0, 100], [10, 0], [terminated, 0], [truncated, 0], 0.9, 0.95)
    assert_close(targets[0], target)


def test_a_truncation_cuts_the_trace():
    advantages, _ = estimate([1, 1, 1], [0, 0, 0], [0, 4, 0], [0, 0, 0], [0, 1, 0], 0.5, 0.5)
    assert_close(advantages, [1.75, 3, 1])


def test_vtrace_by_hand():
    # Errors 1 and 2; the second step's target moves by only half of its error.
    advantages, targets = estimate(
        [1, 2], [0, 0], [0, 0], [0, 0], [0, 0], 1, 1, jnp.array([0.25, 0.5])
    )
    assert_close(advantages, [2, 2])
    assert_close(targets, [0.5, 1])


@pytest.mark.parametrize("seed", range(5))
def test_vtrace_against_the_papers_sum(seed):
    random, n = np.random.default_rng(seed), 12
    reward, value = random.normal(size=n), random.normal(size=n + 1)
    rho, gamma, lam = np.minimum(1, random.lognormal(size=n)), 0.9, 0.8
    error = rho * (reward + gamma * value[1:] - value[:-1])
    v = value + [
        sum(gamma ** (t - s) * np.prod(lam * rho[s:t]) * error[t] for t in range(s, n))
        for s in range(n + 1)
    ]
    never = np.zeros(n)
    advantages, targets = estimate(reward, value[:-1], value[1:], never, never, gamma, lam, rho)
    assert_close(targets, v[:-1])
    assert_close(advantages, reward + gamma * (lam * v[1:] + (1 - lam) * value[1:]) - value[:-1])


def test_the_running_return_restarts_with_each_episode():
    last, each = running_returns(jnp.zeros(()), jnp.ones(4), jnp.array([0, 0, 1, 0], bool), 0.5)
    assert_close(each, [1, 1.5, 1.75, 1])
    assert last == 1


def test_an_endings_label_reaches_back_within_its_episode_and_horizon():
    ending = jnp.array([0, 0, 0, 1, 2, 0, 0, 3, 3])
    done = jnp.array([0, 0, 0, 1, 1, 0, 1, 0, 0], bool)
    assert_same(coming_endings(ending, done, 3), [0, 1, 1, 1, 2, 0, 0, 0, 0])
