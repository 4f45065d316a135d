"""How a score came about, and `evaluation.json`, which has those that a run ended with."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from purejaxppo.experiments.saving.folder import EVALUATION
from purejaxppo.files import write_text
from purejaxppo.train.scores import Score


class Scoring(NamedTuple):
    actions: str  # such as "sampled actions"
    opponent: str | None = None
    is_game: bool = False  # in which policies can play each other

    @property
    def words(self) -> str:
        return f"{self.actions} against a random player" if self.opponent else self.actions


def write_scores(folder: Path, step: int, score: Score, scoring: Scoring) -> None:
    each = {name: np.asarray(x, float).tolist() for name, x in score._asdict().items()}
    data = {"step": step, "scoring": scoring._asdict(), "score": each}
    write_text(folder / EVALUATION, json.dumps(data, indent=1) + "\n")


def read_scores(folder: Path, step: int, seeds: int) -> tuple[Score, Scoring] | None:
    """None unless the run ended with an evaluation at that step."""
    if not (path := folder / EVALUATION).is_file():
        return None
    try:
        data = json.loads(path.read_bytes())
        score = Score(**{k: np.array(x, float).reshape(seeds) for k, x in data["score"].items()})
        return (score, Scoring(**data["scoring"])) if data["step"] == step else None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error}. `resume` writes it anew.") from None
