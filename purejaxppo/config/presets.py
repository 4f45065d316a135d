"""Where the presets are."""

from pathlib import Path


def presets() -> dict[str, Path]:
    """Each preset's file, by `suite/name`."""
    package = Path(__file__).parents[1]
    # A wheel holds the folder inside the package; a checkout holds it beside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(folder.glob("*/*.yaml"))}


def find_preset(name: str) -> Path | None:
    files = presets()
    return next((files[x] for x in (name, f"gymnax/{name}", f"brax/{name}") if x in files), None)
