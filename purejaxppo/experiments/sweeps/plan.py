"""What a sweep is to run. Nothing here imports JAX."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from purejaxppo.config.config import CONTINUOUS, FIELDS, Config, check_names
from purejaxppo.config.files import as_data
from purejaxppo.config.frozen import FrozenDict, plain
from purejaxppo.config.mappings import merged
from purejaxppo.config.ranges import FORMS, as_range
from purejaxppo.config.trust import untrusted_config
from purejaxppo.config.validators import COUNT, MOST_RUNS, seed_range

PARAMETER = "env_params."  # the prefix of an environment parameter's name

Setting = dict[str, Any]  # a value for each swept name


class Cell(NamedTuple):
    """One setting in one environment. It has a run for each seed."""

    env: str
    setting: int
    cfg: Config


@dataclasses.dataclass(frozen=True)
class Plan:
    base: Config
    settings: list[Setting]
    cells: list[Cell]
    seeds: range
    deterministic: bool

    @classmethod
    def from_data(cls, data: Mapping[str, Any], objects: Collection[str], trust: bool) -> Self:
        """The inverse of `as_data`. `objects` names the environments given as such."""
        base, (seed, seeds) = Config(**data["config"]), data["seeds"]
        settings = [{k: _canonical(k, x) for k, x in own.items()} for own in data["settings"]]
        envs = {name: name if name in objects else None for name in data["environments"]}
        cells = make_cells(base, envs, settings)
        if not trust:
            cells = [cell._replace(cfg=untrusted_config(cell.cfg)) for cell in cells]
        return cls(base, settings, cells, seed_range(seed, seeds), data["deterministic"])

    @property
    def names(self) -> list[str]:
        return list(self.settings[0])

    @property
    def size(self) -> int:
        return len(self.cells) * len(self.seeds)

    def runs(self, cell: int) -> range:
        """Runs are numbered by cell, and then by seed."""
        return range(cell * len(self.seeds), (cell + 1) * len(self.seeds))

    def as_data(self) -> dict[str, Any]:
        return {
            "config": as_data(self.base),
            "environments": list(dict.fromkeys(cell.env for cell in self.cells)),
            "settings": as_data(self.settings),
            "seeds": [self.seeds.start, len(self.seeds)],
            "deterministic": self.deterministic,
        }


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
    _check_size(math.prod(map(len, axes)) * count * runs_each)

    chance = np.random.default_rng(seed)
    drawn = [{k: _drawn(k, given, chance) for k, given in random.items()} for _ in range(count)]
    points = (dict(zip(grid, point, strict=True)) for point in itertools.product(*axes))
    return [point | sample for point in points for sample in drawn]


def with_points(
    base: Config, points: Any, settings: list[Setting], runs_each: int
) -> list[Setting]:
    """Each of `points` with each of `settings`. What a point leaves out is as in `base`."""
    if points is None:
        return settings
    if not isinstance(points, Sequence) or isinstance(points, str) or not points:
        raise ValueError(f"points must be a list of at least one dict, not {points!r}.")
    given = [_by_name("each of points", point) for point in points]
    names = dict.fromkeys(name for point in given for name in point)
    if both := set(names) & set(settings[0]):
        raise ValueError(f"{min(both)} is in points, and in grid or random: keep one of them.")
    _check_size(len(given) * len(settings) * runs_each)
    usual = {k: getattr(base, k) for k in FIELDS}
    usual |= {PARAMETER + k: x for k, x in base.env_params.items()}
    for entry in (*base.wrappers, *base.extensions):
        usual |= {f"{kind.lower()}.{k}": x for kind in entry for k, x in entry[kind].items()}
    for name in names:
        if name not in usual and not all(name in point for point in given):
            raise ValueError(f"Give {name} in each of points, or in the config's env_params.")
    whole = [{k: _canonical(k, (usual | point)[k]) for k in names} for point in given]
    return [point | setting for point in whole for setting in settings]


def make_cells(base: Config, envs: Mapping[str, Any], settings: list[Setting]) -> list[Cell]:
    """`envs` has None for each environment that goes by its name."""
    return [
        Cell(env, number, _configured(base.replace(env=env) if own is None else base, setting))
        for env, own in envs.items()
        for number, setting in enumerate(settings)
    ]


def _check_size(runs: int) -> None:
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
