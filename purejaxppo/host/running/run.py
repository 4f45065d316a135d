"""`run` and `resume`: get a folder, a fleet and a state ready, and hand them to the loop."""

import contextlib
import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from purejaxppo.host import hosts, memory
from purejaxppo.host.cache import compilation_cache_on
from purejaxppo.host.files import PathLike
from purejaxppo.host.fleet import Fleet
from purejaxppo.host.progress import Progress
from purejaxppo.host.running.banner import banner
from purejaxppo.host.running.loop import Callback, Loop
from purejaxppo.host.running.recorder import Recorder
from purejaxppo.host.running.restoring import check_settings, reconciled
from purejaxppo.host.running.result import Result
from purejaxppo.host.saving import checkpoints
from purejaxppo.host.saving.arrays import under
from purejaxppo.host.saving.folder import (
    INIT_POLICY,
    Manifest,
    as_folder,
    discard_unstarted,
    locked,
    read_run,
    refuse_if_taken,
    versions,
    write_run,
)
from purejaxppo.host.saving.policies import load_policy, read_policy, write_policy
from purejaxppo.parts.policy import Policy
from purejaxppo.settings.config import Config
from purejaxppo.settings.extras import require
from purejaxppo.settings.mappings import as_config
from purejaxppo.settings.rules import COUNT, NAME, optional, seed_range
from purejaxppo.train.build import Parts, given_parts, make_learner
from purejaxppo.train.evaluator import Evaluator

_PERIOD = optional(COUNT)


def run(
    cfg: Config | Mapping[str, Any],
    *,
    out: PathLike | None = None,
    seed: int = 0,
    seeds: int = 1,
    callbacks: Sequence[Callback] = (),
    checkpoint_every: int | None = None,
    init_policy: Policy | PathLike | None = None,
    wandb: str | None = None,
    progress: bool = True,
    keep_metrics: bool = True,
    **parts: Unpack[Parts],
) -> Result:
    """Train as `make_train` does, but with progress, logs and checkpoints along the way.

    Args:
        out: the run's folder. Without one, nothing is saved.
        seed, seeds: run i of `seeds` trains from `jax.random.key(seed + i)`.
        callbacks: each `(state, metrics)` is called between chunks, and returns True to stop.
        checkpoint_every: in updates. By default there is one each minute, and one at the end.
        init_policy: a policy, or a run's folder, whose weights and statistics all seeds start from.
        wandb: the Weights & Biases project to log to.
        keep_metrics: whether the result holds every update's metrics, as `metrics.csv` does.
        parts: users' own parts, as for `make_learner`.
    """
    cfg, numbers = hosts.over_all_hosts(as_config(cfg)), seed_range(seed, seeds)
    manifest = Manifest(
        seed=numbers.start,
        seeds=len(numbers),
        own_parts=given_parts(parts),
        checkpoint_every=_PERIOD.apply("checkpoint_every", checkpoint_every),
        wandb=None if wandb is None else _wandb_names(wandb, out),
    )
    callbacks, shown = _checked(callbacks), Progress(progress and hosts.leads())
    if not isinstance(init_policy, Policy | None):
        init_policy = load_policy(init_policy, agent=parts.get("agent"))

    with contextlib.ExitStack() as stack:
        stack.enter_context(compilation_cache_on())
        folder = None if out is None else as_folder(out)
        own = folder if hosts.leads() else None
        with hosts.together():
            if own:
                stack.enter_context(locked(own))
                refuse_if_taken(own)
        try:
            with hosts.together():
                if own:  # first, so that the run can be resumed from its first seconds on
                    _describe(own, cfg, manifest, init_policy)
                fleet = _fleet(cfg, numbers, parts, shown)
            state = fleet.init(numbers, init_policy=init_policy)
            with hosts.together():
                _compile(fleet)
                recorder = Recorder(stack, own, fleet, manifest, None) if own else None
        except Exception:
            if own:  # so that the corrected call can have it
                discard_unstarted(own)
            raise
        loop = Loop(fleet, state, 0, manifest, folder, recorder, shown, callbacks, keep_metrics)
        return loop.run()


