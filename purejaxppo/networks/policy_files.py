"""Writing policies: arrays, under a header of plain data that describes their networks."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from purejaxppo.arrays import Arrays, flattened, write_archive
from purejaxppo.config.config import Config
from purejaxppo.config.files import as_data
from purejaxppo.config.formats import FORMAT
from purejaxppo.envs.task import EnvSpec
from purejaxppo.networks.model import Model
from purejaxppo.trees import add_axis


def write_policies(
    path: Path,
    cfg: Config,
    model: Model,
    origin: EnvSpec,
    seeds: Sequence[int],
    arrays: Arrays,
    offered: str | None = None,
) -> None:
    """`arrays` are the flattened policies, with a row for each seed."""
    if model.actor_view.is_dict:  # by default, the environment decided that
        cfg = cfg.replace(actor_obs=model.actor_view.names)
    header = {
        "format": FORMAT,
        "seeds": list(seeds),
        "settings": as_data(cfg),
        "origin": as_data(origin._asdict()),
        "fields": [field._asdict() for field in model.view.fields],
        "is_dict": model.actor_view.is_dict,
        "actions": dataclasses.asdict(model.actions),
        "agents": model.agents,
        "own_networks": model.own_parts,
        "offered": offered,
    }
    write_archive(path, header, arrays)


def write_policy(path: Path, policy: Any, cfg: Config | None = None, seed: int = 0) -> None:
    """`cfg` is that of a run. Without one, and for a policy that offers one network, it is made."""
    if cfg is None:
        cfg = Config(eval_actions=policy.eval_actions, reward_scale=None).replace(**_own(policy))
    elif policy.offered:
        cfg = cfg.replace(**_own(policy))
    arrays = jax.device_get(flattened(add_axis(policy)))
    write_policies(path, cfg, policy.model, policy.origin, [seed], arrays, policy.offered)


def _own(policy: Any) -> dict[str, Any]:
    """The settings that decide its structure."""
    kept = {"normalize_obs": policy.obs_moments, "normalize_value": policy.value_moments}
    return {name: bool(x) for name, x in kept.items()} | policy.model.settings()
