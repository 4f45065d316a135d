"""`plot`: learning curves from runs' folders."""

import io
from collections import defaultdict
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from purejaxppo.config.validators import unknown_name
from purejaxppo.experiments.saving.folder import METRICS, as_folder, is_only_a_policy, read_run
from purejaxppo.files import PathLike
from purejaxppo.viz import POINTS
from purejaxppo.viz.curves import Curve, draw_curves, panels, saved

_PER_EPISODE = ("episode_return", "episode_length", "episode_info/")


def plot(*folders: PathLike, out: PathLike | None = None, metric: str = "episode_return") -> Figure:
    """A curve for each run, over its seeds, and a panel for each environment.

    `metric` is any column of `metrics.csv`. The runs may still be training.
    """
    if not folders:
        raise ValueError("plot needs the folder of at least one run.")
    paths = [as_folder(folder) for folder in folders]
    names = [path.resolve().name for path in paths]
    by_env = defaultdict(list)
    for path, name in zip(paths, names, strict=True):
        env = read_run(path)[0].env or "your own environment"
        if is_only_a_policy(path):
            raise ValueError(f"{path} is a sweep's best policy: see {path.parent / 'curves.png'}.")
        label = name if names.count(name) == 1 else str(path)
        by_env[env].append(_curve(path / METRICS, label, metric))

    figure, grid = panels(1, len(by_env), (6.4, 4.4))
    for axes, (env, curves) in zip(grid.flat, by_env.items(), strict=True):
        draw_curves(axes, curves, env, metric.replace("_", " "))
    return saved(figure, out)


def _curve(path: Path, name: str, metric: str) -> Curve:
    data = path.read_bytes().replace(b"\0", b"") if path.exists() else b""
    data = data[: data.rfind(b"\n") + 1]  # the last row may be half written
    if data.count(b"\n") < 2:
        raise ValueError(f"{path} has no rows yet: wait for the run, or resume it.")
    table = pd.read_csv(io.BytesIO(data))
    for column in ("seed", "step", "episode_count", "diverged", metric):
        if column not in table:
            raise ValueError(f"{path}: {unknown_name('column', column, table.columns)}")

    rows = table.dropna(subset=metric)
    if rows.empty:
        raise ValueError(f"{path} has no value of {metric} yet: try another metric.")
    stretch = rows["step"].rank(method="dense") - 1
    rows = rows.assign(
        point=stretch * POINTS // (stretch.max() + 1),
        weight=rows["episode_count"] if metric.startswith(_PER_EPISODE) else 1,
    )
    sums = rows.assign(total=rows[metric] * rows["weight"]).groupby(["seed", "point"]).sum()
    values = (sums["total"] / sums["weight"]).unstack()

    seeds, diverged = table["seed"].nunique(), table.groupby("seed")["diverged"].max().sum()
    notes = [f"{seeds} seeds"] * (seeds > 1) + [f"{diverged} diverged"] * bool(diverged)
    label = f"{name} ({', '.join(notes)})" if notes else name
    return Curve(label, rows.groupby("point")["step"].max().to_numpy(), values.to_numpy())
