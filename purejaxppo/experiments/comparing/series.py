"""`Series`: the seeds of one setting in one environment, be they a run's or a sweep's."""

import contextlib
import dataclasses
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from purejaxppo.config.validators import unknown_name
from purejaxppo.experiments.cache import compilation_cache_on
from purejaxppo.experiments.logs.thinning import PER_EPISODE, POINTS, Thinned
from purejaxppo.experiments.saving.scoring import Scoring
from purejaxppo.train.league import Entrant, are_tied, standings

SCORE = "score"  # the metric that is no curve: the evaluation after training
_ENOUGH_EPISODES = 100  # for a final figure from training, if its last fifth has so many
_RETURNS = (SCORE, "episode_return", "eval_return")


class Curve(NamedTuple):
    steps: np.ndarray  # [points]
    values: np.ndarray  # [seeds, points], and NaN where a seed has nothing new
    weights: np.ndarray | None = (
        None  # of each value in a mean. By default, the steps that it covers
    )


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
    scoring: Scoring | None = None  # of the scores
    standings: np.ndarray | None = None  # [seeds], which rank it within its sweep, in their place
    entrant: Callable[[], Entrant] | None = None
    label: str = ""

    def curve(self, metric: str) -> Curve:
        if metric not in self.metrics():
            raise ValueError(f"{self.source}: {unknown_name('metric', metric, self.metrics())}")
        return self.read(metric)


def by_env(series: Sequence[Series]) -> dict[str, list[Series]]:
    found = defaultdict(list)
    for one in series:
        found[one.env].append(one)
    return found


def usual_metric(series: Sequence[Series], final: bool, step: int | None = None) -> str:
    """For `final` figures, the scores if they were all taken after equal training."""
    lengths = {(x.env, x.settings["total_timesteps"]) for x in series}
    name = names.pop() if len(names := {x.settings["score"] for x in series}) == 1 else None
    alike = len(lengths) == len(by_env(series)) and not names
    if final and step is None and alike and all(x.scores is not None for x in series):
        return SCORE
    training, evaluation = (
        f"{x}_info/{name}" if name and final else f"{x}_return" for x in ("episode", "eval")
    )
    # Against itself, a player's mean return in training is always 0.
    games = any(x.settings["eval_opponent"] or x.env.startswith("pgx/") for x in series)
    wanted = [evaluation, training] if games else [training, evaluation]
    if final and step is None and all(_has_values(x, evaluation) for x in series):
        return evaluation
    metric = next((x for x in wanted if all(x in one.metrics() for one in series)), training)
    if games and metric != evaluation:
        warnings.warn("Without eval_every, a game's curves are those of self-play.", stacklevel=1)
    return metric


