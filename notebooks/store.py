"""Run the notebooks that are named, or all, and store them with small outputs."""

import base64
import io
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from PIL import Image

WIDEST = 640  # pixels


def small(output: Any) -> Any:
    """Its picture or else its text, with no animation and no HTML."""
    if "image/png" in (data := output.get("data", {})):
        picture = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).convert("RGB")
        picture.thumbnail((WIDEST, WIDEST))
        picture.quantize(64).save(file := io.BytesIO(), "png", optimize=True)
        shown = {"image/png": base64.b64encode(file.getvalue()).decode()}
        return nbformat.v4.new_output("display_data", shown)
    text = output["text"] if "text" in output else data["text/plain"] + "\n"
    text = re.sub(re.escape(tempfile.gettempdir()) + r"/tmp\w+", "<a temporary folder>", text)
    return nbformat.v4.new_output("stream", name="stdout", text=text)


def store(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    metadata = dict(notebook.metadata)
    with tempfile.TemporaryDirectory() as folder:
        how = {"record_timing": False, "coalesce_streams": True}
        NotebookClient(notebook, resources={"metadata": {"path": folder}}, **how).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(map(small, cell.outputs))
    notebook.metadata = metadata
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        store(Path(name))
