"""Where the presets are."""

from pathlib import Path

GENERAL = "general"  # the one preset that is for any environment


def presets() -> dict[str, Path]:
    """Each preset's file, by `suite/name`."""
    package = Path(__file__).parents[1]
    # A wheel holds the folder inside the package; a checkout holds it beside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    files = sorted(folder.glob("**/*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def find_preset(name: str) -> Path | None:
    """Its own, or else that of its family, as "gymnasium/ALE" is for each of Atari's games."""
    files, names = presets(), (name, f"gymnax/{name}", f"brax/{name}", name.rpartition("/")[0])
    return next((files[x] for x in names if x in files), None)
