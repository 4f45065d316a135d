"""A sweep over users' own parts. A plan holds only their names, and the call gives the parts."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from purejaxppo.config.validators import NAME
from purejaxppo.experiments.saving.fingerprints import fingerprint
from purejaxppo.experiments.saving.parts import recorded
from purejaxppo.experiments.sweeps.plan import CHOICE, PARAMETER, Setting, fields_for
from purejaxppo.train.build import Parts

# For a part, or for a field of an extension, what each name stands for.
Choices: TypeAlias = dict[str, Mapping[str, Any]]
_PARTS = Parts.__annotations__.keys() - {"env"}


def parted(grid: Any) -> tuple[Any, Choices]:
    """`grid` with a list of names for each dict of choices, and those dicts."""
    if not isinstance(grid, Mapping):
        return grid, {}
    named, choices = {}, {}
    for key, values in grid.items():
        is_field = "." in str(key) and not key.startswith(PARAMETER)
        if isinstance(values, Mapping) and (key in _PARTS or is_field):
            named[CHOICE + key] = [NAME.apply(f"A choice of {key}", name) for name in values]
            choices[key] = values
        elif key in _PARTS - {"randomize", "extensions"}:  # those two are settings too
            raise ValueError(f"{key} is swept by a dict of named choices, not by {values!r}.")
        else:
            named[key] = values
    return named, choices


def varied(choices: Choices) -> list[str]:
    """The parts among them."""
    return [key for key in choices if key in _PARTS]


def recorded_choices(choices: Choices) -> dict[str, Any]:
    """As `recorded` has the parts that do not vary, so that a name keeps its meaning."""
    found: dict[str, Any] = {}
    for key, values in choices.items():
        for name, value in values.items():
            own = recorded({}, {key: value}, ()) if key in _PARTS else fingerprint(key, value)  # type: ignore[misc]
            found[f"choice {name} of {key}"] = own
    return found


def chosen(setting: Setting, parts: Parts, choices: Choices) -> tuple[Setting, Parts]:
    """The setting with the fields that it has chosen, and the parts with the parts."""
    own = {k: x for k, x in setting.items() if not k.startswith(CHOICE)}
    found: dict[str, Any] = dict(parts)
    fields: dict[str, Any] = {}
    for key, name in fields_for(CHOICE.rstrip("."), setting).items():
        if name not in choices.get(key, ()):
            raise ValueError(
                f"This sweep has the choice {name!r} of {key}. Code is never loaded from a folder, "
                f"so give it again from Python: grid={{{key!r}: {{{name!r}: ...}}}}."
            )
        value = choices[key][name]
        if value is None:
            continue
        if key not in _PARTS:
            fields[key] = value
        elif key == "extensions":
            if isinstance(value, str | Sequence):
                raise ValueError(f"The choice {name!r} must be an extension, or a dict of them.")
            more = value if isinstance(value, Mapping) else {name: value}
            found[key] = {**(parts.get("extensions") or {}), **more}
        elif found.get(key) is not None:
            raise ValueError(f"{key} is given, and is in grid too: keep one of them.")
        else:
            found[key] = value
    for key in fields:
        if key.partition(".")[0] not in (found.get("extensions") or {}):
            raise ValueError(
                f"{key} takes a list of values. Named choices are for the fields of extensions "
                "that are given as objects."
            )
    return own | fields, found  # type: ignore[return-value]
