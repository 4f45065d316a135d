"""The share of actions at their bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnax.environments import spaces

from purejaxppo import make_train
from purejaxppo.envs.actions import saturation
from purejaxppo.maths.distributions import Beta, Gaussian, Mixed, MultiCategorical, SquashedGaussian
from tests.helpers import KEY, assert_close, small
from tests.toys import Counter

NORMAL = Gaussian(None, None)


@pytest.mark.parametrize(
    ("dist", "sample", "wanted"),
    [
        (NORMAL, [-3, 0.98, 0.995, 1.5], 3 / 4),
        (SquashedGaussian(None, None), [-3, 0.98, 0.995, 1.5], 1 / 4),  # tanh 3 is 0.995
        (Beta(None, None), [0.001, 0.5, 0.992, 0.999], 2 / 4),
        (Mixed(NORMAL, MultiCategorical(np.zeros((2, 3)))), [-3, 0, 0, 0, 2, 2], 1 / 4),
    ],
)
def test_each_distribution_is_measured_on_the_unit_scale(dist, sample, wanted):
    assert_close(saturation(dist, np.array(sample), np.full(4, 2.0), np.full(4, 10.0)), wanted)


def test_only_components_that_can_reach_and_leave_a_bound_count():
    low, high = np.array([[3, np.inf], [-np.inf, 7], [-np.inf, np.inf], [5, 5]]).T
    samples = np.array([[2, 8, 99, 9], [4, 7, -99, 9], [4, -2, 0, 0]])
    assert_close(saturation(NORMAL, samples, low, high), [1, 1 / 2, 0])


class Computed:
    reset, step = Counter().reset, Counter().step

    @property
    def action_space(self):
        return spaces.Box(jnp.zeros(2), jnp.full(2, jnp.inf), (2,))


@pytest.mark.parametrize(
    ("env", "has_one"),
    [
        (Counter(action_space=Box(-np.inf, np.inf, (2,))), False),
        (Counter(action_space=Dict(a=Box(0, np.inf), b=Box(-np.inf, np.inf), c=Discrete(2))), True),
        (Computed(), True),
    ],
)
def test_without_a_finite_bound_there_is_no_such_metric(env, has_one):
    metrics = jax.eval_shape(make_train(small(), env=env), KEY).metrics
    assert (metrics.action_saturation is not None) == has_one
