"""Settings as text: presets, and YAML, TOML and JSON files."""

import itertools
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from purejaxppo.settings.config import FIELDS, Config, check_each
from purejaxppo.settings.mappings import as_settings, merged
from purejaxppo.settings.rules import unknown_name

LARGEST_FILE = 2**20  # bytes, and also values, once YAML's aliases are spelled out


def load_config(name_or_path: str | os.PathLike[str], **overrides: Any) -> Config:
    """The preset of an environment, or the settings in a file, with `overrides` on top."""
    check_each(overrides)  # here, so that the file is not blamed for them
    path = Path(name_or_path)
    if path.suffix.lower() in _PARSERS:
        path = path.expanduser()
    elif path.is_file():
        raise ValueError(f"{path}: a config file's name must end in {', '.join(_PARSERS)}.")
    elif preset := find_preset(os.fspath(name_or_path)):
        path = preset
    else:
        error = unknown_name("preset", str(name_or_path), [f.stem for f in presets().values()])
        raise ValueError(f"{error} An environment without one starts from Config(env=...).")

    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    try:
        if len(data) > LARGEST_FILE:
            raise ValueError(f"a config file may hold at most {LARGEST_FILE:,} bytes.")
        content = _PARSERS[path.suffix.lower()](data)
        if not content or not isinstance(content, dict):
            raise ValueError("it must hold settings by name, such as `lr: 0.001`.")
        settings = as_settings({name: or_none(value) for name, value in content.items()})
        return Config(**merged(settings, overrides))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def is_config_file(name: str) -> bool:
    return Path(name).suffix.lower() in _PARSERS or Path(name).is_file()


def read_value(text: str) -> Any:
    """One value, spelled as in a YAML file."""
    try:
        return or_none(yaml.load(text, _YamlLoader))
    except (yaml.YAMLError, RecursionError):
        raise ValueError(f"{text!r} is not a number, a name, a [list] or a {{dict}}.") from None


def as_data(value: Any) -> Any:
    """A `Config`, or any of its values, as the dicts and lists that a file can hold."""
    if isinstance(value, Config):
        return {name: as_data(getattr(value, name)) for name in FIELDS}
    if isinstance(value, Mapping):
        return {name: as_data(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_data, value))
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{value!r} cannot be saved: give such parameters to an env= object.")
    return value


def as_yaml(cfg: Config) -> str:
    """Every field, so that the file means the same under other defaults."""
    text = yaml.dump(as_data(cfg), Dumper=_YamlDumper, sort_keys=False, default_flow_style=None)
    if len(text) > LARGEST_FILE:
        raise ValueError(f"These settings take over {LARGEST_FILE:,} bytes, a config file's limit.")
    return text


def presets() -> dict[str, Path]:
    """Each preset's file, by `suite/name`."""
    package = Path(__file__).parents[1]
    # A wheel holds the folder inside the package; a checkout holds it beside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(folder.glob("*/*.yaml"))}


def find_preset(name: str) -> Path | None:
    files = presets()
    return next((files[x] for x in (name, f"gymnax/{name}", f"brax/{name}") if x in files), None)


def or_none(value: Any) -> Any:
    """TOML has no null, and people who write Python type None in YAML."""
    return None if value in ("None", "none", "null") else value


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"{name} is set twice.")
        result[name] = value
    return result


class _YamlLoader(yaml.SafeLoader):
    """Refuses a repeated key, and reads 1e-3 as a number, which YAML 1.1 takes for text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _without_repeats((str(key.value), None) for key, _ in node.value)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        if _size(node, {}) > LARGEST_FILE:
            raise ValueError(f"its aliases spell out over {LARGEST_FILE:,} values, the limit.")
        return super().construct_document(node)


class _YamlDumper(yaml.SafeDumper):
    """Quotes the text that `_YamlLoader` would read as a number."""


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    if node not in known:
        inner = [] if isinstance(node, yaml.ScalarNode) else node.value
        inner = itertools.chain(*inner) if isinstance(node, yaml.MappingNode) else inner
        known[node] = 1 + sum(_size(child, known) for child in inner)
    return known[node]


_EXPONENT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float", _EXPONENT, "-+.0123456789", _YamlLoader, _YamlDumper
)

_PARSERS: dict[str, Callable[[bytes], Any]] = {
    ".yaml": lambda data: yaml.load(data, _YamlLoader),
    ".yml": lambda data: yaml.load(data, _YamlLoader),
    ".toml": lambda data: tomllib.loads(data.decode("utf-8-sig")),
    ".json": lambda data: json.loads(data, object_pairs_hook=_without_repeats),
}
