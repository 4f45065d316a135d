"""Weights & Biases: a run for each seed, in one group."""

import contextlib
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from purejaxppo.config.config import Config
from purejaxppo.config.extras import require
from purejaxppo.config.files import as_data
from purejaxppo.config.validators import NAME
from purejaxppo.experiments.logs.rows import Columns, tagged


def wandb_names(project: str, before: Mapping[str, str] | None = None) -> dict[str, str]:
    """The `project`, and an `id` by which a resumed run finds its own again."""
    require("wandb", extra="wandb")
    earlier = str((before or {}).get("id"))  # it becomes part of a path
    own = earlier if re.fullmatch("[0-9a-f]{8}", earlier) else secrets.token_hex(4)
    return {"project": NAME.apply("wandb", project), "id": own}


class Wandb:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        folder: Path,
        cfg: Config,
        seeds: Sequence[int],
        names: Mapping[str, str],
    ) -> None:
        wandb, group = require("wandb", extra="wandb"), folder.resolve().name
        try:
            self._runs = [
                stack.enter_context(
                    wandb.init(
                        project=names["project"],
                        id=f"{names['id']}-{seed}",
                        group=group,
                        name=f"{group}-seed-{seed}",
                        config=as_data(cfg) | {"seed": seed},
                        dir=folder,
                        resume="allow",
                        reinit="create_new",
                    )
                )
                for seed in seeds
            ]
        except wandb.Error as error:
            raise ValueError(f"Weights & Biases refused the run: {error}") from None

    def write(self, steps: np.ndarray, columns: Columns) -> None:
        for row, run in enumerate(self._runs):
            for step, figures in zip(steps.tolist(), tagged(columns, row), strict=True):
                run.log(figures, step=step, commit=True)
