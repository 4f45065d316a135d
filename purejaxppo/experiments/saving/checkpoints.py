"""Orbax checkpoints, in `checkpoints/<updates so far>`."""

import json
import os
import re
import shutil
import tempfile
import time
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from purejaxppo.arrays import Arrays
from purejaxppo.experiments.saving.folder import CHECKPOINTS, FORMAT, check_format
from purejaxppo.files import naming

KEPT = 3
_PARTIAL = "partial"


class Checkpoint(NamedTuple):
    update: int
    settings: dict[str, Any]  # the `Config` that it was trained with
    arrays: Arrays


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """The older ones are touched only after this one is whole and has its name."""
    root = (folder / CHECKPOINTS).absolute()
    arrays = {name: x for name, x in checkpoint.arrays.items() if x.size}  # Orbax takes no others
    header = {"format": FORMAT, "settings": checkpoint.settings}
    header["checksum"] = _checksum(checkpoint._replace(arrays=arrays))
    shutil.rmtree(root / _PARTIAL, ignore_errors=True)
    root.mkdir(parents=True, exist_ok=True)
    # A full disk is then one plain error. Inside Orbax, each of its threads prints a traceback.
    with naming(root), tempfile.TemporaryFile(dir=root) as room:
        room.write(bytes(sum(x.nbytes for x in arrays.values())))
    try:
        _checkpointer().save(root / _PARTIAL / "new", arrays)
        (root / _PARTIAL / "new" / "header.json").write_text(json.dumps(header), encoding="utf-8")
        (root / _PARTIAL / "new").rename(root / str(checkpoint.update))
    except ValueError as error:  # as TensorStore reports a full disk
        raise OSError(str(error).split(" [")[0]) from error
    finally:
        shutil.rmtree(root / _PARTIAL, ignore_errors=True)
    for old in _numbered(root)[KEPT:]:
        old.rename(root / _PARTIAL)  # at once, so that half a checkpoint never has a number
        shutil.rmtree(root / _PARTIAL)


def latest(folder: Path) -> Checkpoint | None:
    """The newest that is whole, or None if the run has made none. Damaged ones are set aside."""
    damaged: list[Path] = []
    for path in _numbered((folder / CHECKPOINTS).absolute()):
        if found := _read(path):
            for bad in damaged:
                aside = bad.rename(bad.with_name(f"damaged-{bad.name}-{time.time_ns()}"))
                warnings.warn(
                    f"The checkpoint of update {bad.name} is damaged, so the run goes on from "
                    f"update {found.update}. It is kept as {aside}.",
                    stacklevel=1,
                )
            return found
        damaged.append(path)
    if damaged:
        raise ValueError(
            f"Every checkpoint in {folder / CHECKPOINTS} is damaged. Restore a copy, or start a "
            f"new run with --init-policy {folder}."
        )
    return None


def _read(path: Path) -> Checkpoint | None:
    """None if it is damaged. What may not be read is not damaged, so that error is raised."""
    for part in (path, *path.rglob("*")):
        if part.is_dir():
            os.listdir(part)
        elif part.is_file():
            part.open("rb").close()
    try:
        header = json.loads((path / "header.json").read_bytes())
        header["format"] += 0
    except (OSError, ValueError, KeyError, TypeError):
        return None
    check_format(path, header)
    try:
        found = Checkpoint(int(path.name), header["settings"], _checkpointer().restore(path))
        # TensorStore checks its index, but not the bytes of the arrays.
        return _migrated(found) if _checksum(found) == header["checksum"] else None
    except Exception:  # Orbax raises the bare class
        return None


def _migrated(checkpoint: Checkpoint) -> Checkpoint:
    """With the names of the present format."""
    arrays = {}
    for name, x in checkpoint.arrays.items():
        name = name.replace("state.rule_state.pace.", "state.rule_state.schedule.")  # format 1
        arrays[re.sub(r"^state\.(instances|carry|running_returns)", r"state.episodes.\1", name)] = x
    return checkpoint._replace(arrays=arrays)


def _checksum(checkpoint: Checkpoint) -> int:
    total = zlib.crc32(json.dumps([checkpoint.update, checkpoint.settings]).encode())
    for name, x in sorted(checkpoint.arrays.items()):
        total = zlib.crc32(np.asarray(x).tobytes(), zlib.crc32(name.encode(), total))
    return total


def _numbered(root: Path) -> list[Path]:
    """Newest first."""
    found = [path for path in root.glob("*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: int(path.name), reverse=True)


def _checkpointer() -> ocp.Checkpointer:
    # One process has all the arrays, so Orbax must not wait for the others.
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
