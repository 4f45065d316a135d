"""A flag for each `Config` field. Values are spelled as in a YAML file."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from purejaxppo.config.built_ins import EXTENSIONS, WRAPPERS
from purejaxppo.config.config import FIELDS, LISTS
from purejaxppo.config.draws import KINDS, RANGES
from purejaxppo.config.files import as_meant
from purejaxppo.config.spelling import or_none, read_value
from purejaxppo.config.validators import FLAG, FLAG_OR_AUTO, PARAMS


def add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings", "Each goes on top of the preset or the file.")
    for name, field in FIELDS.items():
        flag, validator = name.replace("_", "-"), field.metadata["validator"]
        text = f"{field.metadata['doc']} {validator.allowed[0].upper()}{validator.allowed[1:]}."
        shape: dict[str, Any] = {"metavar": "X"}
        if validator in (FLAG, FLAG_OR_AUTO):
            shape = {"nargs": "?", "const": "true", "metavar": "BOOL"}
            text = f"{field.metadata['doc']} --no-{flag} turns it off."
            off: dict[str, Any] = {"action": "store_const", "const": "false"}
            group.add_argument(f"--no-{flag}", dest=name, **off, help=argparse.SUPPRESS)
        elif validator is PARAMS:
            shape = {"nargs": "+", "action": "extend", "metavar": "NAME=X"}
            text = field.metadata["doc"]
        elif validator is RANGES:
            shape = {"nargs": "+", "action": "extend", "metavar": "NAME.KIND=LOW:HIGH"}
            text = f"{field.metadata['doc']} The kinds are {', '.join(KINDS)}."
        elif validator in (WRAPPERS, EXTENSIONS):
            shape = {"nargs": "+", "action": "extend", "metavar": "NAME[.ARGUMENT=X]"}
        elif name in LISTS:
            shape["nargs"] = "+"
        group.add_argument(f"--{flag}", **shape, help=f"{text} Default: {field.default}.")


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    words = {name: getattr(args, name) for name in FIELDS if getattr(args, name) is not None}
    return {name: as_meant(name, _setting(name, given)) for name, given in words.items()}


def parameters(words: Sequence[str]) -> dict[str, Any]:
    """From `gravity=12 length=1`, or from `{gravity: 12, length: 1}`."""
    found: dict[str, Any] = {}
    for word in words:
        if word.startswith("{"):
            found |= read_value(word)
        else:
            name, text = assignment(word)
            found[name] = read_value(text)
    return found


def ranges(words: Sequence[str]) -> dict[str, Any] | None:
    """From `mass.scale=0.8:1.2 gear=none`, or from `none`. To YAML, 1:2 would be one number."""
    if list(map(or_none, words)) == [None]:
        return None
    return {name: or_none(text) for name, text in map(assignment, words)}


def assignment(word: str) -> tuple[str, str]:
    name, _, text = word.partition("=")
    if not (name and text):
        raise ValueError(f"{word!r} must have the form name=value, with no spaces.")
    return name, text


def values(text: str) -> list[Any]:
    """From `1,2`, where each may be a list, as in `[32,32],[64]`."""
    text = re.sub(r"(?<![^\s,])\(([\d\s,]*)\)", r"[\1]", text)  # widths, as the help shows them
    return [or_none(item) for item in read_value(f"[{text}]")]


def _with_arguments(words: Sequence[str]) -> dict[str, dict[str, Any]]:
    """From `History.length=4 Delay`."""
    found: dict[str, dict[str, Any]] = {}
    for word in words:
        name, _, argument = word.partition(".")
        if or_none(name) is not None:
            found.setdefault(name.lower(), {}).update(parameters([argument] if argument else []))
    return found


def _setting(name: str, given: Any) -> Any:
    if name == "env":
        return given
    if FIELDS[name].metadata["validator"] is PARAMS:
        return parameters(given)
    if FIELDS[name].metadata["validator"] is RANGES:
        return ranges(given)
    if FIELDS[name].metadata["validator"] in (WRAPPERS, EXTENSIONS):
        return _with_arguments(given)
    if name not in LISTS:
        return read_value(given)
    found = values(",".join(word.strip(",") for word in given))
    return found[0] if len(found) == 1 and isinstance(found[0], list | None) else found
