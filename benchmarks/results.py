"""Train the presets, and write their page and its curves: `make results`.

Each measurement is kept in `runs/results/`, and is repeated only when its settings have changed.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter
from scipy import stats

from benchmarks import defaults, race
from benchmarks.common import HERE, filled, in_fresh_process, table
from benchmarks.measure import machine
from benchmarks.presets import GOALS, env_steps, scored
from benchmarks.record import kept
from benchmarks.sides import TITLES
from purejaxppo import Config, load_config
from purejaxppo.cli.devices import cores
from purejaxppo.config.presets import presets
from purejaxppo.maths.estimates import iqm
from purejaxppo.viz.figures import Page, styles
from purejaxppo.viz.panels import draw_band, steps_axis

PAGE = HERE.parent / "docs" / "presets.md"
SIDES = {"purejaxppo": "purejaxppo"} | {side: TITLES[side] for side in race.SETTINGS}


def preset_figures(name: str) -> dict[str, Any]:
    goal = GOALS[name]
    settings = goal.cfg, goal.seeds, goal.deterministic
    return kept(name, settings, lambda: in_fresh_process(scored, goal))


def race_figures(env: str, side: str, peer_python: str) -> dict[str, Any]:
    ours = side == "purejaxppo"
    python = sys.executable if ours else os.path.abspath(peer_python)
    command = [python, "-m", "benchmarks.race", json.dumps({"side": side, "env": env})]

    def measure() -> Any:
        return json.loads(subprocess.check_output(command, cwd=HERE.parent).splitlines()[-1])

    return kept(
        f"race {env} {side}", load_config(env) if ours else race.SETTINGS[side][env], measure
    )


def number(x: float) -> str:
    return format(x, ",.0f" if abs(x) >= 1000 else ".1f" if abs(x) >= 10 else ".2f").replace(
        "-", "−"
    )


def steps(x: float) -> str:
    return EngFormatter(sep="")(float(f"{x:.3g}"))


def median_and_range(scores: list[float]) -> str:
    return f"{number(statistics.median(scores))} ({number(min(scores))} to {number(max(scores))})"


def preset_row(name: str, found: dict[str, Any]) -> list[str]:
    goal, scores = GOALS[name], [seed["score"] for seed in found["seeds"]]
    median = statistics.median(scores)
    seconds = statistics.median(seed["seconds"] for seed in found["seeds"])
    interval = stats.bootstrap([scores], np.median, method="percentile", rng=0).confidence_interval
    return [
        name,
        f"**{number(median)}** ({number(interval.low)} to {number(interval.high)})",
        number(found["untrained"]),
        steps(env_steps(goal.cfg)),
        f"{goal.seeds[0]} to {goal.seeds[-1]}",
        f"{found['compile_seconds']:.0f} + {seconds:.1f}",
        goal.published,
    ]


def defaults_row(name: str) -> list[str]:
    def figures(kind: str, cfg: Config) -> dict[str, Any]:
        return kept(f"{kind} {name}", cfg, lambda: in_fresh_process(defaults.sampled, cfg))

    untuned, tuned = figures("default", Config(env=name)), ""
    if name in GOALS:
        tuned = "[above](#returns)"
    elif f"gymnax/{name}" in presets():
        cfg = load_config(name)
        tuned = f"{median_and_range(figures('tuned', cfg)['scores'])} in {steps(env_steps(cfg))}"
    return [
        name,
        number(untuned["random"]),
        median_and_range(untuned["scores"]),
        tuned,
        defaults.BEST[name],
    ]


def race_row(env: str, side: str, found: dict[str, Any]) -> list[str]:
    reached, seconds = np.isfinite(found["steps"]), statistics.median(found["seconds"])
    own = race.SETTINGS.get(side, {}).get(env, {})
    return [
        f"{env}, {race.SCORES[env]}".replace(" -", " −"),
        SIDES[side],
        f"{reached.sum()} of {len(reached)}",
        steps(statistics.median(found["steps"])) if np.isfinite(seconds) else "–",
        f"{seconds:.2f}" if np.isfinite(seconds) else "–",
        f"{max(found['start_seconds'], 0):.1f}",
        ", ".join(f"{name}={value}" for name, value in own.items()) or "the preset",
    ]


def draw(found: dict[str, Any], path: Path) -> None:
    shown = list(dict.fromkeys(goal.preset for goal in GOALS.values()))
    page = Page(None, None, None)
    for axes, preset in zip(page.wrapped(len(shown)), shown, strict=True):
        names = [name for name, goal in GOALS.items() if goal.preset == preset]
        for name, style in styles(names).items():
            values = pd.DataFrame([seed["curve"] for seed in found[name]["seeds"]]).ffill(axis=1)
            ends = np.linspace(0, env_steps(GOALS[name].cfg), values.shape[1] + 1)[1:]
            known = values.notna().all().to_numpy()
            draw_band(axes, ends[known], iqm([values.to_numpy().T[known]]), style)
        page.name(axes, preset.rpartition("/")[2], "", "")
        steps_axis(axes)
        if len(names) > 1:
            axes.legend(axes.lines, [name.partition(", ")[2] for name in names], fontsize="small")
    figure = page.figure
    figure.supxlabel("environment steps")
    figure.supylabel("return of the training episodes")
    figure.savefig(path, dpi=80)


def hardware() -> str:
    cpu = Path("/proc/cpuinfo").read_text(encoding="utf-8") if sys.platform == "linux" else ""
    model, found = re.search(r"model name\s*: (.*)", cpu), machine()
    device = model[1] if model and found["device"] == "cpu" else found["device"]
    return f"Measured on {device}, with jax {found['jax']}. CPU cores used: {cores()}.\n"


def presets_table() -> str:
    found = {name: preset_figures(name) for name in GOALS}
    draw(found, PAGE.parent / "images" / "presets.png")
    names = ["preset", "return", "untrained", "steps", "seeds", "seconds", "published"]
    return table(names, *(preset_row(*item) for item in found.items()))


def defaults_table() -> str:
    names = ["task", "random", "defaults", "preset", "best possible"]
    return table(names, *map(defaults_row, defaults.BEST))


def race_table(peer_python: str) -> str:
    names = ["task and score", "library", "seeds", "steps", "seconds", "start, s", "settings"]
    pairs = [(env, side) for env in race.SCORES for side in SIDES]
    return table(names, *(race_row(*pair, race_figures(*pair, peer_python)) for pair in pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has the peers")
    parser.add_argument("--only", nargs="+", choices=list(GOALS), help="print these, and no page")
    kinds = ("presets", "defaults", "race")
    parser.add_argument("--tables", nargs="+", choices=kinds, default=kinds, help="write these")
    args = parser.parse_args()
    if args.only:
        for name in args.only:
            print(*preset_row(name, preset_figures(name)), sep=" | ", flush=True)
        return

    tables = {
        "presets": presets_table,
        "defaults": defaults_table,
        "race": lambda: race_table(args.peer_python),
    }
    for name in args.tables:
        block = f"{tables[name]()}\n{hardware()}"
        PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), name, block), "utf-8")


if __name__ == "__main__":
    main()
