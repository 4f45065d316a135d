"""From series to each kind of figure."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from purejaxppo.config.validators import (
    LONG_COUNT,
    NUMBER,
    Validator,
    count_up_to,
    one_of,
    optional,
    unknown_name,
)
from purejaxppo.experiments.comparing.labels import differing, labelled, short
from purejaxppo.experiments.comparing.metrics import named_metrics, only_one, without_common_prefix
from purejaxppo.experiments.comparing.series import (
    Curve,
    Finals,
    Series,
    at_same_steps,
    by_env,
    finals,
    usual_metric,
)
from purejaxppo.experiments.comparing.tables import estimates_of
from purejaxppo.experiments.logs.thinning import POINTS
from purejaxppo.files import PathLike
from purejaxppo.maths import estimates
from purejaxppo.viz import KINDS
from purejaxppo.viz.figures import GREY, Page, Style, check_suffix, styles
from purejaxppo.viz.panels import Point, draw_band, draw_intervals, draw_sensitivity, steps_axis

MOST_SHOWN = 12
_MOST_ABREAST = 4  # panels of one environment that make a row of their own
_SIZE = Validator(
    "a width and a height from 2 to 50 inches",
    lambda x: np.shape(x) == (2,) and all(NUMBER.accepts(n) and 2 <= n <= 50 for n in x),
    tuple,
)
SMOOTH = count_up_to(POINTS)


def drawn(
    series: Sequence[Series],
    out: PathLike | None,
    *,
    kind: str = "curves",
    metric: str | Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    size: Sequence[float] | None = None,
    smooth: int = 1,
    step: int | None = None,
    ranges: Mapping[str, Sequence[float]] | None = None,
    title: str | None = None,
    ylabel: str | None = None,
    most: int | None = MOST_SHOWN,
) -> Figure:
    """As for `plot`. Of each sweep, only the `most` best settings stand out."""
    check_suffix(out)
    kind, inches = one_of(*KINDS).apply("kind", kind), optional(_SIZE).apply("size", size)
    smooth, step = SMOOTH.apply("smooth", smooth), optional(LONG_COUNT).apply("step", step)
    if ranges is not None and kind not in ("profile", "intervals"):
        raise ValueError("ranges scales the scores of the kinds 'profile' and 'intervals' alone.")
    if step is not None and kind == "curves":
        raise ValueError("step is where the other kinds compare. Curves show every step.")
    metrics = named_metrics(series, metric)
    if kind != "curves":
        only_one(metrics, f"kind={kind!r}")
    metric = metrics[0] if metrics else usual_metric(series, final=kind != "curves", step=step)
    series = labelled(series, labels)
    shown = _best(series, most)
    looks = styles([x.label for x in shown])
    count = len({x.label for x in series})
    note = f"the best {len(looks)} of {count:,}" if len(looks) < count else None
    page = Page(inches, title, note)
    if len(metrics) > 1:
        return page.finished(_several_metrics(page, shown, metrics, smooth, ylabel), out)
    measure = ylabel or metric.replace("_", " ")

    if kind == "curves":
        _curves(page, shown, looks, metric, smooth, measure)
    else:
        columns = {env: finals(own, metric, smooth, step) for env, own in by_env(series).items()}
        if kind == "sensitivity":
            names = dict.fromkeys([*(k for x in series for k in x.swept), *differing(series)])
            _sensitivity(page, columns, list(names), looks, measure)
        else:
            scores = _scaled(columns, ranges, list(looks))
            measure = (
                f"scaled {measure}" if (ranges or len(columns) > 1) and not ylabel else measure
            )
            if kind == "intervals":
                _intervals(page, scores, looks, measure, gap=ranges is not None)
                return page.finished({}, out)
            _profile(page, scores, looks, measure)
    return page.finished(_legend(shown, looks), out)


def _best(series: Sequence[Series], most: int | None) -> list[Series]:
    """In their own order. A setting ranks by its scores, scaled within each environment."""
    ranked: dict[Any, dict[Any, list]] = defaultdict(lambda: defaultdict(list))
    sweeps = defaultdict(list)
    for one in (x for x in series if x.swept):
        sweeps[one.source, one.env].append(one)
    for own in sweeps.values():
        values = finals(own, "score", 1, None).values
        low, high = min(map(np.min, values.values())), max(map(np.max, values.values()))
        for one, scores in values.items():
            ranked[one.source][one.setting].extend((scores - low) / (high - low or 1))
    dropped = set()
    for each in ranked.values():
        if most and len(each) > most:
            middles = {key: estimates.middle(np.array(x), axis=-1) for key, x in each.items()}
            dropped |= set(sorted(middles, key=lambda key: -middles[key])[most:])
    return [one for one in series if one.setting not in dropped]


def _legend(series: Sequence[Series], looks: dict[str, Style]) -> dict[str, Style]:
    """Each label with its seeds, unless all have as many, and with those that diverged."""
    alike, entries = len({len(x.diverged) for x in series}) == 1 < len(looks), {}
    for label, style in looks.items():
        own = [x for x in series if x.label == label]
        counts = sorted({len(x.diverged) for x in own})
        diverged = sum(x.diverged.sum() for x in own)
        seeds = f"{' or '.join(map(str, counts))} seed{'s' * (counts[-1] > 1)}"
        notes = [seeds] * (not alike and (counts != [1] or len(looks) > 1))
        notes += [f"{diverged} diverged"] * bool(diverged)
        entries[f"{label} ({', '.join(notes)})" if notes else label] = style
    return entries


def _curves(
    page: Page, series: Sequence[Series], looks: dict, metric: str, smooth: int, measure: str
) -> None:
    panels = by_env(series)
    for axes, (env, own) in zip(page.wrapped(len(panels)), panels.items(), strict=True):
        curves = at_same_steps(own, metric, smooth)
        for one, curve in zip(own, curves, strict=True):
            _draw_curve(axes, curve, looks[one.label])
        page.name(axes, env, "environment steps", measure)
        steps_axis(axes)


def _several_metrics(
    page: Page, series: Sequence[Series], metrics: list[str], smooth: int, ylabel: str | None
) -> dict[str, Style]:
    """A panel for each series, and a colour for each metric. It gives the legend's entries."""
    prefix, names = without_common_prefix(metrics)
    looks, envs, measure = styles(metrics), by_env(series), ylabel or prefix.replace("_", " ")
    each = {len(own) for own in envs.values()}
    in_rows = len(envs) > 1 and len(each) == 1 and 1 < max(each) <= _MOST_ABREAST
    panels = iter(page.wrapped(len(series), max(each) if in_rows else None))
    for env, own in envs.items():
        row = {one: next(panels) for one in own}
        for metric in metrics:
            having = _having(own, metric)
            for one, curve in zip(having, at_same_steps(having, metric, smooth), strict=True):
                _draw_curve(row[one], curve, looks[metric])
        for one, axes in row.items():
            if one is not own[0]:
                axes.sharey(row[own[0]])
            axes.autoscale()
            (label,) = _legend([one], {one.label: GREY})
            page.name(axes, f"{env}: {label}", "environment steps", measure)
            steps_axis(axes)
    return dict(zip(names, looks.values(), strict=True))


