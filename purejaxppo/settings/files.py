"""`load_config`: presets, and YAML, TOML and JSON files."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import yaml

from purejaxppo.settings.config import Config
from purejaxppo.settings.mappings import as_settings, merged
from purejaxppo.settings.rules import unknown_name


def load_config(name_or_path: str | os.PathLike[str], **overrides: Any) -> Config:
    """The preset of an environment, or the settings in a file, with `overrides` on top."""
    path = Path(name_or_path)
    if path.suffix.lower() in _PARSERS:
        path = path.expanduser()
    elif path.is_file():
        raise ValueError(f"{path}: a config file's name must end in {', '.join(_PARSERS)}.")
    else:
        path = _preset(os.fspath(name_or_path))

    try:
        content = _PARSERS[path.suffix.lower()](path.read_bytes())
        if not content or not isinstance(content, dict):
            raise ValueError("it must hold settings by name, such as `lr: 0.001`.")
        # TOML has no null, and people who write Python type None in YAML.
        settings = as_settings({k: None if v in _NONE else v for k, v in content.items()})
        return Config(**merged(settings, overrides))
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None


def presets() -> dict[str, Path]:
    """Each preset's file, by `suite/name`."""
    package = Path(__file__).parents[1]
    # A wheel holds the folder inside the package; a checkout holds it beside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(folder.glob("*/*.yaml"))}


def _preset(name: str) -> Path:
    files = presets()
    for full_name in (name, f"gymnax/{name}", f"brax/{name}"):
        if full_name in files:
            return files[full_name]
    error = unknown_name("preset", name, [file.stem for file in files.values()])
    raise ValueError(f"{error} An environment without one starts from Config(env=...).")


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


_YamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)

_NONE = ("None", "none", "null")
_PARSERS: dict[str, Callable[[bytes], Any]] = {
    ".yaml": lambda data: yaml.load(data, _YamlLoader),
    ".yml": lambda data: yaml.load(data, _YamlLoader),
    ".toml": lambda data: tomllib.loads(data.decode("utf-8-sig")),
    ".json": lambda data: json.loads(data, object_pairs_hook=_without_repeats),
}
