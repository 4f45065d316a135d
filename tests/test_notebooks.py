"""Each notebook runs in a real kernel, learns, shows pictures and prints no warning."""

import itertools
import tomllib
from importlib import metadata

import nbformat
import pytest
from nbclient import NotebookClient
from packaging.requirements import Requirement

from purejaxppo import load_config
from tests.commands import ROOT

FOLDER = ROOT / "notebooks"
INSTALL = (FOLDER / "install.py").read_text(encoding="utf-8").strip()
# What each one's `score` must exceed.
SCORES = {
    "1-quickstart": 400,
    "2-sweeps": 250,
    "3-own-environment": 0.9,
    "4-brax": 800,
    "5-research": 0.9,
    "6-robot": 0.1,
}
# Where CI trains for less long than the notebook says. By then the robot walks at 0.3 to 0.8 m/s,
# depending on the seed. After half as many steps, some seeds still stand.
SHORT = {
    "total_timesteps=3_000_000": "total_timesteps=800_000, eval_episodes=16",
    "GENERATIONS = 20": "GENERATIONS = 1",
}


def read(name):
    """The notebook, and its first cell of code."""
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    return notebook, next(cell for cell in notebook.cells if cell.cell_type == "code")


def test_all_begin_with_the_one_installing_cell_whose_range_of_jax_is_what_can_be_installed():
    assert {path.stem: read(path.stem)[1].source for path in FOLDER.glob("*.ipynb")} == (
        dict.fromkeys(SCORES, INSTALL)
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (jax,) = (x for x in project["dependencies"] if x.startswith("jax>"))
    theirs = next(x for x in map(Requirement, metadata.requires("gymnax")) if x.name == "jax")
    (cap,) = (x for x in theirs.specifier if x.operator == "<")
    assert f'SpecifierSet("{jax.removeprefix("jax")},{cap}")' in INSTALL


@pytest.mark.parametrize("name", SCORES)
def test_it_is_stored_whole_with_small_outputs(name):
    cells = [cell for cell in read(name)[0].cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("data" in output for cell in cells for output in cell.outputs)
    assert (FOLDER / f"{name}.ipynb").stat().st_size < 200_000


def test_the_robots_notebook_has_the_files_and_the_settings_of_the_example():
    cells = [cell.source for cell in read("6-robot")[0].cells]
    for name in ("quadruped.xml", "quadruped.py", "drive.py"):
        text = (ROOT / "examples" / name).read_text(encoding="utf-8").strip()
        assert any(
            cell.endswith(text[text.index("import") if ".py" in name else 0 :]) for cell in cells
        )
    training = next(cell for cell in cells if "cfg = " in cell)
    exec(training.partition("folder =")[0], names := {})
    assert names["cfg"] == load_config(ROOT / "examples" / "quadruped.yaml")


@pytest.mark.optimised
@pytest.mark.parametrize("name", SCORES)
def test_it_runs(name, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # importing EnvPool sets it, to draw no figure
    notebook, _ = read(name)
    for cell, (whole, short) in itertools.product(notebook.cells, SHORT.items()):
        cell.source = cell.source.replace(whole, short)
    notebook.cells.append(nbformat.v4.new_code_cell("print(float(score))"))
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert float(outputs[-1].text) > SCORES[name]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


if __name__ == "__main__":
    for name in SCORES:
        notebook, first = read(name)
        first.source = INSTALL
        nbformat.write(notebook, FOLDER / f"{name}.ipynb")
