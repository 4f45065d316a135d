"""What a sweep is to run. Nothing here imports JAX."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from purejaxppo.config.config import CONTINUOUS, FIELDS, Config, check_names
from purejaxppo.config.files import as_data
from purejaxppo.config.formats import saved_config, with_own_repeat
from purejaxppo.config.frozen import FrozenDict, plain
from purejaxppo.config.mappings import merged
from purejaxppo.config.ranges import FORMS, as_range
from purejaxppo.config.trust import untrusted, untrusted_config
from purejaxppo.config.validators import COUNT, MOST_RUNS, seed_range

PARAMETER = "env_params."  # the prefix of an environment parameter's name
CHOICE = "parts."  # and of a part whose value is the name of one of its choices
# Runs that differ only in these are comparable. The environment is told apart by its own name.
WITHOUT_EFFECT = ("env", "kernels", "vectorization_mode")

Setting = dict[str, Any]  # a value for each swept name


class Cell(NamedTuple):
    """One setting in one environment. It has a run for each seed."""

    env: str
    setting: int
    cfg: Config


@dataclasses.dataclass(frozen=True)
class Plan:
    """Every setting on every seed in every environment."""

    bases: dict[str, Config]  # for each environment, what the settings change
    objects: list[str]  # the environments that were given as such, and not by name
    settings: list[Setting]
    seeds: range

    @classmethod
    def from_data(cls, data: Mapping[str, Any], objects: Collection[str], trust: bool) -> Self:
        """The inverse of `as_data`."""
        own, (seed, seeds) = data.get("configs", {}), data["seeds"]
        bases = {env: saved_config(own.get(env, data["config"])) for env in data["environments"]}
        settings = [{k: _canonical(k, x) for k, x in each.items()} for each in data["settings"]]
        if "deterministic" in data:  # before format 3
            how = "mode" if data["deterministic"] else "sample"
            bases = {env: cfg.replace(eval_actions=how) for env, cfg in bases.items()}
            settings = list(map(with_own_repeat, settings))
        if not trust:
            bases = {env: untrusted_config(cfg) for env, cfg in bases.items()}
            for setting in settings:
                setting |= {
                    k: untrusted(x) for k, x in setting.items() if "env_params" in k or "." in k
                }
        given = [env for env in bases if env in objects]
        return cls(bases, given, settings, seed_range(seed, seeds))

    @functools.cached_property
    def cells(self) -> list[Cell]:
        named = {k: x if k in self.objects else x.replace(env=k) for k, x in self.bases.items()}
        return [
            Cell(env, number, _configured(base, setting))
            for env, base in named.items()
            for number, setting in enumerate(self.settings)
        ]

    @functools.cached_property
    def identities(self) -> list[tuple]:
        """For each cell, all that decides its results, however the plan came to it."""
        return [
            _identity(env, cfg, beyond_config(cfg, self.settings[number]))
            for env, number, cfg in self.cells
        ]

    @property
    def base(self) -> Config:
        """The first environment's."""
        return next(iter(self.bases.values()))

    @property
    def names(self) -> list[str]:
        return list(self.settings[0])

    @property
    def size(self) -> int:
        return len(self.bases) * len(self.settings) * len(self.seeds)

    def runs(self, cell: int) -> range:
        """Runs are numbered by cell, and then by seed."""
        return range(cell * len(self.seeds), (cell + 1) * len(self.seeds))

    def identity(self, run: int) -> tuple:
        cell, seed = divmod(run, len(self.seeds))
        return self.identities[cell], self.seeds[seed]

    def of_runs(self, runs: Sequence[int]) -> list[dict[str, Any]]:
        """All that decides some runs' results, as data for `identities_in`."""
        found = []
        for cell, own in itertools.groupby(runs, lambda run: run // len(self.seeds)):
            env, number, cfg = self.cells[cell]
            seeds = [self.seeds[run % len(self.seeds)] for run in own]
            beyond = as_data(beyond_config(cfg, self.settings[number]))
            found.append({"env": env, "config": as_data(cfg), "beyond": beyond, "seeds": seeds})
        return found

    def as_data(self) -> dict[str, Any]:
        return {
            "config": as_data(self.base),
            "configs": {env: as_data(x) for env, x in self.bases.items() if x != self.base},
            "environments": list(self.bases),
            "settings": as_data(self.settings),
            "seeds": [self.seeds.start, len(self.seeds)],
        }


_with_effect = operator.attrgetter(*(name for name in FIELDS if name not in WITHOUT_EFFECT))


def _identity(env: str, cfg: Config, beyond: Setting) -> tuple:
    return env, _with_effect(cfg), FrozenDict(beyond)


def identities_in(data: Sequence[Mapping[str, Any]]) -> list[tuple]:
    """What `Plan.identity` gives for each of the runs that `Plan.of_runs` described."""
    cells = (_identity(x["env"], saved_config(x["config"]), x["beyond"]) for x in data)
    return [(cell, seed) for cell, x in zip(cells, data, strict=True) for seed in x["seeds"]]


def flat_settings(cfg: Config) -> Setting:
    """By the names that a sweep uses, with environment parameters and arguments each apart."""
    found = {k: getattr(cfg, k) for k in FIELDS if k != "env_params"}
    found |= {PARAMETER + k: x for k, x in cfg.env_params.items()}
    for entry in (*cfg.wrappers, *cfg.extensions):
        found |= {f"{kind.lower()}.{k}": x for kind in entry for k, x in entry[kind].items()}
    return found


def as_named(setting: Setting) -> Setting:
    """With each part under its own name, for users to read."""
    return {name.removeprefix(CHOICE): x for name, x in setting.items()}


def beyond_config(cfg: Config, setting: Setting) -> Setting:
    """The fields of extensions that were given as objects, and the choices of parts."""
    named = [name.lower() for entry in (*cfg.wrappers, *cfg.extensions) for name in entry]
    known = (PARAMETER, *(f"{name}." for name in named))
    return {k: x for k, x in setting.items() if "." in k and not k.startswith(known)}


def completed(settings: list[Setting], names: Iterable[str], bases: Iterable[Config]) -> list:
    """Each with all of `names`. What it leaves out is as in the bases, which must agree on that."""
    first, *others = map(flat_settings, bases)
    for name in (names := list(names)):
        known = name in first and all(name in x and x[name] == first[name] for x in others)
        if not known and not all(name in setting for setting in settings):
            raise ValueError(
                f"{name} has no one value where it is left out. Give it in each of points, or "
                "the same in every config. A sweep that ran without it cannot grow along it."
            )
    return [{k: _canonical(k, x[k] if k in x else first[k]) for k in names} for x in settings]


def make_settings(
    grid: Mapping[str, Any] | None,
    random: Mapping[str, Any] | None,
    samples: int | None,
    seed: int,
    runs_each: int,
) -> list[Setting]:
    """Every point of the grid with every random sample."""
    grid, random = _by_name("grid", grid), _by_name("random", random)
    if both := set(grid) & set(random):
        raise ValueError(f"{min(both)} is in both grid and random: keep one of them.")
    if bool(random) != (samples is not None):
        raise ValueError("random and samples go together: the ranges, and how many points to draw.")
    count = 1 if samples is None else COUNT.apply("samples", samples)
    axes = [_listed(name, values) for name, values in grid.items()]
    check_size(math.prod(map(len, axes)) * count * runs_each)

    chance = np.random.default_rng(seed)
    drawn = [{k: _drawn(k, given, chance) for k, given in random.items()} for _ in range(count)]
    points = (dict(zip(grid, point, strict=True)) for point in itertools.product(*axes))
    return [point | sample for point in points for sample in drawn]


def with_points(
    bases: Iterable[Config], points: Any, settings: list[Setting], runs_each: int
) -> list[Setting]:
    """Each of `points` with each of `settings`. What a point leaves out is as in `bases`."""
    if points is None:
        return settings
    if not isinstance(points, Sequence) or isinstance(points, str) or not points:
        raise ValueError(f"points must be a list of at least one dict, not {points!r}.")
    given = [_by_name("each of points", point) for point in points]
    names = dict.fromkeys(name for point in given for name in point)
    if both := set(names) & set(settings[0]):
        raise ValueError(f"{min(both)} is in points, and in grid or random: keep one of them.")
    check_size(len(given) * len(settings) * runs_each)
    whole = completed(given, names, bases)
    return [point | setting for point in whole for setting in settings]


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise ValueError(f"This sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}.")


def fields_for(name: str, setting: Setting) -> dict[str, Any]:
    """What `setting` has for the fields of an extension or a wrapper of that name."""
    return {k.partition(".")[2]: x for k, x in setting.items() if k.startswith(f"{name}.")}


def _configured(base: Config, setting: Setting) -> Config:
    own = {k.removeprefix(PARAMETER): v for k, v in setting.items() if k.startswith(PARAMETER)}
    changes = {k: v for k, v in setting.items() if "." not in k}
    for field in ("wrappers", "extensions"):  # "rnd.coef" is an argument of one that it names
        changes[field] = [
            {name: {**arguments, **fields_for(name.lower(), setting)}}
            for entry in changes.get(field, getattr(base, field))
            for name, arguments in entry.items()
        ]
    return base.replace(**merged({"env_params": base.env_params}, changes | {"env_params": own}))


def _by_name(argument: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise ValueError(f"{argument} must be a dict by setting, not {given!r}.")
    named = dict(given or {})
    if "env" in named:
        raise ValueError(f"Give several environments as envs, not in {argument}.")
    own = named.pop("env_params", {})
    if not isinstance(own, Mapping):
        raise ValueError(f"Sweep an environment parameter under the name {PARAMETER}NAME.")
    try:
        check_names({k: v for k, v in named.items() if "." not in str(k)})
    except ValueError as error:
        raise ValueError(f"{error} An environment parameter goes by {PARAMETER}NAME.") from None
    return named | {PARAMETER + name: values for name, values in own.items()}


def _listed(name: str, values: Any) -> list[Any]:
    values = plain(values)
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ValueError(f"{name} needs a list of at least one value, not {values!r}.")
    listed = [_canonical(name, value) for value in values]
    if len({FrozenDict({name: value}) for value in listed}) < len(listed):
        raise ValueError(f"{name} has a value twice in {values!r}.")
    return listed


def _drawn(name: str, given: Any, chance: np.random.Generator) -> Any:
    if hasattr(given, "rvs"):
        value = given.rvs(random_state=chance)
    elif isinstance(given, list) and given:
        value = given[chance.integers(len(given))]
    elif isinstance(given, tuple):
        value = as_range(name, given).at(chance.random())
        value = round(value) if name in FIELDS and name not in CONTINUOUS else value
    else:
        raise ValueError(
            f"{name} needs {FORMS}, a list to choose from or a SciPy distribution, not {given!r}."
        )
    return _canonical(name, value)


def _canonical(name: str, value: Any) -> Any:
    return FIELDS[name].metadata["validator"].apply(name, value) if name in FIELDS else plain(value)
