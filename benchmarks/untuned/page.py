"""From returns to scores, and from those to the tables and the figure of the page."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.common import HERE, filled, table
from benchmarks.results import hardware, median_and_range, number, steps
from benchmarks.untuned.measure import BUDGETS
from benchmarks.untuned.settings import EARLIER, GENERAL, OURS, PEERS, WITHOUT
from benchmarks.untuned.tasks import FOR_INGREDIENTS, STUDIED, TASKS
from purejaxppo.maths.estimates import mean
from purejaxppo.viz.figures import Page, styles

PAGE = HERE.parent / "docs" / "defaults.md"
COLUMNS = (*OURS[::-1], *PEERS)
SET_ASIDE = [name for name, task in TASKS.items() if task.set_aside]
Found = dict[str, dict[str, Any]]


def best_known(name: str, found: dict[str, Any]) -> float:
    """The task's own figure, unless some settings have a higher mean here."""
    return max(TASKS[name].best, *(np.mean(x, 1).max() for x in found["returns"].values()))


def scores(name: str, found: dict[str, Any]) -> dict[str, np.ndarray]:
    """[budgets, seeds], from 0 for a random policy to 1 for the best known."""
    low, high = found["random"], best_known(name, found)
    return {k: (np.array(x) - low) / (high - low) for k, x in found["returns"].items()}


def _score(x: float) -> str:
    return f"{x:.2f}".replace("-0.00", "0.00").replace("-", "−")


def _means(each: Found, tasks: Sequence[str], title: str) -> Iterator[list[str]]:
    columns = [column for column in COLUMNS if all(column in each[task] for task in tasks)]
    found = [mean([each[task][column] for task in tasks]) for column in columns]
    for row, budget in enumerate(BUDGETS):
        cells = ("{} ({} to {})".format(*(_score(x[row]) for x in one)) for one in found)
        yield [title, steps(budget), *cells, *[""] * (len(COLUMNS) - len(columns))]


def _task(name: str, found: dict[str, Any], own: dict[str, np.ndarray]) -> list[str]:
    ends = f"{number(found['random'])} to {number(best_known(name, found))}"
    cells = (" / ".join(map(_score, own[x].mean(1))) if x in own else "" for x in COLUMNS)
    return [name + " †" * TASKS[name].set_aside, ends, *cells]


def _gains(found: Found, each: Found, column: str) -> list[str]:
    ours, before = (np.array([each[x][k].mean(1) for x in SET_ASIDE]) for k in (column, EARLIER))
    closed = (ours - before).mean(0) / (1 - before.mean(0))
    return [
        column,
        " / ".join(f"{x:.0%}".replace("-", "−") for x in closed),
        " / ".join(map(_score, (ours - before).min(0))),
        f"{max(found[x]['time'][column] for x in SET_ASIDE):.2f}",
    ]


def _hard(case: str, returns: dict[str, list[float]]) -> list[str]:
    return [case, *(median_and_range(returns[name]) for name in OURS[::-1])]


def draw(each: Found) -> None:
    """What the mean score of the studied tasks loses without each ingredient."""
    page = Page((7, 3.4), None, None)
    panels = page.grid(1, len(BUDGETS), sharex=True, sharey=True).ravel()
    (colour, *_), *_ = styles([GENERAL]).values()
    for place, name in enumerate(WITHOUT):
        own = (each[task] for task in FOR_INGREDIENTS)
        gain = mean([x[GENERAL] - x.get(name, x[GENERAL]) for x in own])
        for axes, (value, low, high) in zip(panels, np.transpose(gain), strict=True):
            axes.plot([low, high], [place] * 2, color=colour)
            axes.plot(value, place, "o", color=colour)
    for axes, budget in zip(panels, BUDGETS, strict=True):
        axes.axvline(0, color="grey", linewidth=0.8)
        page.name(axes, f"{steps(budget)} steps", "gain in the mean score", "")
    panels[0].set_yticks(range(len(WITHOUT)), list(WITHOUT))
    panels[0].invert_yaxis()
    page.figure.savefig(PAGE.parent / "images" / "ingredients.png", dpi=110)


def write(found: Found, hard: Found) -> None:
    each = {name: scores(name, x) for name, x in found.items()}
    means = [*_means(each, SET_ASIDE, "set aside"), *_means(each, STUDIED, "studied")]
    gains = ["settings", "gap closed", "worst change in one task", "time, at most"]
    tasks = (_task(name, found[name], each[name]) for name in TASKS)
    blocks = {
        "means": table(["tasks", "steps", *COLUMNS], *means),
        "gains": table(gains, *(_gains(found, each, x) for x in OURS[:0:-1])),
        "hard": table(["task", *OURS[::-1]], *(_hard(*x) for x in hard.items())),
        "tasks": f"{table(['task', 'returns', *COLUMNS], *tasks)}\n{hardware()}",
    }
    text = PAGE.read_text(encoding="utf-8")
    for name, block in blocks.items():
        text = filled(text, name, block)
    PAGE.write_text(text, encoding="utf-8")
    draw(each)
