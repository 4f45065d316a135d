"""A figure's page: its panels, its one legend, its colours and its file."""

import io
import itertools
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from purejaxppo.files import PathLike, replacing

# Okabe and Ito's, which stay apart under each kind of colour blindness. Yellow is too faint.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINES, _MARKERS = ("-", "--", ":", "-."), "os^DvPX"
_PANEL = 3.3, 2.6  # inches. Two fill a page's width
_ALONE = 4.8, 3.2
_FONT = 9  # points
_DOTS_PER_INCH = 130, 300  # on a screen, and in a file
_LETTERS_PER_INCH = 13


class Style(NamedTuple):
    color: str
    linestyle: str
    marker: str


GREY = Style("#BBBBBB", "-", ".")


def styles(labels: Iterable[str]) -> dict[str, Style]:
    """Lines and markers change once the colours are used up."""
    shapes = zip(itertools.cycle(_LINES), itertools.cycle(_MARKERS))
    endless = (Style(colour, *shape) for shape in shapes for colour in _COLOURS)
    return dict(zip(dict.fromkeys(labels), endless, strict=False))


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(data := io.BytesIO(), format="png")
        return data.getvalue()


class Page:
    """Unless its size is given, it grows to hold the panels and the legend below them."""

    def __init__(
        self, size: tuple[float, float] | None, title: str | None, note: str | None
    ) -> None:
        """`note` stands above the legend."""
        self.figure = Picture(dpi=_DOTS_PER_INCH[0], layout="constrained")
        self._size, self._note = size, note
        self.marked = False  # whether the legend shows markers, and not lines
        if title is not None:
            self.figure.suptitle(as_text(str(title)), fontsize=_FONT + 2, wrap=True)

    def grid(self, rows: int, columns: int, **sharing: Any) -> np.ndarray:
        width, height = _ALONE if rows * columns == 1 else _PANEL
        self.figure.set_size_inches(self._size or (width * columns, height * rows))
        grid = self.figure.subplots(rows, columns, squeeze=False, **sharing)
        for axes in grid.flat:
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=_FONT - 1)
        return grid

    def wrapped(self, count: int, columns: int | None = None) -> list[Axes]:
        """So many panels, by default in about as many rows as columns."""
        columns = columns or (count if count < 4 else math.ceil(math.sqrt(count)))
        every = list(self.grid(-(-count // columns), columns).flat)
        for spare in every[count:]:
            spare.remove()
        return every[:count]

    def rows(self, labels: Sequence[str], count: int) -> list[Axes]:
        """Panels side by side, each with a row for each label."""
        panels, texts = list(self.grid(1, count, sharey=True).flat), [_fit(x, 40) for x in labels]
        lines = [line for text in texts for line in text.splitlines()]
        width = max(map(len, lines), default=0) / _LETTERS_PER_INCH + 2.1 * count
        self.figure.set_size_inches(self._size or (width, 1 + 0.24 * max(len(lines), 2)))
        panels[0].set_yticks(range(len(labels)), texts)
        panels[0].set_ylim(len(labels) - 0.4, -0.6)
        for axes in panels:
            axes.grid(visible=False, axis="y")
            axes.tick_params(axis="y", length=0)
        return panels

    def name(self, axes: Axes, title: str, x: str, y: str) -> None:
        axes.set_title(_fit(title, 36), fontsize=_FONT + 1)
        axes.set_xlabel(_fit(x, 40), fontsize=_FONT)
        axes.set_ylabel(_fit(y, 32), fontsize=_FONT)

    def finished(self, entries: Mapping[str, Style], out: PathLike | None) -> Figure:
        if entries:
            self._add_legend(entries)
        if out is not None:
            # Journals refuse the Type 3 fonts that a PDF would otherwise get.
            with replacing(out) as partial, matplotlib.rc_context({"pdf.fonttype": 42}):
                self.figure.savefig(partial, dpi=_DOTS_PER_INCH[1])
        return self.figure

    def _add_legend(self, entries: Mapping[str, Style]) -> None:
        """Below the panels, in as many columns as fit."""
        figure, (width, height) = self.figure, self.figure.get_size_inches()
        unused: dict[str, Any] = {"linestyle" if self.marked else "marker": ""}
        handles = [Line2D([], [], **style._asdict() | unused) for style in entries.values()]
        texts = [_fit(text, int((width - 0.6) * _LETTERS_PER_INCH)) for text in entries]
        renderer = FigureCanvasAgg(figure).get_renderer()
        for columns in range(min(len(entries), 6), 0, -1):
            legend = figure.legend(
                handles,
                texts,
                loc="outside lower center",
                ncols=columns,
                title=self._note,
                fontsize=_FONT - 1,
                title_fontsize=_FONT - 1,
                frameon=False,
            )
            box = legend.get_window_extent(renderer)
            if box.width < 0.98 * width * figure.dpi or columns == 1:
                break
            legend.remove()
        if self._size is None:
            figure.set_size_inches(width, height + box.height / figure.dpi)
        elif box.height / figure.dpi > height - 1:
            raise ValueError(
                f"A height of {height:g} inches leaves no room above the legend, which takes "
                f"{box.height / figure.dpi:.1f}. Raise the size, or give shorter labels."
            )


def as_text(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as mathematics."""
    return text.replace("$", r"\$")


def check_suffix(out: PathLike | None) -> None:
    kinds = FigureCanvasBase.get_supported_filetypes()
    if out is not None and Path(out).suffix.lower()[1:] not in kinds:
        raise ValueError(f"{out}: a picture's name must end in a format, such as .png or .pdf.")


def _fit(text: str, letters: int) -> str:
    return as_text(textwrap.fill(text, letters, break_on_hyphens=False))
