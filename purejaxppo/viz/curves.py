"""Learning curves with confidence bands, and the figures that they go on."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from purejaxppo.files import PathLike, replacing
from purejaxppo.maths.estimates import iqm

_LINES = ("-", "--", ":", "-.")  # once the ten colours are used up


class Curve(NamedTuple):
    label: str
    steps: np.ndarray  # [points]
    values: np.ndarray  # [seeds, points], and NaN where a seed has nothing new


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(data := io.BytesIO(), format="png")
        return data.getvalue()


def panels(rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    """`size` is each panel's, in inches."""
    figure = Picture(figsize=(size[0] * columns, size[1] * rows), dpi=130, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def draw_curves(axes: Axes, curves: Sequence[Curve], title: str, measure: str) -> None:
    """The interquartile mean over seeds, in its 95% bootstrap interval."""
    lines = []
    for number, curve in enumerate(curves):
        values = pd.DataFrame(curve.values).ffill(axis=1).to_numpy()
        known = np.isfinite(values).all(axis=0)
        steps, colour = curve.steps[known], f"C{number % 10}"
        middle, low, high = iqm([values[:, known].T]) if known.any() else ([], [], [])
        style, marker = _LINES[number // 10 % len(_LINES)], "o" if len(steps) < 10 else ""
        lines += axes.plot(steps, middle, color=colour, linestyle=style, marker=marker)
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.legend(lines, [as_text(curve.label) for curve in curves], fontsize="small")
    axes.set(title=as_text(title), xlabel="environment steps", ylabel=as_text(measure))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if any(len(curve.values) > 1 for curve in curves):
        axes.set_xlabel("environment steps\n(interquartile mean of the seeds, with a 95% interval)")


def as_text(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as mathematics."""
    return text.replace("$", r"\$")


def check_suffix(out: PathLike | None) -> None:
    kinds = FigureCanvasBase.get_supported_filetypes()
    if out is not None and Path(out).suffix.lower()[1:] not in kinds:
        raise ValueError(f"{out}: a picture's name must end in a format, such as .png or .pdf.")


def saved(figure: Figure, out: PathLike | None) -> Figure:
    if out is not None:
        check_suffix(out)
        with replacing(out) as partial:
            figure.savefig(partial)
    return figure
