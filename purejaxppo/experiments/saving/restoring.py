"""From a checkpoint to a state, if it fits the run that is to go on."""

import re
import warnings
from pathlib import Path

from purejaxppo.arrays import Arrays, misfits
from purejaxppo.config.config import FIELDS, Config
from purejaxppo.config.formats import saved_config
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.saving.checkpoints import Checkpoint
from purejaxppo.experiments.saving.folder import CONFIG
from purejaxppo.train.state import State

_MAY_CHANGE = ("total_timesteps", "num_devices", "kernels", "vectorization_mode")
_MIRRORED_MEMORY = re.compile(r"extensions\.[^.]+\.(actor|critic)\.")  # since format 3
_INFO_SUMS = "episodes.instances.episode_info."


def check_settings(folder: Path, cfg: Config, last: Checkpoint) -> None:
    trained = saved_config(last.settings)
    if cfg.actor_obs is None:  # the environment's `privileged_obs` chose them
        trained = trained.replace(actor_obs=None)
    for name in FIELDS:
        if name not in _MAY_CHANGE and getattr(cfg, name) != getattr(trained, name):
            raise ValueError(
                f"{folder / CONFIG} has {name}={getattr(cfg, name)!r}, but the run was trained "
                f"with {getattr(trained, name)!r}. Put that back, or start a new run with "
                f"--init-policy {folder}."
            )
    if cfg.num_updates < last.update:
        raise ValueError(
            f"total_timesteps={cfg.total_timesteps} is not allowed: the run has already made "
            f"{last.update * cfg.steps_per_update} steps."
        )


def restored(parallel: ParallelRuns, fresh: State, saved: Arrays) -> State:
    """The state that `saved` holds. `fresh` is that of the same runs at their start."""
    rows = len(saved["update"])
    arrays = {name: x[:rows] for name, x in parallel.saved(fresh).items()}
    if not parallel.keeps_episodes:
        saved = saved | {name: x for name, x in arrays.items() if _field(name) == "episodes"}
    return parallel.restored(reconciled(arrays, saved))


def reconciled(fresh: Arrays, saved: Arrays) -> Arrays:
    """The saved state, with `fresh` standing in for what a suite's upgrade has changed."""
    wrong = misfits({name: x for name, x in fresh.items() if x.size}, saved)
    # Without the sums of `info`, as in format 1, an episode goes on and sums from here.
    changed = [x for x in wrong if _field(x) == "episodes" and not x.startswith(_INFO_SUMS)]
    for name in wrong:
        is_new = name not in saved and _MIRRORED_MEMORY.match(name)
        if not is_new and _field(name) not in ("episodes", "env_params", "settings"):
            raise ValueError(
                f"The checkpoint does not fit this environment and these parts: {name} differs. "
                "Resume with those that the run was trained with."
            )
    if changed:
        warnings.warn(
            f"The environment's state has changed since the checkpoint ({changed[0]}), so its "
            "episodes start anew. All that was learned is kept.",
            stacklevel=1,
        )

    def fits(name: str) -> bool:
        return name in saved and name not in wrong and not (changed and _field(name) == "episodes")

    return {name: saved[name] if fits(name) else x for name, x in fresh.items()}


def _field(name: str) -> str:
    return name.partition(".")[0]
