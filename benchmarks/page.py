"""Write the kept figures into the page of results and the README's chart: `make bench-page`."""

import argparse
from pathlib import Path

from benchmarks.chart import Bar, draw_speeds
from benchmarks.common import HERE, filled
from benchmarks.record import KEPT, SPARSE, Record, one_machine

PAGE = HERE.parent / "docs" / "results.md"
CHART = PAGE.parent / "images" / "speed.png"
CHARTED = ("speed", "rltools", "gymnasium")
TABLES = (*CHARTED, "options", "shapes")
PRINTED = ("start",)  # what these print is kept as it is, in NAME.md


def write(kept: Path, page: Path, chart: Path) -> list[str]:
    """Returns the tables that have no figures. Those stay as they are on the page."""
    records = {name: Record(name, folder=kept) for name in TABLES}
    blocks = {name: record.markdown() for name, record in records.items() if record.rows()}
    if not blocks:
        raise SystemExit(f"{kept} has no figures. Run `make bench-figures` first.")
    machine = one_machine([row for record in records.values() for row in record.rows()])
    for name in PRINTED:
        if (path := kept / f"{name}.md").exists() and path.stat().st_size:
            blocks[name] = path.read_text(encoding="utf-8")

    text = page.read_text(encoding="utf-8")
    for name, block in blocks.items():
        text = filled(text, name, block)
    page.write_text(text, encoding="utf-8")

    rows = [row for name in CHARTED for row in records[name].rows()]
    if bars := [Bar(**bar) for row in rows for bar in row["bars"]]:
        caption = f"Equal work, on {machine}. Bars are medians, and lines the range of the rounds."
        if any(SPARSE in bar.share for bar in bars):
            caption += f"\n{SPARSE} The count includes the zeros of a grid, which the kernels skip."
        draw_speeds(bars, caption, chart)
    return [name for name in (*TABLES, *PRINTED) if name not in blocks]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if missing := write(KEPT, PAGE, CHART):
        print(f"These have no figures in {KEPT}, and stay as they were: {', '.join(missing)}.")


if __name__ == "__main__":
    main()
