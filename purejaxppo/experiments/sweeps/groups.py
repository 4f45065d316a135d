"""A group is the cells of a sweep that can share one compiled program."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from purejaxppo.config.config import CONTINUOUS, Config
from purejaxppo.config.trust import refuse_untrusted
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.parameters import conform, with_parameters
from purejaxppo.envs.registry import name_of
from purejaxppo.envs.tracing import held
from purejaxppo.experiments.sweeps.choices import Choices, chosen
from purejaxppo.experiments.sweeps.plan import PARAMETER, Cell, Plan, Setting, fields_for
from purejaxppo.train.build import Parts, any_learner
from purejaxppo.train.evaluator import Evaluator
from purejaxppo.train.learner import Learner
from purejaxppo.train.state import State


@dataclasses.dataclass
class Group:
    env: str
    first: Setting  # the learner was built with it
    learner: Learner
    evaluator: Evaluator
    traced: list[str]
    overrides: dict[int, dict[str, Any]]  # for each of its cells

    @functools.cached_property
    def like(self) -> State:
        """The shapes of one run's state."""
        first = next(iter(self.overrides.values()))
        return jax.eval_shape(self.learner.init, jax.random.key(0), **first)

    @property
    def varying(self) -> list[str]:
        return [name.removeprefix(PARAMETER) for name in self.traced]

    def takes(self, env: str, setting: Setting) -> bool:
        def fits(name: str, value: Any) -> bool:
            if name in self.traced:
                return value is not None and np.shape(value) == np.shape(self.first[name])
            return value == self.first[name]

        return env == self.env and all(fits(name, value) for name, value in setting.items())

    def add(self, cell: int, setting: Setting) -> None:
        found: dict[str, Any] = {"env_params": {}}
        for name, own in zip(self.traced, self.varying, strict=True):
            if name in CONTINUOUS:
                found[name] = np.float32(setting[name])
            elif name == own:
                found[name] = np.asarray(self.learner.hooks.checked_setting(name, setting[name]))
            else:
                task = self.learner.task
                value = conform(own, setting[name], task.held(self.learner.changing)[own])
                found["env_params"][own] = np.asarray(value)
        self.overrides[cell] = found

    def stacked(self, cells: Sequence[int]) -> dict[str, Any]:
        return jax.tree.map(lambda *rows: np.stack(rows), *map(self.overrides.get, cells))


def make_groups(plan: Plan, envs: Mapping[str, Any], parts: Parts, choices: Choices) -> list[Group]:
    groups: list[Group] = []
    for number, cell in enumerate(plan.cells):
        setting = plan.settings[cell.setting]
        group = next((group for group in groups if group.takes(cell.env, setting)), None)
        if group is None:
            learner = any_learner(
                cell.cfg, **_parts_for(cell, envs, *chosen(setting, parts, choices))
            )
            named = {x for x in learner.task.model_fields if PARAMETER + x in setting}
            learner = dataclasses.replace(learner, changing={*learner.changing, *named})
            of_task = learner.task.held(named)
            traceable = [*CONTINUOUS, *(PARAMETER + name for name in of_task)]
            traceable += held(learner.hooks.settings)
            traced = [k for k, value in setting.items() if k in traceable and value is not None]
            evaluator = Evaluator(learner, envs[cell.env])
            groups.append(group := Group(cell.env, setting, learner, evaluator, traced, {}))
        group.add(number, setting)
    return groups


def _parts_for(cell: Cell, envs: Mapping[str, Any], setting: Setting, parts: Parts) -> Parts:
    """The user's parts, with the swept fields of their extensions."""
    given = parts.get("extensions") or {}
    named = [name.lower() for entry in (*cell.cfg.wrappers, *cell.cfg.extensions) for name in entry]
    for name in setting:
        if "." in name and name.partition(".")[0] not in (*given, *named, "env_params"):
            raise unknown_name("extension or wrapper", name.partition(".")[0], [*given, *named])
    for name in given:
        refuse_untrusted(fields_for(name, setting), safe=())
    extensions = {
        k: with_parameters(x, fields_for(k, setting), "setting") for k, x in given.items()
    }
    return parts | {"env": envs[cell.env], "extensions": extensions}


def environments(cfg: Config, envs: Sequence[Any] | None, own: Any) -> dict[str, Any]:
    """Each one's name, with its object where it is not a suite's by name."""
    if envs is None:
        if own is None and cfg.env is None:
            raise ValueError("There is no environment: set Config(env=name), env= or envs=.")
        envs = [cfg.env if own is None else own]
    elif own is not None:
        raise ValueError("env and envs do the same job: put the object among envs.")
    if isinstance(envs, str) or not isinstance(envs, Sequence) or not envs:
        raise ValueError(f"envs must be a list of at least one environment, not {envs!r}.")
    named = [(x, None) if isinstance(x, str) else (name_of(x), x) for x in envs]
    if len(dict(named)) < len(named):
        raise ValueError("envs has an environment twice. To vary one, sweep env_params.NAME.")
    return dict(named)
