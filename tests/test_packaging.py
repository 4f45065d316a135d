"""Installing as users do: into a clean environment, away from the checkout."""

import os
import subprocess
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder
from uv import find_uv_bin

from purejaxppo.config.presets import presets
from tests.commands import COMMAND, ROOT
from tests.test_notebooks import INSTALL

GIT_URL = f"git+{ROOT.as_uri()}"  # so it installs the last commit


def wheel_in(folder):
    (path,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    return path


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return wheel_in(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def wheel_without_compiler(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", str(tmp_path / "no-compiler"))
        return wheel_in(tmp_path)


@pytest.fixture
def call(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return call


def assert_trains_quietly(call):
    done = call("venv/bin/purejaxppo", "train", "CartPole-v1")
    assert "preset of CartPole-v1" in done.stdout
    assert "kernels     native" in done.stdout
    assert done.stderr == ""


def test_the_wheel_holds_the_presets_and_the_marker_of_types(wheel_without_compiler):
    with zipfile.ZipFile(wheel_without_compiler) as archive:
        files = set(archive.namelist())
    assert {"purejaxppo/py.typed", *(f"purejaxppo/configs/{x}.yaml" for x in presets())} <= files


@pytest.mark.slow
def test_without_a_compiler_it_still_trains_and_says_why_it_is_slower(
    wheel_without_compiler, tmp_path, call
):
    assert wheel_without_compiler.endswith("py3-none-any.whl")
    with zipfile.ZipFile(wheel_without_compiler) as archive:
        archive.extractall(tmp_path)  # the working folder, so Python takes this copy
    done = call(*COMMAND, "train", "CartPole-v1", "--total-timesteps", "4096")
    assert "XLA, as the faster native kernels are not built" in done.stdout


@pytest.mark.install
@pytest.mark.parametrize(("python", "source"), [("3.11", "git"), ("3.13", "wheel")])
def test_with_uv(python, source, wheel, call):
    call(f"python{python}", "-m", "venv", "--without-pip", "venv")
    wanted = wheel if source == "wheel" else GIT_URL
    call(find_uv_bin(), "pip", "install", "--python", "venv", wanted)
    assert_trains_quietly(call)


@pytest.mark.install
@pytest.mark.long
@pytest.mark.parametrize(("python", "source"), [("3.12", "wheel"), ("3.13", "git")])
def test_with_pip_the_notebooks_cell_keeps_an_older_jax(python, source, wheel, call):
    call(f"python{python}", "-m", "venv", "venv")
    call(find_uv_bin(), "pip", "install", "--python", "venv", "jax==0.10.2", "packaging")
    cell = INSTALL.replace('"/content/purejaxppo"', repr(wheel if source == "wheel" else GIT_URL))
    call("venv/bin/python", "-c", cell)
    assert call("venv/bin/python", "-c", "import jax; print(jax.__version__)").stdout == "0.10.2\n"
    assert_trains_quietly(call)


def test_a_wheel_gets_a_tag_that_installers_take(monkeypatch, tmp_path):
    """As on macOS 14.6, where Python itself says macosx-14.6-arm64."""
    import hatch_build

    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.mac_ver", lambda: ("14.6.1", ("", "", ""), "arm64"))
    monkeypatch.setattr("sysconfig.get_platform", lambda: "macosx-14.6-arm64")
    monkeypatch.setattr("runpy.run_path", lambda _: {"build": lambda folder: []})
    hook, data = (
        hatch_build.KernelsHook(str(tmp_path), {}, None, None, "", ""),
        {"force_include": {}},
    )
    hook.initialize("standard", data)
    hook.finalize("standard", data, "")
    assert data["tag"] == "py3-none-macosx_14_0_arm64"
