import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_the_presets_and_works_away_from_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    code = "import purejaxppo as p; print(p.__file__); print(p.load_config('Pendulum-v1').env)"
    file, env = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, text=True
    ).splitlines()
    assert Path(file).is_relative_to(tmp_path.resolve())
    assert env == "Pendulum-v1"
    assert (tmp_path / "purejaxppo" / "py.typed").exists()
