"""A `Config` from a YAML, TOML or JSON file, and back."""

import contextlib
import json
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from purejaxppo.config.built_ins import EXTENSIONS, WRAPPERS, argument_as_meant, entries_as_meant
from purejaxppo.config.config import FIELDS, LISTS, Config, check_each
from purejaxppo.config.draws import RANGES, ranges_as_meant
from purejaxppo.config.formats import upgraded
from purejaxppo.config.mappings import as_settings, folded
from purejaxppo.config.presets import GENERAL, find_preset, presets
from purejaxppo.config.spelling import (
    LARGEST_FILE,
    Dumper,
    Loader,
    or_none,
    read_value,
    respelled,
    without_repeats,
)
from purejaxppo.config.validators import unknown_name


def load_config(
    name_or_path: str | os.PathLike[str] | Mapping[str, Any], **overrides: Any
) -> Config:
    """An environment's preset, or the settings in a file or a dict, with `overrides` on top."""
    check_each(overrides)  # here, so that the file is not blamed for them
    if isinstance(name_or_path, Mapping):
        return Config(**as_settings(name_or_path, overrides))
    path = _file(name_or_path)
    content = read_settings(path)
    if path == find_preset(name := os.fspath(name_or_path)) and name != GENERAL:
        content = {"env": name} | content  # a family's names no environment
    with _blaming(path):
        check_each(as_settings(content, overrides))
    # Settings that do not go together are the file's fault only if they are its alone.
    with contextlib.nullcontext() if overrides.keys() - {"env"} else _blaming(path):
        return load_config(content, **overrides)


def _file(name_or_path: str | os.PathLike[str]) -> Path:
    path = Path(name_or_path)
    if path.suffix.lower() in _PARSERS:
        path = path.expanduser()
    elif path.is_file():
        raise ValueError(f"{path}: a config file's name must end in {', '.join(_PARSERS)}.")
    elif preset := find_preset(os.fspath(name_or_path)):
        path = preset
    elif path.is_dir():
        raise ValueError(f"{path} is a folder: name a file, such as {path / 'config.yaml'}.")
    else:
        error = unknown_name("preset", str(name_or_path), [f.stem for f in presets().values()])
        raise ValueError(f"{error} An environment without one starts from Config(env=...).")

    return path


def read_settings(path: Path) -> dict[Any, Any]:
    """What a config file holds, by the names that it has for them."""
    with path.expanduser().open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    with _blaming(path):
        if len(data) > LARGEST_FILE:
            raise ValueError(f"a config file may hold at most {LARGEST_FILE:,} bytes.")
        content = _PARSERS[path.suffix.lower()](data)
        if not content or not isinstance(content, dict):
            raise ValueError("it must hold settings by name, such as `lr: 0.001`.")
        if any(isinstance(x, dict) and "n_timesteps" in x for x in content.values()):
            raise ValueError(
                "this is a file of RL Baselines3 Zoo, with settings for each environment. Write "
                "one environment's in our names, by the manual's table for Stable-Baselines3."
            )
        return upgraded({name: as_meant(name, x) for name, x in content.items()})


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def as_meant(name: Any, value: Any) -> Any:
    """A setting's value from a file or a flag, where "200000" is a number and ReLU is relu."""
    value, field = or_none(value), FIELDS.get(folded(name))
    if field is None:
        kind, _, argument = str(name).partition(".")
        return argument_as_meant(kind, argument, value)
    validator = field.metadata["validator"]
    if validator in (WRAPPERS, EXTENSIONS):
        return entries_as_meant(value)
    if validator is RANGES:
        return ranges_as_meant(value)
    if field.name in LISTS and isinstance(value, str) and value.startswith("("):
        value = read_value(f"[{value.strip('()')}]")  # as people who write Python type it
    readings = [value, respelled(value), *[respelled(f"[{value}]")] * (field.name in LISTS)]
    return next(filter(validator.accepts, readings), value)


def is_config_file(name: str) -> bool:
    return Path(name).suffix.lower() in _PARSERS or Path(name).is_file()


def as_data(value: Any) -> Any:
    """A `Config`, or any of its values, as the dicts and lists that a file can hold."""
    if isinstance(value, Config):
        return {name: as_data(getattr(value, name)) for name in FIELDS}
    if isinstance(value, Mapping):
        return {as_data(name): as_data(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_data, value))
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{value!r} cannot be saved: give such parameters to an env= object.")
    return str(value) if isinstance(value, str) else value


def as_yaml(cfg: Config) -> str:
    """Every field, so that the file means the same under other defaults."""
    text = yaml.dump(as_data(cfg), Dumper=Dumper, sort_keys=False, default_flow_style=None)
    if len(text) > LARGEST_FILE:
        raise ValueError(f"These settings take over {LARGEST_FILE:,} bytes, a config file's limit.")
    return text


_PARSERS: dict[str, Callable[[bytes], Any]] = {
    ".yaml": lambda data: yaml.load(data, Loader),
    ".yml": lambda data: yaml.load(data, Loader),
    ".toml": lambda data: tomllib.loads(data.decode("utf-8-sig")),
    ".json": lambda data: json.loads(data, object_pairs_hook=without_repeats),
}
