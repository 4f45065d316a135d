"""The README's chart."""

import statistics
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure


def draw_speeds(bars: Mapping[tuple[str, str], Sequence[float]], machine: str, path: str) -> None:
    """`bars` has each round's ratio, by workload and peer. A panel for each peer."""
    peers = list(dict.fromkeys(peer for _, peer in bars))
    groups = [{name: x for (name, own), x in bars.items() if own == peer} for peer in peers]
    figure = Figure((7, 0.3 * len(bars) + 0.55 * len(peers) + 0.4), layout="constrained")
    panels = figure.subplots(len(peers), height_ratios=[len(x) for x in groups], squeeze=False)
    for axes, peer, group in zip(panels[:, 0], peers, groups, strict=True):
        for place, each in enumerate(group.values()):
            middle = statistics.median(each)
            axes.barh(place, middle, 0.7, color="#4c8ed9")
            axes.plot([min(each), max(each)], [place] * 2, color="#16324f")
            label = f"{middle:.1f}×" if middle < 10 else f"{middle:.0f}×"
            axes.annotate(
                label, (max(each), place), (6, 0), textcoords="offset points", va="center"
            )
        axes.axvline(1, color="#16324f", linestyle=":")
        axes.set(xticks=[1], xticklabels=["1×"], xlim=(0, 1.12 * max(map(max, group.values()))))
        axes.set_yticks(range(len(group)), list(group))
        axes.set_title(f"Steps a second, against {peer}", loc="left", size=10, weight="bold")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.invert_yaxis()
    figure.supxlabel(f"Equal work; median and range of the rounds. {machine}.", size=8)
    figure.savefig(path, dpi=130)