def _has_values(one: Series, metric: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(np.isfinite(one.curve(metric).values).any())
    return False


def at_same_steps(
    series: Sequence[Series], metric: str, smooth: int, until: int | None = None
) -> list[Curve]:
    """At most about `POINTS` each, within its own span, and averaged over the last `smooth`.

    A logged value is a mean over the steps since the one before. So each point is a mean over a
    stretch, the same for all. Evaluations are of single moments, and are interpolated.
    """
    curves, moments = [one.curve(metric) for one in series], metric.startswith("eval_")
    if moments:
        curves = [_with_values(curve) for curve in curves]
    spans = [curve.steps for curve in curves if curve.steps.size] or [np.ones(1)]
    if until is None and all(np.array_equal(steps, spans[0]) for steps in spans):
        ends = spans[0][Thinned(len(spans[0])).ends - 1]
        starts = np.append(0, ends[:-1])
    else:
        last = until or max(steps[-1] for steps in spans)
        coarsest = max(np.diff(steps, prepend=0).max() for steps in spans)
        width = max(last / POINTS, 1 if moments else coarsest)
        ends = np.union1d(np.arange(last, 0, -width).round(), [steps[-1] for steps in spans])
        ends = ends[ends <= last]
        starts = np.maximum(ends - width, 0)

    def one(curve: Curve) -> Curve:
        if not curve.steps.size:
            return curve
        own = (curve.steps[0] <= ends) & (ends <= curve.steps[-1])
        if moments:
            values = np.array([np.interp(ends[own], curve.steps, row) for row in curve.values])
        else:
            values = _means(curve, starts[own], ends[own])
        steps, values, _ = _with_values(Curve(ends[own], values), holding=not moments)
        if smooth > 1:
            values = pd.DataFrame(values.T).rolling(smooth, min_periods=1).mean().to_numpy().T
        return Curve(steps, values)

    return list(map(one, curves))


def _means(curve: Curve, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """[seeds, stretches], from running sums. A stretch without a value has NaN."""
    edges, known = np.append(0, curve.steps), np.isfinite(curve.values)
    weights = known * (np.diff(edges) if curve.weights is None else curve.weights).astype(float)

    def within(amounts: np.ndarray) -> np.ndarray:
        sums = np.pad(amounts.cumsum(axis=1), ((0, 0), (1, 0)))
        return np.array([np.interp(ends, edges, x) - np.interp(starts, edges, x) for x in sums])

    weight = within(weights)
    return within(np.where(known, curve.values, 0) * weights) / np.where(weight > 0, weight, np.nan)


def _with_values(curve: Curve, holding: bool = False) -> Curve:
    """From where every seed has a value. `holding` keeps the points at which none has a new one."""
    new = np.isfinite(curve.values).any(axis=0) | holding
    values = pd.DataFrame(curve.values[:, new]).ffill(axis=1).to_numpy(float)
    known = np.isfinite(values).all(axis=0)
    return Curve(curve.steps[new][known], values[:, known])


class Finals(NamedTuple):
    """One number for each seed of each series in an environment."""

    step: int | None  # at which they are compared. Scores come after each one's own training
    values: dict[Series, np.ndarray]
    note: str  # how they came about, where the metric's name does not say it


def finals(series: Sequence[Series], metric: str, smooth: int, step: int | None) -> Finals:
    """By default, at the last step that all have reached. A diverged run has the lowest return."""
    if metric == SCORE:
        if step is not None or any(x.scores is None for x in series):
            raise ValueError(
                "Only what has ended with an evaluation has a score, and only after training. "
                "Compare by episode_return, or under eval_every by eval_return."
            )
        values, note = _scores(series)
    else:
        spans = [x.curve(metric) for x in series]
        spans = list(map(_with_values, spans)) if metric.startswith("eval_") else spans
        last = int(min(x.steps.max(initial=0) for x in spans))
        step = last if step is None else step
        each = at_same_steps(series, metric, smooth, min(step, last))
        for one, curve in zip(series, each, strict=True):
            if not curve.steps.size or step > last:
                raise ValueError(
                    f"{one.source} cannot be compared at step {step:,}: it has no value of "
                    f"{metric} by then, or another in {one.env} has none after {last:,}."
                )
        values = {one: curve.values[:, -1] for one, curve in zip(series, each, strict=True)}
        note = _words(series) if metric.startswith("eval_") else ""
        if metric.startswith(PER_EPISODE):
            note = "in training"
            if smooth == 1:
                values = {x: _last_episodes(x, metric, step, last) for x, last in values.items()}
    if metric in _RETURNS:
        floor = min(x.min() for x in values.values())
        whole = {one: x for one, x in values.items() if len(x) == len(one.diverged)}
        values |= {one: np.where(one.diverged, floor, x) for one, x in whole.items()}
    return Finals(step, values, note)


def _scores(series: Sequence[Series]) -> tuple[dict[Series, np.ndarray], str]:
    """In a game they come from matches between the series, wherever those can be played."""
    scores: list[Any] = [x.scores for x in series]
    kinds = [x.scoring for x in series if x.scoring]
    ranked: list[Any] | None = None
    if len({x.source for x in series}) == 1:
        ranked = None if series[0].standings is None else [x.standings for x in series]
    elif all(x.is_game and (x.opponent or are_tied(np.concatenate(scores))) for x in kinds):
        # An environment or a network of the user's own cannot be built from a folder.
        with contextlib.suppress(ValueError), compilation_cache_on():
            ranked = standings([x.entrant() for x in series if x.entrant])
    if ranked is None:
        return dict(zip(series, scores, strict=True)), _words(series)
    actions = " or ".join(dict.fromkeys(x.actions for x in kinds))
    return dict(zip(series, ranked, strict=True)), actions + " against each other" * _is_game(
        series
    )


def _is_game(series: Sequence[Series]) -> bool:
    """Scores from before format 3 do not say so."""
    known = any(x.scoring and x.scoring.is_game for x in series)
    return known or any(x.settings["eval_opponent"] or x.env.startswith("pgx/") for x in series)


def _words(series: Sequence[Series]) -> str:
    return " or ".join(dict.fromkeys(x.scoring.words for x in series if x.scoring))


def _last_episodes(one: Series, metric: str, step: int, otherwise: np.ndarray) -> np.ndarray:
    """Each seed's mean over the last episodes before `step`. One update has too few to go by."""
    steps, values, weights = one.curve(metric)
    if weights is None:  # a sweep has the mean count in an update, for stretches of updates
        if "episode_count" not in one.metrics() or len(values) < len(one.diverged):
            return otherwise
        size = one.settings["num_envs"] * one.settings["num_steps"]
        weights = one.curve("episode_count").values * np.diff(steps, prepend=0) / size
    weights = weights * np.isfinite(values) * (steps <= step) * (steps > 0.8 * step)
    later = weights[:, ::-1].cumsum(axis=1)[:, ::-1] - weights
    weights = weights * (later < _ENOUGH_EPISODES)
    total = (np.where(weights > 0, values, 0) * weights).sum(axis=1)
    return np.divide(total, weights.sum(axis=1), out=otherwise.copy(), where=weights.any(axis=1))
