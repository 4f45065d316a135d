"""How values are spelled, in files and on the command line: YAML, as people type it."""

import contextlib
import itertools
import re
from collections.abc import Iterable
from typing import Any

import yaml

LARGEST_FILE = 2**20  # bytes, also once YAML's aliases are spelled out


def read_value(text: str) -> Any:
    """One value, spelled as in a YAML file."""
    try:
        return or_none(yaml.load(text, Loader))
    except (yaml.YAMLError, RecursionError):
        raise ValueError(f"{text!r} is not a number, a name, a [list] or a {{dict}}.") from None


def or_none(value: Any) -> Any:
    """TOML has no null, and people who write Python type None in YAML."""
    return None if value in ("None", "none", "null") else value


def respelled(value: Any) -> Any:
    """Text as it would be read without its quotes, and in lower case."""
    if isinstance(value, list):
        return list(map(respelled, value))
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return int(value) if value.isdecimal() else read_value(value.lower())
    return value


def like_default(name: str, value: Any, default: Any) -> Any:
    """Text for a parameter that holds a flag or a number. To Python, "false" would be true."""
    if not (isinstance(value, str) and isinstance(default, int | float)):
        return value
    meant, is_flag = respelled(value), isinstance(default, bool)
    if not isinstance(meant, int | float) or (is_flag and meant not in (0, 1)):
        wanted = "true or false" if is_flag else "a number"
        raise ValueError(f"The environment parameter {name}={value!r} must be {wanted}.")
    return meant


def without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"{name} is set twice.")
        result[name] = value
    return result


class Loader(yaml.SafeLoader):
    """Refuses a repeated key. YAML 1.1 takes 1e-3 for text and 010 for 8, and this does not."""

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        padded = re.fullmatch(r"[-+]?0\d+", node.value)
        return int(node.value) if padded else super().construct_yaml_int(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        without_repeats((str(key.value), None) for key, _ in node.value)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        if _size(node, {}) > LARGEST_FILE:
            raise ValueError(f"its aliases spell out over {LARGEST_FILE:,} bytes, the limit.")
        return super().construct_document(node)


class Dumper(yaml.SafeDumper):
    """Quotes the text that `Loader` would read as a number."""


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    if node not in known:
        if isinstance(node, yaml.ScalarNode):
            return max(len(node.value), 1)
        inner = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[node] = 1 + sum(_size(child, known) for child in inner)
    return known[node]


Loader.add_constructor("tag:yaml.org,2002:int", Loader.construct_yaml_int)
_EXPONENT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
yaml.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, "-+.0123456789", Loader, Dumper)
