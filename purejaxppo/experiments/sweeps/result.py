"""`Sweep`: the finished runs, with their statistics."""

import functools
import html
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from purejaxppo.config.validators import unknown_name
from purejaxppo.experiments.comparing.figures import MOST_SHOWN, drawn
from purejaxppo.experiments.comparing.series import SCORE, Curve, Series, finals
from purejaxppo.experiments.logs.rows import curve_metric
from purejaxppo.experiments.saving.parts import as_settings
from purejaxppo.experiments.saving.scoring import Scoring
from purejaxppo.experiments.sweeps.best import Best, fresh_scores
from purejaxppo.experiments.sweeps.groups import Group
from purejaxppo.experiments.sweeps.growth import bare_name
from purejaxppo.experiments.sweeps.plan import Plan, as_named, flat_settings
from purejaxppo.experiments.sweeps.ranking import entrant, group_of, policies_of
from purejaxppo.experiments.sweeps.store import Outcome, Store
from purejaxppo.files import PathLike
from purejaxppo.maths.estimates import Estimate, iqm, probability_of_improvement
from purejaxppo.networks.policy import MOST_LIKELY, SAMPLED
from purejaxppo.train.league import Entrant
from purejaxppo.train.scores import Score

_RETURN = "return"  # the curve that follows a run's score, whichever metric that is


