"""Settings that an earlier release saved, as those that mean the same today."""

from collections.abc import Mapping
from typing import Any

from purejaxppo.config.config import FIELDS, Config

FORMAT = 3  # of a folder, its checkpoints and its policies
# What formats 1 and 2 did in place of each setting that they lack.
_BEFORE_FORMAT_3 = {"eval_actions": "mode", "images": "fixed"}
# A saved config has every setting of its time. No person writes all of these.
_ALWAYS_SAVED = {"cg_steps", "explore_steps", "lr_halve_after", "bootstrap_tail", "action_repeat"}


def upgraded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Any other settings come back as they are."""
    if settings.keys() & _BEFORE_FORMAT_3.keys() or not settings.keys() >= _ALWAYS_SAVED:
        return dict(settings)
    return with_own_repeat(settings) | _BEFORE_FORMAT_3


def with_own_repeat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Before format 3, an `action_repeat` of 1 stood for the task's own."""
    return {k: None if k == "action_repeat" and x == 1 else x for k, x in settings.items()}


def saved_config(settings: Mapping[str, Any]) -> Config:
    """From the header of a checkpoint, a policy or a sweep."""
    return Config(**upgraded(settings))


def as_when_saved(cfg: Config, saved: Config) -> Config:
    """`cfg`, as a call that was written before format 3 meant it, to go on with what it saved."""
    lacked = [name for name in _BEFORE_FORMAT_3 if getattr(cfg, name) == FIELDS[name].default]
    lacked += ["action_repeat"] * (cfg.action_repeat == 1 and saved.action_repeat is None)
    return cfg.replace(**{name: getattr(saved, name) for name in lacked})
