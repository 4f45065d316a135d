"""From the arguments of `sweep` to a plan."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from purejaxppo.config.config import Config
from purejaxppo.config.mappings import as_config
from purejaxppo.config.validators import FLAG, optional, seed_range
from purejaxppo.experiments.saving.folder import SWEEP
from purejaxppo.experiments.sweeps.groups import environments
from purejaxppo.experiments.sweeps.growth import bare_name, crossed, refuse_differences
from purejaxppo.experiments.sweeps.plan import (
    Plan,
    Setting,
    check_size,
    make_settings,
    with_points,
)
from purejaxppo.experiments.sweeps.store import Described, read_described
from purejaxppo.train.build import Parts

Objects = dict[str, Any]  # each environment's, or None where it goes by its name


@dataclasses.dataclass(frozen=True)
class Request:
    """None stands for an argument that was left out."""

    seeds: int | None
    seed: int | None
    grid: Any
    random: Any
    samples: int | None
    points: Any
    envs: Sequence[Any] | None
    deterministic: bool | None

    def from_configs(self, given: Any, own: Any) -> tuple[Plan, Objects]:
        """`given` is a config, or one for each environment. `own` is the argument `env`."""
        if not isinstance(given, list | tuple):
            objects = environments(cfg := as_config(given), self.envs, own)
            return self._plan(dict.fromkeys(objects, cfg), objects, range(1)), objects
        configs = list(map(as_config, given))
        envs = [cfg.env for cfg in configs] if self.envs is None else self.envs
        if not configs or None in envs or len(envs) != len(configs):
            raise ValueError("A list of configs needs an environment for each, in it or in envs.")
        objects = environments(configs[0], envs, own)
        return self._plan(dict(zip(objects, configs, strict=True)), objects, range(1)), objects

    def added_to(self, folder: Path, parts: Parts, trust: bool) -> tuple[Plan, Objects]:
        """New values go with all that the saved sweep has of the other names."""
        if not (folder / SWEEP).is_file():
            raise ValueError(f"{folder} is not a sweep: it has no {SWEEP}. Give a Config.")
        saved, own = read_described(folder, trust).plans[-1], parts.get("env")
        given = (
            {} if own is None and self.envs is None else environments(saved.base, self.envs, own)
        )
        known = set(map(bare_name, saved.bases))
        added = [env for env in given if bare_name(env) not in known]
        if added and len(set(saved.bases.values())) > 1:
            raise ValueError(
                f"Each environment of {folder} has its own config. To add {added[0]}, repeat the "
                "sweep with that among the others."
            )
        if missing := [env for env in saved.objects if given.get(env) is None]:
            raise ValueError(
                f"{folder} was trained in its own environment {missing[0]}. Code is never loaded "
                "from a folder, so give it again: as env= or envs=, or --env package.module:Name."
            )
        bases = saved.bases | dict.fromkeys(added, saved.base)
        objects = {env: given.get(env) for env in bases}
        plan = self._plan(bases, objects, saved.seeds)
        settings = crossed(plan.settings, saved.settings, bases.values())
        check_size(len(bases) * len(settings) * len(plan.seeds))
        return dataclasses.replace(plan, settings=settings), objects

    def _plan(self, bases: dict[str, Config], objects: Objects, seeds: range) -> Plan:
        """`seeds` hold where the request is silent."""
        if optional(FLAG).apply("deterministic", self.deterministic) is not None:
            how = "mode" if self.deterministic else "sample"
            bases = {env: cfg.replace(eval_actions=how) for env, cfg in bases.items()}
        first = seeds.start if self.seed is None else self.seed
        seeds = seed_range(first, len(seeds) if self.seeds is None else self.seeds)
        each = len(seeds) * len(bases)
        settings: list[Setting] = make_settings(self.grid, self.random, self.samples, first, each)
        settings = with_points(bases.values(), self.points, settings, each)
        return Plan(bases, [k for k, x in objects.items() if x is not None], settings, seeds)


def check_parts(folder: Path, saved: Described, own_parts: list[str], numbers: Mapping) -> None:
    """An environment may come as `env` one time, and among `envs` the next."""
    theirs, ours = (sorted(set(x) - {"env"}) for x in (saved.own_parts, own_parts))
    refuse_differences(folder, {"the list of own parts": theirs}, {"the list of own parts": ours})
    both = saved.numbers.keys() & numbers.keys()
    there, here = ({k: x[k] for k in sorted(both)} for x in (saved.numbers, numbers))
    refuse_differences(
        folder, there, here, f" If the two mean the same, delete that entry from {SWEEP}."
    )
