"""Pytrees as plain arrays by name. A file holds only those, so loading one runs no code."""

import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import jax
import numpy as np

from purejaxppo.files import replacing
from purejaxppo.types import PyTree

Arrays: TypeAlias = dict[str, Any]
_HEADER = "header.json"


def flattened(tree: PyTree) -> Arrays:
    """Each leaf under a name such as `params.actor.head.kernel`. Keys become their raw data."""
    return {
        _name(path): jax.random.key_data(leaf) if _is_key(leaf) else leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def filled(like: PyTree, arrays: Arrays) -> PyTree:
    """The inverse of `flattened`, for a tree with the structure of `like`."""

    def leaf(path: tuple, like: Any) -> Any:
        found = arrays[_name(path)]
        return jax.random.wrap_key_data(found, dtype=like.dtype) if _is_key(like) else found

    return jax.tree.map_with_path(leaf, like)


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": x for name, x in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `prefixed`, leaving out all other names."""
    return {k.partition(".")[2]: x for k, x in arrays.items() if k.startswith(f"{prefix}.")}


def misfits(ours: Arrays, theirs: Arrays) -> list[str]:
    """The names that only one side has, or whose shapes or types differ."""
    a, b = ({(k, x.shape, x.dtype) for k, x in side.items()} for side in (ours, theirs))
    return sorted({name for name, *_ in a ^ b})


def write_archive(path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
    """An `.npz` file, which NumPy reads, with a JSON header as one more member."""
    with replacing(path) as partial:
        with partial.open("wb") as file:  # to a name, NumPy would add its own suffix
            np.savez(file, allow_pickle=False, **arrays)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(_HEADER, json.dumps(header, indent=1))


def read_archive(path: Path, without: tuple[str, ...] = ()) -> tuple[dict[str, Any], Arrays]:
    """The header, and the arrays but for those whose names start with one of `without`."""
    data = io.BytesIO(path.read_bytes())
    try:
        with np.load(data, allow_pickle=False) as archive:
            # Reading a member checks its CRC.
            arrays = {k: archive[k] for k in archive if k == _HEADER or not k.startswith(without)}
        return json.loads(arrays.pop(_HEADER)), arrays
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged: it does not read as a whole archive.") from error


def _name(path: Iterable[Any]) -> str:
    # A user's dict keys end up in the names of files, where they must not be paths.
    parts = (jax.tree_util.keystr((key,), simple=True) for key in path)
    return ".".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