class Sweep:
    """What `sweep` returns. A diverged run counts as the lowest score of its environment."""

    def __init__(self, plan: Plan, groups: Callable[[], Sequence[Group]], store: Store) -> None:
        """Only the best setting's policies need the `groups`."""
        self._plan, self._groups, self._store = plan, functools.cache(groups), store
        self.envs = list(plan.bases)
        outcomes = [store.outcomes[run] for run in range(plan.size)]
        shape = (len(self.envs), len(plan.settings), len(plan.seeds))
        score = Score(*np.transpose([outcome.score for outcome in outcomes]).reshape(3, *shape))
        self._lowest = score.lowest.min(axis=(1, 2), keepdims=True)
        self._played, self._standings = score.among(self._lowest), store.standings
        # In a game, for one, what ranks is how the settings did against each other.
        self._raw = np.array(
            [self._standings.get(*x) for x in zip(self.envs, self._played, strict=True)]
        )
        episodes = np.reshape([cell.cfg.eval_episodes for cell in plan.cells], (*shape[:2], 1))
        self._broken = np.rint(score.broken * episodes).astype(int)
        self._diverged = np.reshape([outcome.diverged for outcome in outcomes], shape)
        self._floor = self._raw.min(axis=(1, 2), keepdims=True)
        self._scores = np.where(self._diverged, self._floor, self._raw)
        if self._broken.any():
            warnings.warn(
                f"The simulator failed in {self._broken.sum():,} of the episodes that scored this "
                "sweep. Each counts as the lowest episode of all: see the column `broken`.",
                stacklevel=1,
            )

    def scoring(self, env: str) -> str:
        """How the scores in an environment came about, such as "sampled actions"."""
        return finals([x for x in self.series() if x.env == bare_name(env)], SCORE, 1, None).note

    # Tables

    def runs(self) -> pd.DataFrame:
        """A row for each run. A diverged one has the score of its last finite policy."""
        seeds = self._plan.seeds
        table = self._cells().loc[lambda cells: cells.index.repeat(len(seeds))]
        return table.reset_index(drop=True).assign(
            seed=np.resize(seeds, len(table)),
            score=self._raw.ravel(),
            diverged=self._diverged.ravel(),
            **self._broken_column(()),
        )

    def summary(self) -> pd.DataFrame:
        """A row for each setting, in each environment: its seeds' IQM, and a 95% interval."""
        return self._cells().assign(
            **self._columns(self._estimates, self._diverged.sum(-1)), **self._broken_column(2)
        )

    def overall(self) -> pd.DataFrame:
        """A row for each setting, over all environments, whose scores are scaled from 0 to 1."""
        estimates = iqm(list(self._scaled))
        columns = self._columns(estimates, self._diverged.sum((0, 2)), self._hopeless.all(0))
        return (
            self._cells()
            .drop(columns="env", errors="ignore")[: len(self._plan.settings)]
            .assign(**columns, **self._broken_column((0, 2)))
        )

    def curves(self, metric: str | None = None) -> pd.DataFrame:
        """A row for each point of each run, with any column of a run's `metrics.csv`.

        By default the column is `return`, which follows the score through training.
        """
        outcomes = [self._store.outcomes[run] for run in range(self._plan.size)]
        each = len(self._plan.seeds)
        values = [self._values(run // each, x, metric) for run, x in enumerate(outcomes)]
        if metric and all(x is None for x in values):
            raise unknown_name("metric", metric, self._metrics(range(len(self._plan.cells))))
        filled = [
            np.full(len(x.steps), np.nan) if own is None else own
            for x, own in zip(outcomes, values, strict=True)
        ]
        table = self.runs().drop(columns=["score", "diverged", "broken"], errors="ignore")
        table = table.loc[table.index.repeat([len(x.steps) for x in outcomes])]
        # A swept `lr` keeps its column.
        name = f"metric/{metric}" if metric in table else metric or _RETURN
        steps = np.concatenate([x.steps for x in outcomes])
        return table.reset_index(drop=True).assign(step=steps, **{name: np.concatenate(filled)})

    def probability_of_improvement(self, setting: int, over: int) -> Estimate:
        """That a run of one setting beats a run of another. They go by the tables' `setting`."""
        self._check_numbers([setting, over])
        # A diverged run loses even to the lowest score.
        scores = np.where(self._diverged, self._floor - 1 - np.abs(self._floor), self._raw)
        ours, theirs = list(scores[:, int(setting)]), list(scores[:, int(over)])
        return Estimate(*map(float, probability_of_improvement(ours, theirs)))

    # The winner

    @functools.cached_property
    def best(self) -> Best:
        """The setting with the highest IQM: over several environments, as run in the first."""
        scores = iqm(list(self._scaled)).value
        return self._rescored(0, self._winner(scores, slice(None)))

    def best_in(self, env: str) -> Best:
        """The best setting for one of several environments."""
        if env not in self.envs:
            raise unknown_name("environment", env, self.envs)
        row = self.envs.index(env)
        return self._rescored(row, self._winner(self._estimates.value[row], slice(row, row + 1)))

    @property
    def has_best(self) -> bool:
        """False if no setting has, in every environment, a seed that did not diverge."""
        return not self._hopeless.any(0).all()

    # Pictures

    def plot(
        self, out: PathLike | None = None, *, settings: Sequence[int] | None = None, **how: Any
    ) -> Figure:
        """The best settings' curves, or those with these numbers. `how` is as for `plot`."""
        if settings is not None:
            self._check_numbers(settings)
        if how.get("metric") is None and how.get("kind", "curves") == "curves":
            own = {curve_metric(cell.cfg) for cell in self._plan.cells}
            how["metric"] = own.pop() if len(own) == 1 else _RETURN
        most = MOST_SHOWN if settings is None else None
        return drawn(self.series(settings), out, most=most, **how)

    def plot_sensitivity(self, out: PathLike | None = None, **how: Any) -> Figure:
        """Each setting's score against each swept name."""
        if not self._plan.names:
            raise ValueError("There is no sensitivity to plot: this sweep has no grid or random.")
        return drawn(self.series(), out, kind="sensitivity", metric=SCORE, **how)

    def series(self, settings: Sequence[int] | None = None) -> list[Series]:
        """What `plot` and `table` compare: the runs of each setting in each environment."""
        plan, found = self._plan, []
        count = len(plan.settings)
        for row, env in enumerate(self.envs):
            for number in range(count) if settings is None else map(int, settings):
                cell, own = row * count + number, as_named(plan.settings[number])
                found.append(
                    Series(
                        source=self._store.folder,
                        setting=(id(self), number),
                        env=bare_name(env),
                        settings=flat_settings(plan.cells[cell].cfg)
                        | own
                        | as_settings(self._store.described.numbers),
                        swept=tuple(own),
                        diverged=self._diverged[row, number],
                        scores=self._played[row, number],
                        scoring=self._scoring(cell),
                        standings=self._standings[env][number] if env in self._standings else None,
                        entrant=functools.partial(self._entrant, cell),
                        metrics=functools.partial(self._metrics, [cell]),
                        read=functools.partial(self._curve, cell),
                    )
                )
        return found

    def __repr__(self) -> str:
        sizes = f"settings={len(self._plan.settings)}, seeds={len(self._plan.seeds)}"
        return f"Sweep(envs={self.envs}, {sizes}, diverged={self._diverged.sum()})"

    def _repr_html_(self) -> str:
        """The best rows of the summary."""
        best = self.summary().sort_values("iqm", ascending=False, kind="stable")[:MOST_SHOWN]
        table = best.to_html(index=False, float_format="{:.4g}".format)
        return f"<code>{html.escape(repr(self))}</code>{table}"

    def _scoring(self, cell: int) -> Scoring:
        """Before format 3, the config alone said it."""
        cfg, kept = (
            self._plan.cells[cell].cfg,
            self._store.outcomes[self._plan.runs(cell)[0]].scoring,
        )
        return kept or Scoring(SAMPLED if cfg.eval_actions == "sample" else MOST_LIKELY)

    def _entrant(self, cell: int) -> Entrant:
        return entrant(self._groups(), self._store, cell)

    def _check_numbers(self, settings: Sequence[int]) -> None:
        count = len(self._plan.settings)
        if np.ndim(settings) != 1 or not all(number in range(count) for number in settings):
            raise ValueError(
                f"Settings go by number, from 0 to {count - 1}: see summary(), and best.setting."
            )

    @functools.cached_property
    def _estimates(self) -> Estimate:
        """Each [environments, settings]."""
        return iqm([self._scores])

    @property
    def _hopeless(self) -> np.ndarray:
        return np.asarray(self._diverged.all(-1))

    @property
    def _scaled(self) -> np.ndarray:
        above = self._scores - self._floor
        highest = above.max(axis=(1, 2), keepdims=True)
        return above / np.where(highest > 0, highest, 1)

    def _cells(self) -> pd.DataFrame:
        plan = self._plan
        rows = [
            {"env": x.env, "setting": x.setting} | as_named(plan.settings[x.setting])
            for x in plan.cells
        ]
        table = pd.DataFrame(rows)
        for name in as_named(plan.settings[0]):  # pandas would make NaN of an option that is off
            if any(row[name] is None for row in rows):
                table[name] = pd.Series([row[name] for row in rows], dtype=object)
        return table if len(self.envs) > 1 else table.drop(columns="env")

    def _columns(self, estimates: Estimate, diverged: np.ndarray, blank: Any = None) -> dict:
        blank = self._hopeless if blank is None else blank
        figures = (np.where(blank, np.nan, x).ravel() for x in estimates)
        named = dict(zip(("iqm", "ci_low", "ci_high"), figures, strict=True))
        return named | {"diverged": diverged.ravel()}

    def _broken_column(self, axes: Any) -> dict[str, np.ndarray]:
        return {"broken": self._broken.sum(axes).ravel()} if self._broken.any() else {}

    def _winner(self, scores: np.ndarray, envs: slice) -> int:
        diverged, broken = self._diverged[envs], self._broken[envs]
        able = np.flatnonzero(~diverged.all(-1).any(0))
        if not able.size:
            raise ValueError("There is no best setting: in each, every seed diverged.")
        return int(max(able, key=lambda x: (scores[x], -diverged[:, x].sum(), -broken[:, x].sum())))

    def _rescored(self, env: int, setting: int) -> Best:
        plan, cell = self._plan, env * len(self._plan.settings) + setting
        group, cfg = group_of(self._groups(), cell), plan.cells[cell].cfg
        policies = policies_of(self._groups(), self._store, cell)
        fresh = fresh_scores(group, policies, plan.seeds).among(self._lowest[env].item())
        diverged = self._diverged[env, setting]
        score = iqm([np.where(diverged, min(self._played[env].min(), *fresh), fresh)])

        healthy = [x for x in np.argsort(self._raw[env, setting], kind="stable") if not diverged[x]]
        median = healthy[(len(healthy) - 1) // 2]
        policy = jax.device_put(jax.tree.map(lambda x: x[median], policies))
        # A simulator shows its masks only as it plays.
        policy = policy.replace(origin=policy.origin._replace(masked=group.learner.task.masked))
        score, changes = Estimate(*map(float, score)), as_named(plan.settings[setting])
        return Best(cfg, policy, plan.seeds[median], score, setting, changes)

    def _metrics(self, cells: Iterable[int]) -> list[str]:
        names: dict[str, Any] = {_RETURN: None}
        for cell in cells:
            names[curve_metric(self._plan.cells[cell].cfg)] = None
            for run in self._plan.runs(cell):
                names |= self._store.outcomes[run].names
        return list(names)

    def _values(self, cell: int, outcome: Outcome, metric: str | None) -> np.ndarray | None:
        if metric in (None, _RETURN, curve_metric(self._plan.cells[cell].cfg)):
            return outcome.curve
        return outcome.metrics[outcome.names[metric]] if metric in outcome.names else None

    def _curve(self, cell: int, metric: str) -> Curve:
        outcomes = [self._store.outcomes[run] for run in self._plan.runs(cell)]
        values = [x for one in outcomes if (x := self._values(cell, one, metric)) is not None]
        if len(values) < len(outcomes):
            warnings.warn(
                f"Some runs in {self._store.folder} were saved without {metric}, and are left out.",
                stacklevel=1,
            )
        return Curve(outcomes[0].steps, np.stack(values))