def resume(
    folder: PathLike,
    *,
    total_timesteps: int | None = None,
    num_devices: int | None = None,
    callbacks: Sequence[Callback] = (),
    checkpoint_every: int | None = None,
    progress: bool = True,
    keep_metrics: bool = True,
    **parts: Unpack[Parts],
) -> Result:
    """Go on from a run's last checkpoint, with the same own parts that it was started with.

    With a new `total_timesteps`, the learning rate anneals over that.
    """
    folder, callbacks, shown = (
        as_folder(folder),
        _checked(callbacks),
        Progress(progress and hosts.leads()),
    )
    before, manifest = read_run(folder)
    _check_parts(folder, manifest.own_parts, given_parts(parts))
    changes = {"total_timesteps": total_timesteps, "num_devices": num_devices}
    cfg = before.replace(**{name: x for name, x in changes.items() if x is not None})
    cfg = hosts.over_all_hosts(cfg)
    if every := _PERIOD.apply("checkpoint_every", checkpoint_every):
        manifest = dataclasses.replace(manifest, checkpoint_every=every)

    with contextlib.ExitStack() as stack:
        stack.enter_context(compilation_cache_on())
        if last := _last_checkpoint(stack, folder):
            check_settings(folder, cfg, last)
        done = last.update if last else 0
        fleet = _fleet(cfg, manifest.seed_numbers, parts, shown)
        shown.say(_resuming(before, cfg, manifest, done))
        init_policy = None
        if not last and (folder / INIT_POLICY).exists():
            init_policy = read_policy(folder / INIT_POLICY, None, parts.get("agent"))[0]
        state = fleet.init(manifest.seed_numbers, init_policy=init_policy)
        if last:
            state = fleet.restored(reconciled(fleet.saved(state), under("state", last.arrays)))
        with hosts.together():
            if done < cfg.num_updates:
                _compile(fleet)
            recorder = None
            if hosts.leads():
                write_run(folder, cfg, manifest)
                recorder = Recorder(stack, folder, fleet, manifest, last)
        loop = Loop(fleet, state, done, manifest, folder, recorder, shown, callbacks, keep_metrics)
        return loop.run()


def _fleet(cfg: Config, seeds: range, parts: Parts, shown: Progress) -> Fleet:
    learner = make_learner(cfg, **parts)
    fleet = Fleet(learner, Evaluator(learner, parts.get("env")), len(seeds))
    memory.check(fleet.least_memory(), memory.available(len(fleet.devices)))
    shown.say(banner(fleet, seeds))
    return fleet


def _compile(fleet: Fleet) -> None:
    need = fleet.memory(evaluating=fleet.learner.cfg.eval_every is not None)
    memory.check(need, memory.available(len(fleet.devices)))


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


def _describe(folder: Path, cfg: Config, manifest: Manifest, init_policy: Policy | None) -> None:
    discard_unstarted(folder)  # what a kill may have left of an earlier attempt
    if init_policy:
        write_policy(folder / INIT_POLICY, cfg, init_policy)
    write_run(folder, cfg, manifest)


def _wandb_names(project: str, out: PathLike | None) -> dict[str, str]:
    if out is None:
        raise ValueError("wandb= keeps its files in the run's folder: give out= too.")
    require("wandb", extra="wandb")
    return {"project": NAME.apply("wandb", project), "id": secrets.token_hex(4)}


def _checked(callbacks: Sequence[Callback]) -> Sequence[Callback]:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise ValueError(f"callbacks must be a list of functions, not {callbacks!r}.")
    return callbacks


def _check_parts(folder: Path, used: list[str], given: list[str]) -> None:
    if missing := [name for name in used if name not in given]:
        cure = f"resume({str(folder)!r}, {', '.join(f'{name}=...' for name in used)}) from Python"
        if used == ["env"]:
            cure = f"--env package.module:Name, or {cure}"
        raise ValueError(
            f"{folder} was trained with its own {', '.join(missing)}. Code is never loaded from "
            f"a run, so give it again: {cure}."
        )
    if extra := [name for name in given if name not in used]:
        raise ValueError(f"{folder} was trained without its own {extra[0]}: resume it without.")


def _resuming(before: Config, cfg: Config, manifest: Manifest, done: int) -> str:
    text = f"Resuming at {done * cfg.steps_per_update:,} of {cfg.total_timesteps:,} steps."
    if cfg.total_timesteps != before.total_timesteps:
        text += f" The total was {before.total_timesteps:,}."
        if cfg.anneal_lr and cfg.adaptive_kl is None:
            text += " The learning rate now anneals over the new one."
    if newer := [k for k, v in versions().items() if manifest.versions.get(k, v) != v]:
        text += f" It began with another {', '.join(newer)}, so rounding may differ."
    return text
