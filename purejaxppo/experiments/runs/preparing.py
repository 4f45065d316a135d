"""What `run` and `resume` both do before the loop."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from purejaxppo.config.config import Config
from purejaxppo.experiments import memory
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.runs.banner import banner
from purejaxppo.experiments.runs.loop import Callback
from purejaxppo.experiments.saving.folder import MANIFEST, Manifest, write_manifest
from purejaxppo.experiments.saving.parts import steady
from purejaxppo.experiments.shelf import Shelf
from purejaxppo.experiments.stepped import runs_for
from purejaxppo.progress import Progress
from purejaxppo.train.build import Parts, any_learner, given_parts
from purejaxppo.train.evaluator import Evaluator


def announced_runs(cfg: Config, seeds: range, parts: Parts, shown: Progress) -> ParallelRuns:
    shelf = None if given_parts(parts) else Shelf.of(cfg, len(seeds))
    learner = any_learner(cfg, **parts)
    parallel = runs_for(learner)(learner, Evaluator(learner, parts.get("env")), len(seeds))
    parallel.shelf = shelf.serving(learner) if shelf else None
    memory.check(parallel.least_memory(), memory.available(len(parallel.devices)), cfg)
    shown.say(banner(parallel, seeds))
    return parallel


def compile_within_memory(parallel: ParallelRuns) -> None:
    need = parallel.memory(evaluating=parallel.learner.cfg.eval_every is not None)
    memory.check(need, memory.available(len(parallel.devices)), parallel.learner.cfg)


def checked_callbacks(callbacks: Sequence[Callback]) -> Sequence[Callback]:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise ValueError(f"callbacks must be a list of functions, not {callbacks!r}.")
    return callbacks


@contextlib.contextmanager
def watching_parts(
    folder: Path, manifest: Manifest, before: dict, record: Callable
) -> Iterator[None]:
    """What training itself changes in the user's parts must not keep them from resuming."""
    try:
        yield
    finally:
        parts = steady(manifest.parts, before, record())
        if parts != manifest.parts and (folder / MANIFEST).exists():
            write_manifest(folder, dataclasses.replace(manifest, parts=parts))
