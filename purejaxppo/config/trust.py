"""Environment parameters that come from a folder, which anyone may have written.

A suite may take text for a path and unpickle that file, or for a module and import it. So text from
a folder is marked when it is read, and a suite gets marked text only where it is known to be safe.
"""

from collections.abc import Collection, Mapping
from typing import Any

from purejaxppo.config.config import Config


class _FromFolder(str):
    pass


def untrusted(value: Any) -> Any:
    """The same, with all text in it marked."""
    if isinstance(value, Mapping):
        return {untrusted(name): untrusted(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(untrusted, value))
    return _FromFolder(value) if isinstance(value, str | bytes) else value


def untrusted_config(cfg: Config) -> Config:
    return cfg.replace(
        env_params=untrusted(cfg.env_params), eval_env_params=untrusted(cfg.eval_env_params)
    )


def refuse_untrusted(parameters: Mapping[str, Any], safe: Collection[str]) -> None:
    for name, value in parameters.items():
        if name not in safe and _holds_marked(value):
            raise ValueError(
                f"The folder sets the environment parameter {name}={value!r}. A suite may take "
                "such text for a file or a module, and so run its code. If you trust the folder, "
                "add --trust, or open it with trust=True."
            )


def _holds_marked(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_marked, value.items() if isinstance(value, Mapping) else value))
    return isinstance(value, _FromFolder)
