"""`run`: get a folder, the compiled programs and a state ready, and hand them to the loop."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from purejaxppo.config.config import Config
from purejaxppo.config.mappings import as_config
from purejaxppo.config.validators import LONG_COUNT, optional, seed_range
from purejaxppo.experiments import hosts
from purejaxppo.experiments.cache import compilation_cache_on
from purejaxppo.experiments.logs.wandb import wandb_names
from purejaxppo.experiments.runs.loop import Callback, RunLoop
from purejaxppo.experiments.runs.preparing import (
    announced_runs,
    checked_callbacks,
    compile_within_memory,
    watching_parts,
)
from purejaxppo.experiments.runs.recorder import Recorder
from purejaxppo.experiments.runs.result import Result
from purejaxppo.experiments.saving.folder import (
    INIT_POLICY,
    Manifest,
    as_folder,
    discard_unstarted,
    locked,
    refuse_if_taken,
    write_run,
)
from purejaxppo.experiments.saving.parts import of_run
from purejaxppo.experiments.saving.policies import load_policy
from purejaxppo.files import PathLike
from purejaxppo.networks.policy import Policy
from purejaxppo.networks.policy_files import write_policy
from purejaxppo.progress import Progress
from purejaxppo.train.build import Parts, given_parts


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
        cfg: a `Config`, or a dict of settings.
        out: the run's folder. Without one, nothing is saved.
        seed: run i trains from `jax.random.key(seed + i)`.
        seeds: how many runs to train side by side.
        callbacks: each `(state, metrics)` is called between chunks, and returns True to stop.
        checkpoint_every: in updates. By default there is one each minute, and one at the end.
        init_policy: a policy, its file or a run's folder, from which all seeds start.
        wandb: the Weights & Biases project to log to.
        progress: whether to show a progress bar.
        keep_metrics: whether the result holds every update's metrics, as `metrics.csv` does.
        **parts: users' own parts, as for `make_learner`.
    """
    cfg, numbers = hosts.over_all_hosts(as_config(cfg)), seed_range(seed, seeds)
    if wandb is not None and out is None:
        raise ValueError("wandb= keeps its files in the run's folder: give out= too.")
    record = functools.partial(of_run, parts, cfg.env_params)
    manifest = Manifest(
        seed=numbers.start,
        seeds=len(numbers),
        own_parts=given_parts(parts),
        parts={} if out is None else record(),
        checkpoint_every=optional(LONG_COUNT).apply("checkpoint_every", checkpoint_every),
        wandb=None if wandb is None else wandb_names(wandb),
    )
    callbacks, shown = checked_callbacks(callbacks), Progress(progress and hosts.leads())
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
                stack.enter_context(watching_parts(own, manifest, manifest.parts, record))
        try:
            with hosts.together():
                if own:  # first, so that the run can be resumed from its first seconds on
                    _describe(own, cfg, manifest, init_policy)
                parallel = announced_runs(cfg, numbers, parts, shown)
            state = parallel.init(numbers, init_policy=init_policy)
            with hosts.together():
                compile_within_memory(parallel)
                recorder = Recorder(stack, own, parallel, manifest, None) if own else None
        except Exception:
            if own:  # so that the corrected call can have it
                discard_unstarted(own)
            raise
        loop = RunLoop(
            parallel, state, 0, manifest, folder, recorder, shown, callbacks, keep_metrics
        )
        try:
            return loop.run()
        except ValueError:  # some mistakes show only in a simulator's first steps
            if own and not loop.done:
                discard_unstarted(own)
            raise


def _describe(folder: Path, cfg: Config, manifest: Manifest, init_policy: Policy | None) -> None:
    discard_unstarted(folder)  # what a kill may have left of an earlier attempt
    if init_policy:
        write_policy(folder / INIT_POLICY, init_policy, cfg)
    write_run(folder, cfg, manifest)
