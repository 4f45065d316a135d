"""Settings that an earlier release saved, as those that mean the same today."""

from collections.abc import Mapping
from typing import Any

from purejaxppo.config.config import FIELDS, Config

FORMAT = 3  # of a folder, its checkpoints and its policies
# The settings whose defaults have changed since format 2, each as it was then.
EARLIER_DEFAULTS: dict[str, Any] = {
    "ent_coef": 0.0,
    "adam_eps": 1e-5,
    "normalize_value": False,
    "normalize_advantages": "minibatch",
    "noise_correlation": None,
}
# What formats 1 and 2 did in place of two other settings that they lack.
_BEFORE_FORMAT_3 = {"eval_actions": "mode", "images": "fixed"}
# A saved config has every setting of its time. No person writes all of these.
_ALWAYS_SAVED = {"cg_steps", "explore_steps", "lr_halve_after", "bootstrap_tail", "action_repeat"}


def upgraded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Any other settings come back as they are."""
    if not settings.keys() >= _ALWAYS_SAVED:
        return dict(settings)
    if not settings.keys() & _BEFORE_FORMAT_3.keys():
        settings = with_own_repeat(settings) | _BEFORE_FORMAT_3
    return {**EARLIER_DEFAULTS, **settings}


def with_own_repeat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Before format 3, an `action_repeat` of 1 stood for the task's own."""
    return {k: None if k == "action_repeat" and x == 1 else x for k, x in settings.items()}


def saved_config(settings: Mapping[str, Any]) -> Config:
    """From the header of a checkpoint, a policy or a sweep."""
    return Config(**upgraded(settings))


def as_when_saved(cfg: Config, saved: Config) -> Config:
    """`cfg`, as a call that was written before format 3 meant it, to go on with what it saved."""
    unset = [name for name, field in FIELDS.items() if getattr(cfg, name) == field.default]
    moved = [name for name, x in EARLIER_DEFAULTS.items() if getattr(saved, name) == x]
    lacked = [name for name in (*_BEFORE_FORMAT_3, *moved) if name in unset]
    lacked += ["action_repeat"] * (cfg.action_repeat == 1 and saved.action_repeat is None)
    return cfg.replace(**{name: getattr(saved, name) for name in lacked})
