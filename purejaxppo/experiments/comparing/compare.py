"""`plot` and `table`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from purejaxppo.config.validators import LONG_COUNT, one_of, optional
from purejaxppo.experiments.comparing.figures import SMOOTH, drawn
from purejaxppo.experiments.comparing.labels import labelled
from purejaxppo.experiments.comparing.metrics import named_metrics, only_one
from purejaxppo.experiments.comparing.series import by_env, finals, usual_metric
from purejaxppo.experiments.comparing.sources import series_of
from purejaxppo.experiments.comparing.tables import FORMATS, tabled
from purejaxppo.files import PathLike, write_text

_SUFFIXES = {".csv": "csv", ".tex": "latex"}
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".pdf", ".png", ".svg", ".html", ".json", ".docx")


def plot(
    *folders: Any,
    out: PathLike | None = None,
    metric: str | Sequence[str] | None = None,
    kind: str = "curves",
    labels: Sequence[str] | None = None,
    size: Sequence[float] | None = None,
    smooth: int = 1,
    step: int | None = None,
    ranges: Mapping[str, Sequence[float]] | None = None,
    title: str | None = None,
    ylabel: str | None = None,
) -> Figure:
    """A figure of runs and sweeps, in any mix. Runs may still be training.

    Args:
        *folders: of runs or sweeps, or what `sweep` returned.
        out: a file, such as a `.pdf`, `.svg` or `.png`.
        metric: a column of `metrics.csv`, or "score". By default, the return. A name of `info`
            needs no prefix. Curves also take a list, or a name with `*`, such as "reward_*".
        kind: "curves", "sensitivity", "profile" or "intervals".
        labels: a text in place of each label of the legend.
        size: the width and the height, in inches.
        smooth: over how many of a curve's 100 points each is averaged.
        step: where all but curves compare. By default, at the last that all have reached.
        ranges: for each environment, the scores that count as 0 and as 1 when they are pooled.
        title: above the figure.
        ylabel: in place of the metric's name.
    """
    looks: dict[str, Any] = {"labels": labels, "size": size, "title": title, "ylabel": ylabel}
    how: dict[str, Any] = {"metric": metric, "smooth": smooth, "step": step, "ranges": ranges}
    return drawn(series_of(folders), out, kind=kind, **how, **looks)


def table(
    *folders: Any,
    out: PathLike | None = None,
    metric: str | None = None,
    format: str | None = None,
    labels: Sequence[str] | None = None,
    smooth: int = 1,
    step: int | None = None,
) -> str:
    """Each setting's IQM with its 95% interval, in a column for each environment.

    `format` is "markdown", "csv" or "latex". By default it goes by the suffix of `out`, or is
    Markdown. The other arguments are as for `plot`.
    """
    if Path(out or "").suffix.lower() in _NOT_TEXT:
        raise ValueError(f"Cannot write a table to {out}: end the name in .md, .csv or .tex.")
    usual = _SUFFIXES.get(Path(out or "").suffix.lower(), FORMATS[0])
    form = one_of(*FORMATS).apply("format", usual if format is None else format)
    smooth, step = SMOOTH.apply("smooth", smooth), optional(LONG_COUNT).apply("step", step)
    series = labelled(series_of(folders), labels)
    metric = only_one(named_metrics(series, metric), "A table")
    metric = metric or usual_metric(series, final=True, step=step)
    columns = {env: finals(own, metric, smooth, step) for env, own in by_env(series).items()}
    text = tabled(list(dict.fromkeys(x.label for x in series)), columns, metric, form)
    if out is not None:
        write_text(out, text)
    return text
