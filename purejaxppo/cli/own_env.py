"""A user's own environment, named as `package.module:Name`. Only typed words come here."""

import os
import pkgutil
import sys
from importlib import import_module
from typing import Any

_PREFIX = "gymnasium/"


def is_own(name: str | None) -> bool:
    return name is not None and ":" in name


def typed_env(name: str | None) -> Any:
    """The environment object that `name` stands for. A suite's name, or None, stays as it is."""
    if name is None or not is_own(name):
        return name
    sys.path.insert(0, os.getcwd())  # as `python -m` does, and a console script does not
    try:
        if name.startswith(_PREFIX):  # Gymnasium's own form: a module that registers the name
            module, _, bare = name.removeprefix(_PREFIX).partition(":")
            import_module(module)
            return _PREFIX + bare
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot load the environment {name!r}: {error}. Write package.module:Name, for a "
            "module that is installed or in this folder."
        ) from error

    from purejaxppo.envs.host.kinds.function import is_simulator

    is_class = isinstance(found, type)
    if is_simulator(found) if is_class else hasattr(found, "step"):
        return found
    try:
        made = found()
    except TypeError as error:
        raise ValueError(
            f"Cannot make the environment {name!r}: {error}. It must be an environment, or a class "
            "or function that makes one without arguments."
        ) from error
    if is_simulator(type(made)):  # of which a run needs many
        made.close()
        return found
    return made
