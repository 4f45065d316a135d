"""A row for each method and a column for each environment, as Markdown, LaTeX or CSV."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.experiments.comparing.series import Finals, Series
from purejaxppo.maths.estimates import Estimate, iqm

FORMATS = ("markdown", "csv", "latex")
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the end of a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


def estimates_of(found: Finals) -> dict[Series, Estimate]:
    """Each series' IQM. Those with as many seeds are resampled together, which is quicker."""
    result: dict[Series, Estimate] = {}
    for size in {len(x) for x in found.values.values()}:
        alike = {one: x for one, x in found.values.items() if len(x) == size}
        rows = zip(*iqm([np.array(list(alike.values()))]), strict=True)
        result |= {one: Estimate(*row) for one, row in zip(alike, rows, strict=True)}
    return {one: result[one] for one in found.values}


def tabled(labels: Sequence[str], columns: dict[str, Finals], metric: str, form: str) -> str:
    cells: dict[str, dict[str, Any]] = {"": dict(zip(labels, labels, strict=True))}
    for env, found in columns.items():
        each = estimates_of(found)
        if form == "csv":
            for one, estimate in each.items():
                counts = len(found.values[one]), int(one.diverged.sum()), found.step, found.note
                names = ("", " low", " high", " seeds", " diverged", " step", " measured")
                for name, number in zip(names, (*estimate, *counts), strict=True):
                    cells.setdefault(env + name, {})[one.label] = number
            continue
        largest = max((abs(x.value) for x in each.values() if 0 < abs(x.value) < np.inf), default=1)
        decimals = max(2 - math.floor(math.log10(largest)), 0)
        title = env if found.step is None else f"{env} at {found.step:,} steps"
        title += f", {found.note}" * bool(found.note)
        cells[title] = {one.label: _cell(one, x, decimals) for one, x in each.items()}

    header = [metric, *list(cells)[1:]]
    if form == "csv":
        rows = [[column.get(label) for column in cells.values()] for label in labels]
        return as_csv(pd.DataFrame(rows, columns=header, dtype=object))
    rows = [header, *([column.get(label, "") for column in cells.values()] for label in labels)]
    return _latex(rows) if form == "latex" else _markdown(rows)


def as_csv(table: pd.DataFrame) -> str:
    def as_text(cell: Any) -> Any:
        """A spreadsheet would run text that begins like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    safe = table.astype(object).apply(lambda x: pd.Series(map(as_text, x), x.index, object))
    return str(safe.rename(columns=as_text).to_csv(index=False, lineterminator="\n"))


class _Numbers(str):
    """A cell of ours, which needs no escaping."""


def _cell(series: Series, estimate: Estimate, decimals: int) -> str:
    value, low, high = (f"{x:z,.{decimals}f}" for x in estimate)
    notes = [f"{low} to {high}"] * bool(np.isfinite(estimate.low))
    notes += [f"{series.diverged.sum()} diverged"] * bool(series.diverged.any())
    return _Numbers(f"{value} ({'; '.join(notes)})" if notes else value)


def _markdown(rows: list[list[Any]]) -> str:
    def escaped(cell: str) -> str:
        # An underscore within a word marks nothing.
        special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
        return re.sub(special, r"\\\g<0>", " ".join(cell.split()))

    header, *rest = [list(map(escaped, row)) for row in rows]
    lines = header, ["---", *["---:"] * (len(header) - 1)], *rest
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(rows: list[list[Any]]) -> str:
    def escaped(cell: str) -> str:
        if isinstance(cell, _Numbers):
            return cell.replace("-", "$-$")
        return "".join(_LATEX.get(char, char) for char in " ".join(cell.split()))

    header, *rest = [f"{' & '.join(map(escaped, row))} \\\\" for row in rows]
    begin = f"\\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    lines = begin, r"\toprule", header, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}"
    return "\n".join(lines) + "\n"
