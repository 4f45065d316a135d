"""`resume`: bring back a run's state from its folder, and hand it to the loop."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack
from urllib.parse import unquote

from purejaxppo.arrays import read_archive, under
from purejaxppo.config.config import Config
from purejaxppo.config.validators import FLAG, LONG_COUNT, optional
from purejaxppo.envs.parameters import as_saved
from purejaxppo.experiments import hosts
from purejaxppo.experiments.cache import compilation_cache_on
from purejaxppo.experiments.logs.wandb import wandb_names
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.runs.loop import Callback, RunLoop
from purejaxppo.experiments.runs.preparing import (
    announced_runs,
    checked_callbacks,
    compile_within_memory,
    watching_parts,
)
from purejaxppo.experiments.runs.recorder import Recorder
from purejaxppo.experiments.runs.result import Result
from purejaxppo.experiments.saving import checkpoints
from purejaxppo.experiments.saving.folder import (
    CONFIG,
    FORMAT,
    INIT_POLICY,
    MANIFEST,
    POLICY,
    Manifest,
    as_folder,
    is_only_a_policy,
    locked,
    read_run,
    versions,
    way_to_resume,
    write_run,
)
from purejaxppo.experiments.saving.parts import ENVIRONMENT, of_run
from purejaxppo.experiments.saving.policies import read_policy
from purejaxppo.experiments.saving.restoring import check_settings, restored
from purejaxppo.files import PathLike
from purejaxppo.progress import Progress
from purejaxppo.train.build import Parts, given_parts
from purejaxppo.train.state import State


def resume(
    folder: PathLike,
    *,
    total_timesteps: int | None = None,
    num_devices: int | None = None,
    kernels: str | None = None,
    callbacks: Sequence[Callback] = (),
    checkpoint_every: int | None = None,
    wandb: str | None = None,
    trust: bool = False,
    progress: bool = True,
    keep_metrics: bool = True,
    **parts: Unpack[Parts],
) -> Result:
    """Go on from a run's last checkpoint, with the same own parts that it was started with.

    With a new `total_timesteps`, the learning rate anneals over that. `trust` lets the folder give
    its environment any text, as for `load_policy`. It logs to Weights & Biases only if `wandb`
    names the project, or the folder does and is trusted.
    """
    folder, callbacks = as_folder(folder), checked_callbacks(callbacks)
    shown = Progress(progress and hosts.leads())
    before, manifest = read_run(folder, FLAG.apply("trust", trust))
    if is_only_a_policy(folder):
        raise _no_checkpoint(folder, "a sweep's best policy")
    _check_parts(folder, manifest.own_parts, given_parts(parts))
    record = functools.partial(of_run, parts, before.env_params, manifest.parts.get(ENVIRONMENT))
    _check_fields(folder, manifest.parts, given := record())
    is_older = manifest.format < 3
    manifest = dataclasses.replace(manifest, parts=manifest.parts | given, format=FORMAT)
    changes = {"total_timesteps": total_timesteps, "num_devices": num_devices, "kernels": kernels}
    cfg = before.replace(**{name: x for name, x in changes.items() if x is not None})
    cfg = hosts.over_all_hosts(cfg)
    if every := optional(LONG_COUNT).apply("checkpoint_every", checkpoint_every):
        manifest = dataclasses.replace(manifest, checkpoint_every=every)
    if wandb is not None:
        manifest = dataclasses.replace(manifest, wandb=wandb_names(wandb, manifest.wandb))
    logging = manifest if wandb is not None or trust else dataclasses.replace(manifest, wandb=None)
    if manifest.wandb and not logging.wandb:
        shown.say("This run logged to Weights & Biases. To go on there, add --wandb PROJECT.")

    with contextlib.ExitStack() as stack:
        stack.enter_context(compilation_cache_on())
        if last := _last_checkpoint(stack, folder):
            check_settings(folder, cfg, last)
        elif (folder / POLICY).exists():
            raise _no_checkpoint(folder, "a trained policy")
        done = last.update if last else 0
        with as_saved():
            parallel = announced_runs(cfg, manifest.seed_numbers, parts, shown)
        shown.say(_resuming(before, cfg, manifest, done))
        if done and not parallel.keeps_episodes:
            shown.say("All that was learned is kept. The simulators' episodes start anew.")
        init_policy = None
        if not last and (folder / INIT_POLICY).exists():
            init_policy = read_policy(folder / INIT_POLICY, None, parts.get("agent"))[0]
        state = parallel.init(manifest.seed_numbers, init_policy=init_policy)
        if last:
            if is_older:
                last = _from_before_format_3(folder, parallel, state, last, manifest.own_parts)
            state = restored(parallel, state, under("state", last.arrays))
        if not parallel.keeps_episodes and (folder / POLICY).exists():
            origin = read_archive(folder / POLICY, without=("",))[0]["origin"]
            parallel.learner.task.expect(masks=bool(origin.get("masked")))
        with hosts.together():
            if done < cfg.num_updates:
                compile_within_memory(parallel)
            recorder = None
            if hosts.leads():
                write_run(folder, cfg, manifest)
                stack.enter_context(watching_parts(folder, manifest, given, record))
                recorder = Recorder(stack, folder, parallel, logging, last)
        loop = RunLoop(
            parallel, state, done, manifest, folder, recorder, shown, callbacks, keep_metrics
        )
        return loop.run()


def _last_checkpoint(stack: contextlib.ExitStack, folder: Path) -> checkpoints.Checkpoint | None:
    """The leader takes the lock and sets damaged ones aside. Only then do the others read."""
    with hosts.together():
        if hosts.leads():
            stack.enter_context(locked(folder))
            last = checkpoints.latest(folder)
    with hosts.together():
        if not hosts.leads():
            last = checkpoints.latest(folder)
    done = last.update if last else 0
    if sum(hosts.highest(done, -done)):
        raise ValueError(f"The processes see different checkpoints: all must share {folder}.")
    return last


def _no_checkpoint(folder: Path, held: str) -> ValueError:
    return ValueError(
        f"{folder} holds {held}, but no checkpoint to go on from. To train on, start a new run "
        f"from {folder / CONFIG}, with --init-policy {folder}."
    )


def _check_parts(folder: Path, used: list[str], given: list[str]) -> None:
    if missing := [name for name in used if name not in given]:
        raise ValueError(
            f"{folder} was trained with its own {', '.join(missing)}. Code is never loaded from "
            f"a run, so give it again: {way_to_resume(folder, used)}."
        )
    if extra := [name for name in given if name not in used]:
        raise ValueError(f"{folder} was trained without its own {extra[0]}: resume it without.")


def _check_fields(folder: Path, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    for name in (x for x in ours if theirs.get(x, ours[x]) != ours[x]):
        raise ValueError(
            f"The run does not fit this environment and these parts: {name} was {theirs[name]!r}, "
            f"and is {ours[name]!r} now. Put that back, or start a new run with --init-policy "
            f"{folder}. If the two mean the same, delete that entry from {MANIFEST}."
        )


def _from_before_format_3(
    folder: Path, parallel: ParallelRuns, fresh: State, last: checkpoints.Checkpoint, own: list[str]
) -> checkpoints.Checkpoint:
    """Such a run recorded no fields, but its state holds those that could be traced."""
    hooks, traced = parallel.learner.hooks, {"env": "env_params", "extensions": "settings"}
    if not hooks.having("on_start", "on_update"):
        sides = under("state", last.arrays), parallel.saved(fresh)
        for field in (traced[name] for name in own if name in traced):
            each = ({unquote(k): x[0].tolist() for k, x in under(field, x).items()} for x in sides)
            _check_fields(folder, *each)
    if hooks.having("on_evaluation"):  # its best score was that of an easier level
        return last._replace(arrays={k: x for k, x in last.arrays.items() if k != "best.score"})
    return last


def _resuming(before: Config, cfg: Config, manifest: Manifest, done: int) -> str:
    text = f"Resuming at {done * cfg.steps_per_update:,} of {cfg.total_timesteps:,} steps."
    if cfg.total_timesteps != before.total_timesteps:
        text += f" The total was {before.total_timesteps:,}."
        if cfg.anneal_lr and cfg.adaptive_kl is None:
            text += " The learning rate now anneals over the new one."
    if newer := [k for k, v in versions().items() if manifest.versions.get(k, v) != v]:
        text += f" It began with another {', '.join(newer)}, so rounding may differ."
    return text
