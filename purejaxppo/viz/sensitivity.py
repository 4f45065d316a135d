"""A sweep's scores against one of its settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from purejaxppo.viz.curves import as_text

_LOG_FROM = 9  # the ratio of the highest value to the lowest


def draw_sensitivity(
    axes: Axes, name: str, values: Sequence[Any], summary: pd.DataFrame, title: str
) -> None:
    """`values` and `summary` have an entry for each setting."""
    if all(type(value) in (int, float) for value in values):
        places = np.array(values, float)
        if 0 < _LOG_FROM * places.min() <= places.max():
            axes.set_xscale("log")
    else:
        places, kinds = pd.factorize(np.array([as_text(short(value)) for value in values]))
        axes.set_xticks(range(len(kinds)), kinds)
        axes.set_xlim(-0.5, len(kinds) - 0.5)

    axes.vlines(places, summary["ci_low"], summary["ci_high"], alpha=0.35, linewidth=2)
    axes.plot(places, summary["iqm"], "o", markersize=5)
    if (diverged := summary["diverged"].to_numpy() > 0).any():
        # Along the bottom, since a setting whose seeds all diverged has no score.
        along: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "label": "seeds diverged"}
        axes.plot(places[diverged], [0.03] * diverged.sum(), "x", color="C3", **along)
        # Outside, where its cross cannot be taken for a result.
        axes.legend(fontsize="small", loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    axes.set_title(as_text(title), loc="left")
    axes.set(xlabel=as_text(name), ylabel="score (IQM, 95% interval)")


def short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
