"""A plain mapping as a `Config`, be it in our names or in PureJaxRL's."""

from collections.abc import Mapping
from typing import Any

from purejaxppo.config.config import FIELDS, Config, unknown_setting
from purejaxppo.config.formats import EARLIER_DEFAULTS

# The names that are that script's alone. Its others are ours in capitals.
_PUREJAXRL_KEYS: dict[str, tuple[str, ...]] = {
    "ENV_NAME": ("env",),
    "NORMALIZE_ENV": ("normalize_obs", "normalize_reward"),
    "DEBUG": (),  # it prints from the compiled program, which ours never does
    "NUM_UPDATES": (),  # the script derives these two and writes them back
    "MINIBATCH_SIZE": (),
}
# The script has nothing that our defaults have gained since.
_PUREJAXRL_CHOICES = EARLIER_DEFAULTS | {
    "normalize_obs": False,
    "normalize_reward": False,
    "obs_clip": None,
    "hidden": (64, 64),
    "init_std": 1.0,
}
# Listed here because asking brax would import JAX. A test keeps the list true.
BRAX_NAMES = (
    "ant",
    "halfcheetah",
    "hopper",
    "humanoid",
    "humanoidstandup",
    "inverted_double_pendulum",
    "inverted_pendulum",
    "pusher",
    "reacher",
    "swimmer",
    "walker2d",
)


def as_config(cfg: Config | Mapping[str, Any]) -> Config:
    if isinstance(cfg, Config):
        return cfg
    if not isinstance(cfg, Mapping):
        raise ValueError(f"Expected a Config or a dict of settings, not {cfg!r}.")
    return Config(**as_settings(cfg, {}))


def as_settings(mapping: Mapping[Any, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The mapping in `Config`'s names, whatever their case. PureJaxRL's bring its choices along.

    Those follow the `overrides` too, as if the mapping itself had been edited.
    """
    settings: dict[str, Any] = {}
    spelled: dict[str, Any] = {}
    for key, value in mapping.items():
        for name in _names(key):
            if name in settings:
                raise ValueError(f"{spelled[name]} and {key} set the same thing: keep one of them.")
            settings[name], spelled[name] = value, key
    settings = merged(settings, overrides)
    if not purejaxrl_names(mapping):
        return settings

    choices = {
        **_PUREJAXRL_CHOICES,
        "value_clip": settings.get("clip_eps", FIELDS["clip_eps"].default),
    }
    if str(settings.get("env")).removeprefix("brax/") in BRAX_NAMES:
        choices["hidden"] = (256, 256)
        choices["env_params"] = {"backend": "positional"}
    return merged(choices, settings)


def folded(key: Any) -> str:
    return str(key).lower().replace("-", "_")


def _names(key: Any) -> tuple[str, ...]:
    name = folded(key)
    if name.upper() in _PUREJAXRL_KEYS:
        return _PUREJAXRL_KEYS[name.upper()]
    if name in FIELDS:
        return (name,)
    known = [*map(str.upper, FIELDS), *_PUREJAXRL_KEYS] if str(key).isupper() else list(FIELDS)
    raise unknown_setting(key, known)


def purejaxrl_names(mapping: Mapping[Any, Any]) -> list[str]:
    """Those of its keys that make it an experiment of PureJaxRL."""
    return [key for key in mapping if folded(key).upper() in _PUREJAXRL_KEYS]


def merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with `changes`. A dict of environment parameters changes only those it names."""
    result = dict(settings)
    for name, value in changes.items():
        both_dicts = isinstance(value, Mapping) and isinstance(result.get(name), Mapping)
        partly = both_dicts and name in ("env_params", "eval_env_params", "randomize")
        result[name] = {**result[name], **value} if partly else value
    return result
