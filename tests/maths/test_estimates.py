import numpy as np

from purejaxppo.maths import estimates
from purejaxppo.maths.estimates import iqm, probability_of_improvement
from tests.helpers import assert_close


def test_the_interquartile_mean_ignores_the_outer_quarters():
    assert iqm([np.array([1000, 3, -50, 1, 2, 6, 0, 7])]).value == 3


def test_resampling_stays_within_each_environment():
    """Pooled, these would have an interval from 0 to 10."""
    assert iqm([np.zeros(4), np.full(4, 10.0)]) == (5, 5, 5)


def test_one_seed_has_no_interval():
    assert_close(np.array(iqm([np.array([4.0])])), [4, np.nan, np.nan], nan=True)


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


def test_values_and_intervals_are_rliables():
    """rliable 1.2 gave these for the same numbers. It cannot be imported beside pandas 3."""
    chance = np.random.default_rng(0)
    ours = list((chance.gamma(2, 0.3, (10, 5)) + np.arange(5) / 10).T)
    theirs = list(chance.gamma(2, 0.3, (10, 5)).T)
    profile = np.transpose(estimates.performance_profile(ours, np.array([0.5, 1.0])))
    for found, wanted in [
        (estimates.median(ours), [0.754319, 0.612298, 0.95897]),
        (iqm(ours), [0.690995, 0.595656, 0.80196]),
        (estimates.mean(ours), [0.764, 0.665907, 0.865307]),
        (estimates.optimality_gap(ours), [0.328099, 0.268511, 0.390639]),
        (profile[0], [0.72, 0.62, 0.82]),
        (profile[1], [0.24, 0.14, 0.36]),
        (probability_of_improvement(ours, theirs), [0.614, 0.504, 0.72405]),
    ]:
        assert_close(found[0], wanted[0], atol=1e-6)
        assert_close(np.array(found[1:]), wanted[1:], atol=0.021)  # other resamples
