"""The README's chart."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

_INK, _FILL = "#16324f", "#4c8ed9"
_TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100, 200)


class Bar(NamedTuple):
    peer: str
    workload: str
    ratios: Sequence[float]  # one for each round
    share: str  # of the hardware's limit


def draw_speeds(bars: Sequence[Bar], caption: str, path: Path) -> None:
    """The bars of one peer stand together. Each starts at 1, so one for a loss points left."""
    peers = list(dict.fromkeys(bar.peer for bar in bars))
    bars = sorted(bars, key=lambda bar: peers.index(bar.peer))
    places = [i + 0.4 * peers.index(bar.peer) for i, bar in enumerate(bars)]
    figure = Figure((7.5, max(0.26 * places[-1] + 1.4, 3.5)), layout="constrained")
    axes = figure.subplots()
    for place, bar in zip(places, bars, strict=True):
        middle, least, most = statistics.median(bar.ratios), min(bar.ratios), max(bar.ratios)
        axes.barh(place, middle - 1, 0.75, left=1, color=_FILL)
        axes.plot([least, most], [place] * 2, color=_INK)
        label = f"{middle:.1f}×" if middle < 10 else f"{middle:.0f}×"
        axes.annotate(label, (max(most, 1), place), (5, 0), textcoords="offset points", va="center")
    every = [1, *(x for bar in bars for x in bar.ratios)]
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(_TICKS, [f"{x:g}×" for x in _TICKS])
    axes.set(xlim=(0.95 * min(every), 2 * max(every)), ylim=(places[-1] + 0.7, -0.7))
    axes.set_yticks(places, [f"{bar.peer}: {bar.workload}" for bar in bars])
    axes.set_title("Steps a second, as a ratio to each peer", loc="left", size=10, weight="bold")
    shares = axes.secondary_yaxis("right")
    shares.set_yticks(places, [bar.share for bar in bars])
    shares.set_ylabel("our share of the hardware's limit")
    for each in (axes, shares):
        each.tick_params(axis="y", length=0)
        each.spines[["top", "left", "right"]].set_visible(False)
    figure.supxlabel(caption, size=8)
    figure.savefig(path, dpi=130)
