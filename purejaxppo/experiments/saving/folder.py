"""A run's folder: what is in it, who may write to it, and the version of its format."""

import contextlib
import dataclasses
import importlib.metadata
import json
import os
import platform
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from purejaxppo.config.config import Config
from purejaxppo.config.files import as_yaml, load_config
from purejaxppo.config.formats import FORMAT
from purejaxppo.config.trust import untrusted_config
from purejaxppo.config.validators import LONG_COUNT, optional, seed_range
from purejaxppo.files import PathLike, write_text
from purejaxppo.version import VERSION

CONFIG, MANIFEST, METRICS = "config.yaml", "purejaxppo.json", "metrics.csv"
POLICY, BEST_POLICY, INIT_POLICY = "policy.npz", "best_policy.npz", "init_policy.npz"
CHECKPOINTS, EVENTS, EVALUATION = "checkpoints", "tensorboard", "evaluation.json"
SWEEP, BATCHES, BEST, WANDB = "sweep.json", "batches", "best", "wandb"
_TREES = (CHECKPOINTS, EVENTS, BATCHES, BEST)
_LOCK = ".lock"
_OF_TRAINING = (METRICS, CHECKPOINTS, EVENTS)
_RUN_FILES = (CONFIG, POLICY, BEST_POLICY, EVALUATION, *_OF_TRAINING, SWEEP)
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "gymnax", "brax", "numpy")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    """What `config.yaml` does not say about a run."""

    seed: int
    seeds: int
    own_parts: list[str]  # only that they were used: nothing here is ever imported
    parts: dict[str, Any] = dataclasses.field(default_factory=dict)  # their names and fields
    checkpoint_every: int | None = None
    wandb: dict[str, str] | None = None
    versions: dict[str, str] = dataclasses.field(default_factory=lambda: versions())
    format: int = FORMAT

    def __post_init__(self) -> None:
        seed_range(self.seed, self.seeds)
        optional(LONG_COUNT).apply("checkpoint_every", self.checkpoint_every)
        kinds: dict[str, Any] = {"own_parts": list, "parts": dict, "versions": dict}
        for name, kind in (kinds | {"seed": int, "seeds": int, "wandb": dict | None}).items():
            if not isinstance(value := getattr(self, name), kind):
                raise ValueError(f"{name}={value!r} is of the wrong type.")

    @property
    def seed_numbers(self) -> range:
        return range(self.seed, self.seed + self.seeds)


def versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"purejaxppo": VERSION, "python": platform.python_version(), **packages}


def check_format(path: Path, header: Mapping[str, Any]) -> None:
    if header["format"] > FORMAT:
        raise ValueError(
            f"{path} has format {header['format']}, from a newer purejaxppo. This one reads up "
            f"to {FORMAT}: upgrade it."
        )


def read_run(folder: Path, trust: bool = False) -> tuple[Config, Manifest]:
    if (folder / SWEEP).is_file():
        raise ValueError(
            f"{folder} is a sweep, not a run. The same sweep command goes on with it. Once it has "
            f"finished, `plot` and `table` take it, and its best policy is in {folder / 'best'}."
        )
    if folder.is_file():
        raise ValueError(f"{folder} is a file, not a run. Give the run's folder.")
    if not _holds_run(folder):
        why = f"it has no {CONFIG} and {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise ValueError(f"{folder} is not a run: {why}. Give the `out` of a training run.")
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        manifest = Manifest(**fields) if fields["format"] <= FORMAT else None
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{folder / MANIFEST} is damaged: {error}") from None
    check_format(folder, fields)
    assert manifest is not None
    cfg = load_config(folder / CONFIG)
    return cfg if trust else untrusted_config(cfg), manifest


def is_policy_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def is_only_a_policy(folder: Path) -> bool:
    """As the `best` of a sweep is."""
    return (folder / POLICY).exists() and not any((folder / x).exists() for x in _OF_TRAINING)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_text(folder / MANIFEST, json.dumps(dataclasses.asdict(manifest), indent=2) + "\n")


def write_run(folder: Path, cfg: Config, manifest: Manifest) -> None:
    write_manifest(folder, manifest)
    write_text(folder / CONFIG, as_yaml(cfg))  # last: from here on, the folder is a run


def refuse_if_taken(folder: Path, names: Sequence[str] = _RUN_FILES) -> None:
    """`names` are about to be written there."""
    if _holds_run(folder):
        own_parts = []
        with contextlib.suppress(ValueError):
            own_parts = read_run(folder)[1].own_parts
        raise ValueError(
            f"{folder} already holds a run. To start again, delete it or choose another folder. "
            f"To go on: {way_to_resume(folder, own_parts)}"
        )
    for name in names:
        if (folder / name).exists():
            raise ValueError(f"This would overwrite {folder / name}: choose another folder.")


def way_to_resume(folder: Path, own_parts: Sequence[str]) -> str:
    """The command line can be given an environment again, but no other part."""
    arguments = [repr(str(folder)), *(f"{name}=..." for name in own_parts)]
    from_python = f"resume({', '.join(arguments)}) from Python"
    if set(own_parts) - {"env"}:
        return from_python
    flag = " --env package.module:Name" if own_parts else ""
    return f"purejaxppo resume {shlex.quote(str(folder))}{flag}, or {from_python}"


def discard_unstarted(folder: Path) -> None:
    for name in (CONFIG, MANIFEST, INIT_POLICY):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / EVENTS, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Sole use of a folder, which is made if need be. The lock ends with its process."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file: choose a folder.")
    if "\\" in folder.absolute().as_posix():  # Orbax would write its arrays to another folder
        raise ValueError(f"Orbax takes no backslash in a path: rename {folder.absolute()}.")
    refuse_links_out(folder)
    new, lock = not folder.exists(), filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(
            f"Another process is writing to {folder}. Stop it before you resume, or choose another "
            "folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
        if new:
            remove_if_unused(folder)


def remove_if_unused(folder: Path) -> None:
    if folder.is_dir() and {path.name for path in folder.iterdir()} <= {_LOCK}:
        (folder / _LOCK).unlink(missing_ok=True)
        folder.rmdir()


def refuse_links_out(folder: Path) -> None:
    """Among what we write into. Other files are replaced whole, which follows no link."""
    paths = [folder / name for name in (_LOCK, METRICS, WANDB, *_TREES)]
    paths += [path for name in _TREES for path in (folder / name).rglob("*")]
    for path in paths:
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
            raise ValueError(
                f"{path} is a link that leads out of {folder}, and nothing outside a folder is "
                "ever changed. Put what it stands for in its place, or remove it."
            )


def as_folder(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"Expected the path of one folder, not {path!r}.")
    return Path(path).expanduser()


def _holds_run(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and (folder / CONFIG).is_file()