def _having(series: Sequence[Series], metric: str) -> list[Series]:
    """Each environment has names of its own, but within one a missing line needs a word."""
    having = [one for one in series if metric in one.metrics()]
    for source in dict.fromkeys(one.source for one in series if having and one not in having):
        warnings.warn(f"Some runs in {source} were saved without {metric}.", stacklevel=1)
    return having


def _draw_curve(axes: Axes, curve: Curve, style: Style) -> None:
    steps, values, _ = curve
    estimate = estimates.iqm([values.T]) if steps.size else estimates.Estimate([], [], [])
    draw_band(axes, steps, estimate, style)


def _sensitivity(
    page: Page, columns: dict[str, Finals], names: list[str], looks: dict, measure: str
) -> None:
    if not names:
        raise ValueError("There is no sensitivity to plot: these differ in no setting.")
    grid = page.grid(len(columns), len(names), sharey="row")
    for row, (env, found) in zip(grid, columns.items(), strict=True):
        each = estimates_of(found)
        for axes, name in zip(row, names, strict=True):
            points = [
                Point(
                    value=(value := one.settings.get(name, "default")),
                    text=short(value),
                    rest=tuple(short(one.settings.get(k), 17) for k in names if k != name),
                    estimate=estimate,
                    style=looks.get(one.label, GREY),
                )
                for one, estimate in each.items()
            ]
            draw_sensitivity(axes, points, is_rate=name.endswith("lr"))
            page.name(axes, env, name, measure if axes is row[0] else "")
    page.marked = True


def _scaled(columns: dict[str, Finals], ranges: Any, labels: list[str]) -> dict[str, list]:
    """Each label's scores in each environment. One environment alone keeps its own scale."""
    if not isinstance(ranges, Mapping | None):
        raise ValueError(f"ranges must be a dict from environment to (low, high), not {ranges!r}.")
    for env in set(ranges or ()) - set(columns):
        raise unknown_name("environment", env, columns)
    scores: dict[str, list] = {label: [] for label in labels}
    for env, found in columns.items():
        own = {one.label: x for one, x in found.values.items()}
        span: Any = min(map(np.min, own.values())), max(map(np.max, own.values()))
        if ranges is not None:
            span = ranges.get(env)
            if np.shape(span) != (2,) or not all(map(NUMBER.accepts, span)) or span[0] == span[1]:
                raise ValueError(f"ranges needs two different numbers for {env}, not {span!r}.")
        low, high = span if ranges is not None or len(columns) > 1 else (0, 1)
        for label in labels:
            if label not in own:
                raise ValueError(
                    f"{label!r} has no run in {env}, so it cannot be pooled with the others. Leave "
                    "it out, or give a run there the same label."
                )
            scores[label].append((own[label] - low) / (high - low or 1))
    return scores


def _profile(page: Page, scores: dict[str, list], looks: dict, measure: str) -> None:
    every = np.concatenate([x for strata in scores.values() for x in strata])
    margin = (np.ptp(every) or 1) / 50
    thresholds = np.linspace(every.min() - margin, every.max() + margin, 2 * POINTS)
    (axes,) = page.wrapped(1)
    for label, strata in scores.items():
        draw_band(axes, thresholds, estimates.performance_profile(strata, thresholds), looks[label])
    page.name(axes, "", f"{measure} τ", "share of runs above τ")


def _intervals(page: Page, scores: dict[str, list], looks: dict, measure: str, gap: bool) -> None:
    statistics = {"median": estimates.median, "IQM": estimates.iqm, "mean": estimates.mean}
    if len(next(iter(scores.values()))) < 3:  # the median of the environments would be their mean
        del statistics["median"]
    if gap:
        statistics["optimality gap"] = estimates.optimality_gap
    panels = page.rows(list(scores), len(statistics))
    for axes, (name, statistic) in zip(panels, statistics.items(), strict=True):
        draw_intervals(axes, [(statistic(x), looks[label]) for label, x in scores.items()])
        page.name(axes, name, measure, "")
