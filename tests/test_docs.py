"""The manual is true: its examples run, its links lead somewhere, and its settings are Config's."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from purejaxppo.cli import sweeping, training
from purejaxppo.cli.parser import parse
from purejaxppo.config.config import FIELDS
from tests.commands import cli, environment

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SETTINGS = ROOT / "docs" / "settings.md"
HEADER = "| field | default | traced | meaning | allowed |\n"


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page):
    """Each one's language, the file that it is to be saved as, and its text."""
    return re.findall(
        r'^```(python|sh|bash)(?: title="(.*?)")?\n(.*?)^```', read(page), re.S | re.M
    )


def commands(script):
    """The arguments of each of ours, also behind `srun` or in the quotes of `ssh`."""
    found = re.findall(r'(?:^|srun |")purejaxppo ([^"|\n]*)', script.replace("\\\n", ""), re.M)
    return [shlex.split(x, comments=True) for x in found]


def runs_here(page):
    return page.name != "comparing.md" and any(
        language == "python" or (language == "sh" and commands(text))
        for language, _, text in blocks(page)
    )


def settings_page():
    rows = [
        f"| `{name}` | `{field.default!r}` | {'yes' if field.metadata['traced'] else ''} "
        f"| {field.metadata['doc']} | {field.metadata['validator'].allowed} |\n"
        for name, field in FIELDS.items()
    ]
    return read(SETTINGS).split(HEADER)[0] + HEADER + "| --- " * 5 + "|\n" + "".join(rows)


def run_short(words, monkeypatch):
    """In this process, which has its devices already, and with a few updates of training."""
    args = parse(words)
    if words[0] in ("train", "sweep") and not Path(words[1]).is_dir() and not args.total_timesteps:
        words = [*words, "--total-timesteps", "8192"]
    if getattr(args, "num_devices", None):
        cli(*words)
        return
    for module in (training, sweeping):
        monkeypatch.setattr(module, "start_devices", lambda *_: True)
    args = parse(words)
    assert not args.command(args)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(runs_here, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": __name__}
    for language, file, text in blocks(page):
        if file:
            Path(file).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            for words in commands(text):
                run_short(words, monkeypatch)
    assert "out" not in names or not names["out"].metrics.diverged.any()


def test_the_files_that_the_manual_shows_are_those_of_the_examples():
    page = read(ROOT / "docs" / "robots.md")
    shown = dict(re.findall(r'title="(examples/.*?)"\n(.*?)^```', page, re.S | re.M))
    assert len(shown) == 3
    assert shown == {name: read(ROOT / name) for name in shown}


def test_the_commands_that_cannot_run_here_have_real_flags():
    scripts = [text for page in PAGES for language, _, text in blocks(page) if language == "bash"]
    parsed = [parse(words) for script in scripts for words in commands(script)]
    assert len(parsed) == sum(script.count("purejaxppo ") for script in scripts) > 0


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
