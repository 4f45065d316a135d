"""The manual is true: its examples run, its links lead somewhere, and its settings are Config's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from purejaxppo.config.config import FIELDS
from tests.commands import environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SETTINGS = ROOT / "docs" / "settings.md"
HEADER = "| field | default | traced | meaning | allowed |\n"


def read(path):
    return path.read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"```python\n(.*?)```", read(page), re.S)


def settings_page():
    rows = [
        f"| `{name}` | `{field.default!r}` | {'yes' if field.metadata['traced'] else ''} "
        f"| {field.metadata['doc']} | {field.metadata['validator'].allowed} |\n"
        for name, field in FIELDS.items()
    ]
    return read(SETTINGS).split(HEADER)[0] + HEADER + "| --- " * 5 + "|\n" + "".join(rows)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec("\n".join(examples(page)), names)
    assert "out" not in names or not names["out"].metrics.diverged.any()


@pytest.mark.slow
def test_the_way_from_a_question_to_a_paper_runs(tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", read(ROOT / "docs" / "comparing.md"), re.S))
    env = environment(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"Already finished: 8." in done.stdout
    assert (tmp_path / "returns.pdf").read_bytes().startswith(b"%PDF")
    rows = [line.split(" & ") for line in read(tmp_path / "returns.tex").splitlines()[4:7]]
    assert [(row[0], len(row)) for row in rows] == [("scaled", 3), ("raw", 3), ("low rate", 3)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]


def test_the_table_of_settings_is_current():
    assert read(SETTINGS) == settings_page()


if __name__ == "__main__":
    SETTINGS.write_text(settings_page(), encoding="utf-8")
