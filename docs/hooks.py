"""What the site has beyond this folder: the top-level pages, the notebooks and the reference."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import purejaxppo
from purejaxppo.cli.parser import make_parser
from purejaxppo.config.config import FIELDS

ROOT = Path(__file__).parents[1]
TOP = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md"}
TOP["CONTRIBUTING.md"] = "CONTRIBUTING.md"
# Users get these from a function or as a base class, and so never import them.
RETURNED = (
    "train.loop.Output",
    "train.population.Population",
    "experiments.runs.result.Result",
    "experiments.sweeps.result.Sweep",
    "experiments.sweeps.best.Best",
    "viz.rendering.render.Recording",
    "types.Steps",
    "types.Report",
)


def on_files(files: Files, config: Any) -> Files:
    for name, source in TOP.items():
        files.append(File.generated(config, name, content=(ROOT / source).read_text("utf-8")))
    files.append(File.generated(config, "LICENSE.txt", abs_src_path=str(ROOT / "LICENSE")))
    robot = "examples/quadruped.xml"
    files.append(File.generated(config, robot, abs_src_path=str(ROOT / robot)))
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))
        files.append(File.generated(config, f"notebooks/{path.stem}.md", content=_notebook(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the repository, where the pages lie in `docs/` and the rest above."""
    name = page.file.src_uri
    generated = {"api.md": _api, "commands.md": _commands}.get(name, tuple)()
    if name.startswith("notebooks/"):
        return markdown.replace("](../docs/", "](../")
    markdown = markdown.partition("<!-- On the site, the reference takes the place of this. -->")[0]
    markdown = re.sub(r"\]\((?:docs/|\.\./)", "](", markdown)
    markdown = re.sub(r"(\]\(notebooks/[\w-]+)\.ipynb", r"\1.md", markdown)
    markdown = markdown.replace("](README.md", "](index.md").replace("](LICENSE", "](LICENSE.txt")
    return "\n\n".join([markdown, *generated])


def _notebook(path: Path) -> str:
    cells = json.loads(path.read_bytes())["cells"]
    cells.remove(next(cell for cell in cells if cell["cell_type"] == "code"))  # the install
    first, *rest = (part for cell in cells for part in _shown(cell))
    offer = f"[Download this notebook]({path.name}) to run it, in Jupyter or "
    return "\n\n".join([first, offer + "[in Colab](../install.md#colab).", *rest])


def _shown(cell: dict[str, Any]) -> Iterator[str]:
    source = "".join(cell["source"])
    yield f"```python\n{source}\n```" if cell["cell_type"] == "code" else source
    for output in cell.get("outputs", ()):
        if "text" in output:
            yield f"```text\n{''.join(output['text']).rstrip()}\n```"
        else:
            yield f"![What the cell draws](data:image/png;base64,{output['data']['image/png']})"


def _api() -> Iterator[str]:
    functions = [name for name in purejaxppo.__all__ if name.islower()]
    sections = {
        "Functions": functions,
        "Classes": [name for name in purejaxppo.__all__ if name not in functions],
        "Results": RETURNED,
        "Extensions": [f"extensions.{name}" for name in purejaxppo.extensions.__all__],
        "Wrappers": [f"wrappers.{name}" for name in purejaxppo.wrappers.__all__],
    }
    for title, names in sections.items():
        yield f"## {title}"
        for name in names:
            # Only what users build themselves shows its arguments. Config's have a page.
            built = name in ("Agent", "TimeStep") or title in ("Extensions", "Wrappers")
            options = {"merge_init_into_class": built, "inherited_members": name == "Learner"}
            yield f"::: purejaxppo.{name}\n    options: {json.dumps(options)}"


def _commands() -> Iterator[str]:
    (commands,) = (x for x in make_parser()._actions if isinstance(x, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        yield f"## {name}\n\n{parser.description}"
        yield f"```text\n{parser.format_usage().removeprefix('usage: ')}```"
        (settings,) = [x for x in parser._action_groups if x.title == "settings"] or [None]
        own = [x for x in parser._actions[2:] if not settings or x not in settings._group_actions]
        rows = (f"| `{_spelled(action)}` | {action.help} |" for action in own)
        yield "\n".join(["| argument | meaning |", "| --- | --- |", *rows])
        if settings:
            yield f"Each of the {len(FIELDS)} [settings](settings.md#fields) is a flag too."


def _spelled(action: argparse.Action) -> str:
    value = action.metavar or "/".join(action.choices or ()) or action.dest.upper()
    value = "" if action.nargs == 0 else value + ("..." if action.nargs in ("+", "*") else "")
    return f"{', '.join(action.option_strings)} {value}".strip()
