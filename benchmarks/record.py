"""The rows of the speed tables. Each is printed, and kept until `page.py` writes the page."""

import json
import os
import re
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.common import HERE, header, row, table

KEPT = HERE.parent / "runs" / "results"
SPARSE = "†"
_VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}
Row = dict[str, Any]


def kept(name: str, settings: object, measure: Callable[[], Any]) -> Any:
    """What was measured with the same settings is not measured again."""
    path = KEPT / (re.sub(r"\W+", "-", name) + ".json")
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    if saved.get("settings") != repr(settings):
        print(f"Running {name}", flush=True)
        saved = measure() | {"settings": repr(settings)}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(saved), encoding="utf-8")
    return saved


def processor() -> str:
    cpu = Path("/proc/cpuinfo").read_text(encoding="utf-8") if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.*)", cpu)
    vectors = [name for flag, name in _VECTORS.items() if flag in cpu.split()]
    return " with ".join([model[1] if model else "a CPU", *vectors[:1]])


def usable_cores() -> list[int]:
    """Only Linux can say which this process may use."""
    linux = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0)) if linux else list(range(os.cpu_count() or 1))


def machine_of(figures: dict[str, Any]) -> str:
    """Where our side ran."""
    cpu = f"{len(usable_cores())} cores of {processor()}"
    return f"{cpu if figures['device'] == 'cpu' else figures['device']}, and jax {figures['jax']}"


def share_of_limit(figures: dict[str, Any], peak: float) -> str:
    """A mark says that the first layer skips zeros, and so does less work than is counted."""
    if figures["device"] != "cpu":
        return ""
    share = statistics.median(figures["speeds"]) * figures["flops"] / peak
    return f"{share:.0%}{f' {SPARSE}' if figures.get('sparse') else ''}"


def bar(peer: str, workload: str, ratios: Sequence[float], cells: dict[str, str]) -> Row:
    """One for the chart, from a row's cells."""
    share = cells["share of the limit"]
    return {"peer": peer, "workload": workload, "ratios": ratios, "share": share}


class Record:
    """One table. A row that is measured again takes the place of the old one."""

    def __init__(self, name: str, keep: bool = True, folder: Path = KEPT) -> None:
        self._path, self._keep = folder / f"table-{name}.json", keep
        self._titles: Sequence[str] = ()

    def add(self, place: Sequence[int], cells: dict[str, str], **facts: Any) -> None:
        """`place` orders the rows. `facts` has `machine`, `rounds` and `peak`.

        A row for the chart also has `bars`, each with the fields of `chart.Bar`.
        """
        if not self._titles:
            self._titles = list(cells)
            header(*cells)
        row(*cells.values())
        if self._keep:
            rows = [x for x in self.rows() if x["place"] != list(place)]
            rows.append({"place": list(place), "cells": cells} | facts)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps(rows), encoding="utf-8")

    def rows(self) -> list[Row]:
        rows = json.loads(self._path.read_bytes()) if self._path.exists() else []
        return sorted(rows, key=lambda x: x["place"])

    def markdown(self) -> str:
        """The table, and a line on how it was measured."""
        rows = self.rows()
        titles = max((list(x["cells"]) for x in rows), key=len)
        lines = ([x["cells"].get(title, "") for title in titles] for x in rows)
        return f"{table(titles, *lines)}\n{conditions(rows)}\n"


def one_machine(rows: Sequence[Row]) -> str:
    if len(machines := {x["machine"] for x in rows}) > 1:
        raise SystemExit(f"The kept rows are from several machines: {sorted(machines)}.")
    return machines.pop()


def conditions(rows: Sequence[Row]) -> str:
    def span(values: list[float]) -> str:
        return " to ".join(dict.fromkeys(f"{x:.0f}" for x in (min(values), max(values))))

    rounds = span([x["rounds"] for x in rows])
    said = f"Measured in {rounds} round{'s' * (rounds != '1')} on {one_machine(rows)}."
    peaks = [x["peak"] / 1e9 for x in rows]
    return f"{said} The limit was {span(peaks)} GFLOP/s."
