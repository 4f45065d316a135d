"""What goes into a panel: an estimate along an axis, against a setting, or as an interval."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from purejaxppo.maths.estimates import Estimate
from purejaxppo.viz.figures import GREY, Style, as_text

_LOG_FROM = 9  # the ratio of the highest value to the lowest
_MOST_DIGITS = 4  # of a number that a person has chosen
_MOST_TICKS = 6  # with more values than this, numbers lie on a scale


class Point(NamedTuple):
    """One setting, in the panel of one of its names."""

    value: Any
    text: str
    rest: tuple  # its other values
    estimate: Estimate
    style: Style


def draw_band(axes: Axes, x: np.ndarray, estimate: Estimate, style: Style) -> None:
    """A line in its interval. A few points are marked, so that even one shows."""
    marker = style.marker if len(x) < 10 else ""
    axes.plot(x, estimate.value, **style._replace(marker=marker)._asdict(), lw=1.4, markersize=3)
    axes.fill_between(x, estimate.low, estimate.high, color=style.color, alpha=0.13, linewidth=0)


def steps_axis(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_intervals(axes: Axes, rows: Sequence[tuple[Estimate, Style]]) -> None:
    for place, ((value, low, high), style) in enumerate(rows):
        if np.isfinite(low):
            axes.barh(place, high - low, 0.6, low, color=style.color, alpha=0.7)
        axes.vlines(value, place - 0.38, place + 0.38, color="black", linewidth=1.2)
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(MaxNLocator(4))


def draw_sensitivity(axes: Axes, points: Sequence[Point], is_rate: bool) -> None:
    """A grey line joins the settings that differ in this name alone."""
    places, lines = _places(axes, points, is_rate), defaultdict(list)
    for place, point in sorted(zip(places, points, strict=True), key=lambda pair: pair[0]):
        lines[point.rest].append((place, point.estimate.value))
    for line in lines.values():
        if len(line) > 1:
            axes.plot(*zip(*line, strict=True), color=GREY.color, linewidth=0.7, zorder=1)
    for style in dict.fromkeys(point.style for point in points):
        own = [point.style == style for point in points]
        value, low, high = np.array([point.estimate for point in points], float)[own].T
        looks: dict[str, Any] = {"color": style.color, "zorder": 2 if style is GREY else 3}
        axes.vlines(places[own], low, high, linewidth=1.2, alpha=0.6, **looks)
        axes.plot(places[own], value, style.marker, markersize=4.5, **looks)


def _places(axes: Axes, points: Sequence[Point], is_rate: bool) -> np.ndarray:
    """A few chosen values each get a tick, around which their settings stand side by side."""
    values, texts = [point.value for point in points], [point.text for point in points]
    if numeric := all(type(value) in (int, float) for value in values):
        were_drawn = any(x != float(f"{x:.{_MOST_DIGITS}g}") for x in values if type(x) is float)
        if len(set(values)) > _MOST_TICKS or were_drawn:
            if min(values) > 0 and (is_rate or _LOG_FROM * min(values) <= max(values)):
                axes.set_xscale("log")
            return np.array(values, float)
        texts = [f"{value:.6g}" for value in values]
    ticks = sorted(set(texts), key=float) if numeric else list(dict.fromkeys(texts))
    axes.set_xticks(range(len(ticks)), list(map(as_text, ticks)))
    if sum(map(len, ticks)) > 32:
        axes.tick_params(axis="x", labelrotation=30)
    axes.set_xlim(-0.5, len(ticks) - 0.5)
    rests = {rest: i for i, rest in enumerate(dict.fromkeys(point.rest for point in points))}
    shifts = (np.array([rests[point.rest] for point in points]) + 0.5) / len(rests) - 0.5
    return np.array([ticks.index(text) for text in texts]) + min(0.12 * len(rests), 0.7) * shifts
