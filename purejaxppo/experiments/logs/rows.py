"""From a chunk's metrics to what every log takes: named columns of [seeds, updates]."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from purejaxppo.config.config import Config
from purejaxppo.types import Evaluation, Metrics

Columns: TypeAlias = dict[str, np.ndarray]

# Each column's tag in TensorBoard and Weights & Biases. Where CleanRL has one, it is theirs.
_TAGS = {
    "episode_return": "charts/episodic_return",
    "episode_length": "charts/episodic_length",
    "episode_count": "charts/episode_count",
    "terminated_fraction": "charts/terminated_fraction",
    "truncated_fraction": "charts/truncated_fraction",
    "policy_loss": "losses/policy_loss",
    "value_loss": "losses/value_loss",
    "entropy": "losses/entropy",
    "approx_kl": "losses/approx_kl",
    "clip_fraction": "losses/clipfrac",
    "explained_variance": "losses/explained_variance",
    "grad_norm": "losses/grad_norm",
    "actor_grad_norm": "losses/actor_grad_norm",
    "critic_grad_norm": "losses/critic_grad_norm",
    "lr": "charts/learning_rate",
    "action_std": "charts/action_std",
    "action_saturation": "charts/action_saturation",
    "env_errors": "charts/env_errors",
    "diverged": "charts/diverged",
}
_OTHER_TAGS = {
    "eval_return": "eval/episodic_return",
    "eval_length": "eval/episodic_length",
    "speed": "charts/SPS",
}


def as_columns(metrics: Metrics) -> Columns:
    with np.errstate(invalid="ignore"):
        count = metrics.episode_count.astype(np.float32)
        means = {
            "episode_return": metrics.episode_return_sum / count,
            "episode_length": metrics.episode_length_sum / count,
            "terminated_fraction": metrics.terminated_sum / count,
            "truncated_fraction": (count - metrics.terminated_sum) / count,
        } | {f"episode_info/{name}": x / count for name, x in metrics.episode_info_sum.items()}
    named = {name: means[name] if name in means else getattr(metrics, name) for name in _TAGS}
    named["diverged"] = metrics.diverged.astype(np.int32)
    # The prefix also keeps a spreadsheet from taking a user's name for a formula.
    named |= {f"info/{name}": x for name, x in metrics.info.items()}
    named |= {name: x for name, x in means.items() if name not in named}
    return {name: np.asarray(x) for name, x in named.items() if x is not None}


def evaluation_columns(
    shape: tuple[int, ...], evaluation: Evaluation | None, info_names: Iterable[str]
) -> Columns:
    """An evaluation follows the chunk's last update."""
    samples = {
        "eval_return": evaluation and evaluation.returns,
        "eval_length": evaluation and evaluation.lengths,
    } | {f"eval_info/{name}": evaluation and evaluation.info.get(name) for name in info_names}
    return {name: at_end(shape, x) for name, x in samples.items()}


def with_same_names(records: Sequence[Any]) -> list[Any]:
    """Metrics or evaluations. A name of `info` counts as 0 until a simulator has given it."""
    fields = [name for name, x in vars(records[0]).items() if isinstance(x, dict)]
    names = {field: {k for x in records for k in getattr(x, field)} for field in fields}

    def completed(record: Any) -> Any:
        like = record.returns if isinstance(record, Evaluation) else record.episode_return_sum
        zeros = {field: dict.fromkeys(own, np.zeros_like(like)) for field, own in names.items()}
        return record.replace(**{field: x | getattr(record, field) for field, x in zeros.items()})

    return list(map(completed, records))


def curve_metric(cfg: Config) -> str:
    """The column that follows a run's score through training."""
    kind = "eval" if cfg.eval_every else "episode"
    return f"{kind}_info/{cfg.score}" if cfg.score else f"{kind}_return"


def at_end(shape: tuple[int, ...], samples: object) -> np.ndarray:
    """A column that is NaN but for the last update, which has the mean of each seed's samples."""
    column = np.full(shape, np.nan, np.float32)
    if samples is not None:
        column[:, -1] = np.mean(np.atleast_2d(np.asarray(samples)), axis=1)
    return column


def tagged(columns: Columns, seed: int) -> list[dict[str, float]]:
    """For each update of the seed in this row, its figures by tag. What is missing is left out."""
    tags = [_TAGS.get(name) or _OTHER_TAGS.get(name, name) for name in columns]
    updates = zip(*(column[seed].tolist() for column in columns.values()), strict=True)
    return [{tag: x for tag, x in zip(tags, row, strict=True) if x == x} for row in updates]
