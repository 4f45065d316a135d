import numpy as np

from purejaxppo.maths.estimates import iqm, probability_of_improvement
from tests.helpers import assert_close


def test_the_interquartile_mean_ignores_the_outer_quarters():
    assert iqm([np.array([1000, 3, -50, 1, 2, 6, 0, 7])]).value == 3


def test_resampling_stays_within_each_environment():
    """Pooled, these would have an interval from 0 to 10."""
    assert iqm([np.zeros(4), np.full(4, 10.0)]) == (5, 5, 5)


def test_one_seed_has_no_interval():
    assert_close(np.array(iqm([np.array([4.0])])), [4, np.nan, np.nan])


def test_the_interval_covers_the_truth_about_95_times_in_100():
    _, low, high = iqm([np.random.default_rng(0).normal(size=(400, 20))])
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.98


def test_probability_of_improvement_by_hand():
    # In the first environment: of 6 pairs, 4 are won and 1 is tied. In the second, none.
    ours, theirs = [[2, 4, 5], [0, 0]], [[2, 3], [1, 2]]
    found = probability_of_improvement(ours, theirs)
    assert found.value == (4.5 / 6 + 0) / 2
    assert 0 <= found.low < found.value < found.high <= 0.5
    assert probability_of_improvement(theirs, ours).value == 1 - found.value
