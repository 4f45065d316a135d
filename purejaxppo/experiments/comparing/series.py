"""`Series`: the seeds of one setting in one environment, be they a run's or a sweep's."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from purejaxppo.config.validators import unknown_name
from purejaxppo.viz import POINTS

SCORE = "score"  # the metric that only a sweep has: its evaluation after training
_RETURNS = (SCORE, "episode_return", "eval_return")


class Curve(NamedTuple):
    steps: np.ndarray  # [points]
    values: np.ndarray  # [seeds, points], and NaN where a seed has nothing new


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    source: Path
    setting: Hashable  # the same for one setting of a sweep in all its environments
    env: str
    settings: Mapping[str, Any]  # all of them, by the names that a sweep uses
    swept: tuple[str, ...]
    diverged: np.ndarray  # [seeds]
    scores: np.ndarray | None  # [seeds]
    metrics: Callable[[], Sequence[str]]
    read: Callable[[str], Curve]
    label: str = ""

    def curve(self, metric: str) -> Curve:
        """Without gaps, and from where every seed has a value to where the last new one came."""
        if metric not in self.metrics():
            raise ValueError(f"{self.source}: {unknown_name('metric', metric, self.metrics())}")
        steps, values = self.read(metric)
        new = np.isfinite(values).any(axis=0)
        values = pd.DataFrame(values[:, new]).ffill(axis=1).to_numpy(float)
        known = np.isfinite(values).all(axis=0)
        return Curve(steps[new][known], values[:, known])


def by_env(series: Sequence[Series]) -> dict[str, list[Series]]:
    found = defaultdict(list)
    for one in series:
        found[one.env].append(one)
    return found


def usual_metric(series: Sequence[Series], scored: bool) -> str:
    """With `scored`, the sweeps' scores if they were all taken after equal training."""
    lengths = {(x.env, x.settings["total_timesteps"]) for x in series}
    if scored and len(lengths) == len(by_env(series)) and all(x.scores is not None for x in series):
        return SCORE
    shared = (name for name in _RETURNS[1:] if all(name in x.metrics() for x in series))
    return next(shared, _RETURNS[1])


def at_same_steps(curves: Sequence[Curve], smooth: int, until: float = np.inf) -> list[Curve]:
    """Each is interpolated within its own span, and then averaged over its last `smooth` points."""
    spans = [curve.steps for curve in curves if curve.steps.size]
    grid = spans[0] if spans else np.zeros(0)
    if not all(np.array_equal(steps, grid) for steps in spans):
        ends = [step for steps in spans for step in steps[[0, -1]]]
        grid = np.union1d(np.linspace(min(ends), max(ends), POINTS).round(), ends)
    if np.isfinite(until):
        grid = np.append(grid[grid < until], until)

    def one(curve: Curve) -> Curve:
        if not curve.steps.size:
            return curve
        steps = grid[(curve.steps[0] <= grid) & (grid <= curve.steps[-1])]
        values = np.array([np.interp(steps, curve.steps, row) for row in curve.values])
        if smooth > 1:
            values = pd.DataFrame(values.T).rolling(smooth, min_periods=1).mean().to_numpy().T
        return Curve(steps, values)

    return list(map(one, curves))


class Finals(NamedTuple):
    """One number for each seed of each series in an environment."""

    step: int | None  # at which they are compared. Scores come after each one's own training
    values: dict[Series, np.ndarray]


def finals(series: Sequence[Series], metric: str, smooth: int, step: int | None) -> Finals:
    """By default, at the last step that all have reached. A diverged run has the lowest return."""
    if metric == SCORE:
        if step is not None or any(x.scores is None for x in series):
            raise ValueError(
                "Only a sweep has a score, and only after training. Compare by episode_return, "
                "or under eval_every by eval_return."
            )
        values = {x: np.asarray(x.scores) for x in series}
    else:
        curves = [x.curve(metric) for x in series]
        for one, curve in zip(series, curves, strict=True):
            if not curve.steps.size:
                raise ValueError(f"{one.source} has no value of {metric} yet: try another metric.")
        first, last = max(x.steps[0] for x in curves), min(x.steps[-1] for x in curves)
        if not first <= (step := int(last) if step is None else step) <= last:
            raise ValueError(
                f"In {series[0].env}, step {step:,} is not one at which all have a value of "
                f"{metric}: one has none before {first:,}, and one none after {last:,}."
            )
        each = at_same_steps(curves, smooth, step)
        values = {one: curve.values[:, -1] for one, curve in zip(series, each, strict=True)}
    if metric in _RETURNS:
        floor = min(x.min() for x in values.values())
        whole = {one: x for one, x in values.items() if len(x) == len(one.diverged)}
        values |= {one: np.where(one.diverged, floor, x) for one, x in whole.items()}
    return Finals(step, values)
