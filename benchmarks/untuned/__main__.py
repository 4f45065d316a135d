"""Train on every task without tuning, and write the page on the defaults: `make bench-untuned`.

Each measurement is kept in `runs/results/`, and is repeated only when its settings have changed.
"""

import argparse
from collections.abc import Callable
from typing import Any

from benchmarks.common import in_fresh_process
from benchmarks.record import kept
from benchmarks.untuned import measure
from benchmarks.untuned.settings import PEERS, WITHOUT, general
from benchmarks.untuned.tasks import FOR_INGREDIENTS, TASKS
from purejaxppo import Config
from purejaxppo.config.files import as_data

# The study took its seeds from 1000 up, and an earlier recipe was found wanting on 0 to 11.
SET_ASIDE_SEEDS, SEEDS, PEERS_SEEDS = range(12, 20), range(12, 15), range(12, 14)
PARTS = ("ours", "hard", "peers", "ingredients")


def measured(function: Callable, name: str, seeds: range, *more: str) -> dict[str, Any]:
    title = " ".join(["untuned", function.__name__, name, *more])
    settings = as_data(Config()), general(), WITHOUT, seeds
    return kept(title, settings, lambda: in_fresh_process(function, name, seeds, *more))


def of_task(name: str, parts: Any, everywhere: bool) -> dict[str, Any]:
    """Its returns by the name of the settings, and what else `measure.ours` found."""
    task, each = TASKS[name], []
    if "ours" in parts:
        each.append(measured(measure.ours, name, SET_ASIDE_SEEDS if task.set_aside else SEEDS))
    if "peers" in parts and (task.set_aside or everywhere):
        each += [measured(measure.peer, name, PEERS_SEEDS, peer) for peer in PEERS]
    if "ingredients" in parts and name in FOR_INGREDIENTS:
        each.append(measured(measure.ingredients, name, SEEDS))
    returns = {k: x for found in each for k, x in found["returns"].items()}
    return {k: x for found in each for k, x in found.items()} | {"returns": returns}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), help="only measure these")
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="only measure these")
    parser.add_argument("--peers-everywhere", action="store_true", help="also on the studied tasks")
    args = parser.parse_args()
    parts = args.parts or PARTS
    found = {name: of_task(name, parts, args.peers_everywhere) for name in args.tasks or TASKS}
    cases = measure.HARD if "hard" in parts and not args.tasks else ()
    hard = {case: measured(measure.hard, case, SET_ASIDE_SEEDS)["returns"] for case in cases}
    if not (args.tasks or args.parts):
        from benchmarks.untuned.page import write

        write(found, hard)


if __name__ == "__main__":
    main()
