"""Statistics over runs, after Agarwal et al. (arXiv 2108.13264).

A stratum is one environment's scores, with the seeds along the last axis.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

_RESAMPLES = 2000
_LARGEST_BATCH = 2**22  # resampled numbers in memory at once


class Estimate(NamedTuple):
    """With its 95% interval, which is NaN where there is only one seed."""

    value: Any
    low: Any
    high: Any


def middle(*strata: np.ndarray, axis: int) -> np.ndarray:
    """The interquartile mean: that of the middle half of all scores."""
    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)


def iqm(strata: Sequence[np.ndarray]) -> Estimate:
    """`middle`, with its interval."""
    return _bootstrapped(middle, strata)


def mean(strata: Sequence[np.ndarray]) -> Estimate:
    """Of the strata's means."""
    return _bootstrapped(lambda *xs, axis: np.mean([x.mean(axis) for x in xs], 0), strata)


def median(strata: Sequence[np.ndarray]) -> Estimate:
    """Of the strata's means."""
    return _bootstrapped(lambda *xs, axis: np.median([x.mean(axis) for x in xs], 0), strata)


def optimality_gap(strata: Sequence[np.ndarray]) -> Estimate:
    """By how much the scores fall short of 1, on average."""
    return mean([np.maximum(1 - stratum, 0) for stratum in strata])


def performance_profile(strata: Sequence[np.ndarray], thresholds: np.ndarray) -> Estimate:
    """For each threshold, the share of the runs that score above it."""
    return mean([stratum > thresholds[:, None] for stratum in strata])


def probability_of_improvement(
    ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]
) -> Estimate:
    """The chance that a run of ours beats one of theirs in a random stratum. A tie counts half."""

    def chance(*both: np.ndarray, axis: int) -> np.ndarray:
        shares = [
            stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic
            / (x.shape[axis] * y.shape[axis])
            for x, y in zip(both[: len(ours)], both[len(ours) :], strict=True)
        ]
        return np.mean(shares, axis=0)

    return _bootstrapped(chance, [*ours, *theirs])


def _bootstrapped(statistic: Callable, strata: Sequence[np.ndarray]) -> Estimate:
    """SciPy resamples each of its samples apart from the others, which is what stratifies."""
    strata = [np.asarray(stratum, float) for stratum in strata]
    value = statistic(*strata, axis=-1)
    if min(stratum.shape[-1] for stratum in strata) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    batch = max(_LARGEST_BATCH // sum(stratum.size for stratum in strata), 1)
    found = stats.bootstrap(
        strata, statistic, n_resamples=_RESAMPLES, batch=batch, axis=-1, method="percentile", rng=0
    )
    return Estimate(value, *found.confidence_interval)
