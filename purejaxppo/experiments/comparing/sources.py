"""From folders and results to series."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from purejaxppo.arrays import read_archive
from purejaxppo.config.validators import unknown_name
from purejaxppo.experiments.comparing.series import Curve, Series
from purejaxppo.experiments.logs.thinning import PER_EPISODE
from purejaxppo.experiments.saving.folder import (
    METRICS,
    POLICY,
    SWEEP,
    as_folder,
    is_only_a_policy,
    read_run,
)
from purejaxppo.experiments.saving.parts import as_settings
from purejaxppo.experiments.saving.policies import load_policy
from purejaxppo.experiments.saving.scoring import read_scores
from purejaxppo.experiments.sweeps.growth import bare_name
from purejaxppo.experiments.sweeps.loading import load_sweep
from purejaxppo.experiments.sweeps.plan import flat_settings
from purejaxppo.experiments.sweeps.result import Sweep
from purejaxppo.train.collectors.choice import for_policy
from purejaxppo.train.evaluation import evaluate
from purejaxppo.train.league import LONGER, Entrant, Match


def series_of(sources: Sequence[Any]) -> list[Series]:
    """Each source is the folder of a run or a sweep, or what `sweep` returned."""
    if not sources:
        raise ValueError("Give the folder of at least one run or sweep.")
    found = []
    for source in sources:
        if not isinstance(source, Sweep) and ((source := as_folder(source)) / SWEEP).is_file():
            source = load_sweep(source)
        found += source.series() if isinstance(source, Sweep) else [_of_run(source)]
    return found


def _of_run(folder: Path) -> Series:
    cfg, manifest = read_run(folder)
    if is_only_a_policy(folder):
        raise ValueError(f"{folder} is a sweep's best policy: give the sweep, {folder.parent}.")
    env = cfg.env
    if "env" in manifest.own_parts and (folder / POLICY).exists():
        env = read_archive(folder / POLICY, without=("",))[0]["origin"]["name"]
    table = _table(folder / METRICS)

    def read(metric: str) -> Curve:
        if table[metric].isna().all():
            raise ValueError(
                f"{folder / METRICS} has no value of {metric} yet: try another metric."
            )
        rows = table.drop_duplicates(["seed", "step"], keep="last").set_index(["seed", "step"])
        values, counts = (rows[name].unstack() for name in (metric, "episode_count"))
        weights = counts.fillna(0).to_numpy() if metric.startswith(PER_EPISODE) else None
        return Curve(values.columns.to_numpy(), values.to_numpy(float), weights)

    step = int(table["step"].max())
    score, scoring = read_scores(folder, step, manifest.seeds) or (None, None)
    # A run that was stopped has a score too, but not one after the training that its config says.
    is_whole = score is not None and step == cfg.num_updates * cfg.steps_per_update

    def entrant() -> Entrant:
        each = [load_policy(folder, seed=seed) for seed in manifest.seed_numbers]
        if "env" in manifest.own_parts:
            raise ValueError(f"{folder} was trained in its own environment.")
        how: dict[str, Any] = {
            "env_params": cfg.eval_env_params,
            "num_episodes": LONGER * cfg.eval_episodes,
        }
        match = Match(
            lambda policy, other, key: evaluate(policy, cfg.env, key, opponent=other, **how),
            for_policy(each[0], cfg.env, cfg.eval_env_params)[0],
        )
        return Entrant(match, jax.tree.map(lambda *x: np.stack(x), *each))

    return Series(
        source=folder,
        setting=object(),
        env=bare_name(env or "your own environment"),
        settings=flat_settings(cfg) | as_settings(manifest.parts),
        swept=(),
        diverged=table.groupby("seed")["diverged"].max().to_numpy() > 0,
        scores=score.among(score.lowest.min()) if score and is_whole else None,
        scoring=scoring,
        entrant=entrant,
        metrics=lambda: list(table.columns[2:]),
        read=read,
    )


def _table(path: Path) -> pd.DataFrame:
    data = path.read_bytes().replace(b"\0", b"") if path.exists() else b""
    data = data[: data.rfind(b"\n") + 1]  # the last row may be half written
    if data.count(b"\n") < 2:
        raise ValueError(f"{path} has no rows yet: wait for the run, or resume it.")
    table = pd.read_csv(io.BytesIO(data))
    for column in ("seed", "step", "episode_count", "diverged"):
        if column not in table:
            raise ValueError(f"{path}: {unknown_name('column', column, table.columns)}")
    return table
