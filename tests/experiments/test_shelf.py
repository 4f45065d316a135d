"""A second command traces nothing, and yet never runs a program that is out of date."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace

import jax
import numpy as np
import pytest

from purejaxppo import Config
from purejaxppo.experiments import bookmarks, provenance
from purejaxppo.experiments.cache import compilation_cache_on, own_folder
from purejaxppo.experiments.shelf import Shelf, make_room
from purejaxppo.kernels import library
from tests.commands import ROOT, SMALL, assert_same_run, environment

PROGRAMS = {"init", "advance", "saved", "policies", "evaluate"}
SHORT = [*SMALL, "--total-timesteps", 128, "--eval-episodes", 4]
OF_REWARD = "TimeStep(obs, reward=reward,"
pytestmark = pytest.mark.skipif(not bookmarks.are_supported(), reason="an untested JAX")


class Checkout:
    """A copy of the package that may be edited, with a cache of its own."""

    def __init__(self, folder):
        self.folder, self.shelf, self._runs = folder, folder / "cache/purejaxppo/programs", 0
        shutil.copytree(ROOT / "purejaxppo", folder / "purejaxppo")
        self.variables = environment(PYTHONPATH=str(folder), XDG_CACHE_HOME=str(folder / "cache"))
        wait_until_settled()

    def train(self, *more, **options):
        """The run's folder, and which of its programs were lowered."""
        self._runs += 1
        out = self.folder / f"run-{self._runs}"
        return out, self.command("train", "CartPole-v1", *SHORT, *more, "--out", out, **options)

    def command(self, *args, start=("-m", "purejaxppo"), **variables):
        command = [sys.executable, "-X", "importtime", *start, *map(str, args)]
        options = {"capture_output": True, "text": True, "cwd": self.folder, "timeout": 600}
        variables = self.variables | {"JAX_LOG_COMPILES": "1"} | variables
        done = subprocess.run(command, env=variables, **options)
        assert done.returncode == 0, done.stderr[-3000:]
        self.said = done.stdout
        self.imported = set(re.findall(r"^import time:.*\| +([\w.]+)$", done.stderr, re.M))
        return set(re.findall(r"Compiling jit\((\w+)\)", done.stderr)) & PROGRAMS


def wait_until_settled():
    time.sleep(provenance.SETTLED_SECONDS + 1.1)  # a process knows its start only to a second


def score(folder):
    return json.loads((folder / "evaluation.json").read_text())["score"]["mean"][0]


@pytest.mark.slow
@pytest.mark.newest
def test_a_second_command_traces_nothing_gives_the_same_bits_and_follows_an_edit(tmp_path):
    checkout = Checkout(tmp_path)
    assert checkout.train("--seed", 1)[1] == PROGRAMS
    second, traced = checkout.train()
    assert traced == set()
    assert re.search(r"kernels +native", checkout.said)
    assert "gymnax" in checkout.imported
    assert not checkout.imported & {"matplotlib", "seaborn", "pandas", "scipy", "brax", "PIL"}
    plain, traced = checkout.train(JAX_ENABLE_COMPILATION_CACHE="false")
    assert traced == PROGRAMS
    assert_same_run(second, plain)
    assert score(second) == score(plain)

    # A script may change anything in memory.
    script = "from purejaxppo.cli.main import main; main()"
    assert checkout.train(start=("-c", script))[1] == PROGRAMS

    source = tmp_path / "purejaxppo/envs/suites/gymnax.py"
    source.write_text(source.read_text().replace(OF_REWARD, f"{OF_REWARD[:-1]} * -1,"))
    assert score(checkout.train()[0]) < 0 < score(second)


@pytest.mark.slow
def test_seeds_on_several_devices_resume_from_the_shelf_and_follow_a_setting(tmp_path):
    checkout = Checkout(tmp_path)
    first, second = (checkout.train("--seeds", 2)[0] for _ in range(2))
    traced = [checkout.command("resume", x, "--total-timesteps", 256) for x in (first, second)]
    assert traced == [PROGRAMS, set()]
    assert_same_run(second, first)


class Process:
    """Each call stands for a new process, whose program would multiply by `factor`."""

    def __init__(self, folder, patch):
        self.folder, self.patch, self.path = folder, patch, folder / "programs" / "shelf"
        self.kernels, self.env = "native", "gymnax/CartPole-v1"
        self.packages = folder / "packages"
        (self.packages / "suite-1.0.dist-info").mkdir(parents=True)
        patch.syspath_prepend(self.packages)
        self.ours = folder / "purejaxppo"
        (self.ours / "lib").mkdir(parents=True)
        (self.ours / "lib" / "AVX2.so").write_text("1")
        patch.setattr(provenance, "_PACKAGE", self.ours)
        self.source = self.imports("suite")

    def imports(self, name):
        module = ModuleType(name)
        module.__file__ = str(self.packages / f"{name}.py")
        Path(module.__file__).write_text("1")
        self.patch.setitem(sys.modules, name, module)
        return Path(module.__file__)

    def __call__(self, factor, while_tracing=lambda: None):
        def scaled(unused, x):
            while_tracing()
            return {"y": x * factor}

        learner = SimpleNamespace(kernels=self.kernels, origin=SimpleNamespace(name=self.env))
        program, args = jax.jit(scaled), (np.float32(0), np.float32(1))
        shelf = Shelf(self.path).serving(learner)
        return (shelf.compiled(program, *args) if shelf else program)(*args)["y"].item()


@pytest.fixture
def process(tmp_path, monkeypatch):
    """The tests' own files count as installed and settled. A factor of 2 is on the shelf."""
    monkeypatch.setattr(provenance, "are_installed", lambda _: True)
    monkeypatch.setattr(provenance, "are_settled", lambda _: True)
    monkeypatch.setattr(provenance, "_SHELLS_OWN", (*provenance._SHELLS_OWN, "PYTEST_CURRENT_TEST"))
    with compilation_cache_on():
        made = Process(tmp_path, monkeypatch)
        made(2)
        yield made


def rewrite(path):
    """With the same size and date."""
    before = path.stat()
    time.sleep(0.02)  # for the file system's clock to move
    path.write_text("2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "a module": lambda x: rewrite(x.source),
    "a native library": lambda x: rewrite(x.ours / "lib" / "AVX2.so"),
    "a new file of ours": lambda x: (x.ours / "lib" / "AVX-512.so").touch(),
    "another module": lambda x: x.imports("plugin"),
    "a version": lambda x: next(x.packages.glob("*-info")).rename(x.packages / "suite-2.dist-info"),
    "a start-up file": lambda x: (x.packages / "patch.pth").touch(),
    "a variable": lambda x: x.patch.setenv("ANY_VARIABLE", "1"),
    "the search path": lambda x: x.patch.syspath_prepend(x.folder),
    "the cores": lambda x: x.patch.setattr(os, "sched_getaffinity", lambda _: {7}, raising=False),
    "a restart": lambda x: x.patch.setattr(provenance.psutil, "boot_time", lambda: 0.0),
    "the kernels": lambda x: setattr(x, "kernels", "XLA"),
    "a suite that reads files": lambda x: setattr(x, "env", "brax/hopper"),
    "a damaged file": lambda x: x.path.write_bytes(x.path.read_bytes()[:-4] + bytes(4)),
    "dropped code": lambda x: x.patch.setattr(bookmarks.Bookmark, "code", lambda _: None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_program_outlives(process, change):
    assert process(3) == 2
    CHANGES[change](process)
    assert process(3) == 3


def test_no_program_outlives_an_option_of_jax_but_it_outlives_a_prompt(process):
    process.patch.setenv("OLDPWD", "elsewhere")
    assert process(3) == 2
    with jax.default_matmul_precision("highest"):
        assert process(3) == 3


def test_no_program_outlives_a_module_that_only_tracing_imports(process):
    process.path.unlink()
    process(2, while_tracing=lambda: process.imports("late"))
    del sys.modules["late"]
    assert process(3) == 2
    rewrite(process.packages / "late.py")
    assert process(3) == 3


@pytest.mark.parametrize("check", ["are_installed", "are_settled"])
def test_nothing_is_kept_that_a_users_file_or_a_fresh_edit_had_a_part_in(process, check):
    process.path.unlink()
    process.patch.setattr(provenance, check, lambda _: False)
    assert (process(2), process(3)) == (2, 3)


@pytest.mark.newest
def test_a_bookmark_works_for_a_program_that_itself_came_from_the_cache(caplog):
    x, logger = np.arange(4, dtype=np.float32), logging.getLogger("jax._src.compiler")
    before = logger.level, list(logger.filters)
    with compilation_cache_on():
        for _ in range(2):
            lowered = jax.jit(lambda unused, x: {"y": x * x + 3}).lower(x, x)
            bookmark = bookmarks.compiled(lowered)[1]
            assert bookmark.opened(bookmark.code())(0 * x, x)["y"].tolist() == [3, 4, 7, 12]
        assert bookmark._replace(key="dropped").code() is None
    assert ((logger.level, logger.filters), caplog.records) == (before, [])


def test_a_file_that_changed_since_the_start_may_not_be_what_was_imported(tmp_path):
    (tmp_path / "module.py").write_text("")
    assert provenance.are_settled(provenance.stamps([np.__file__]))
    assert not provenance.are_settled(provenance.stamps([np.__file__, str(tmp_path / "module.py")]))


def test_the_files_have_every_module_the_native_kernels_and_the_packages_records():
    files = provenance.files()
    assert {jax.__file__, jax.__cached__, str(library.usable()[-1].path)} <= files
    assert f"jaxlib-{jax.lib.__version__}.dist-info" in {Path(x).name for x in files}
    assert provenance.are_installed([jax.__file__, json.__file__, provenance.__file__])
    assert not provenance.are_installed([jax.__file__, __file__])


def test_each_setting_and_number_of_seeds_is_another_subject():
    cfg = Config(env="CartPole-v1")
    others = [(cfg, 2), (cfg.replace(lr=1.0), 1), (cfg.replace(env_params={"gravity": 1.0}), 1)]
    assert all(provenance.subject(*x) != provenance.subject(cfg, 1) for x in others)


def test_there_is_no_shelf_in_a_cache_that_was_moved():
    with compilation_cache_on():  # `conftest.py` has moved it
        assert own_folder() is None


def test_a_full_shelf_drops_what_was_used_longest_ago(tmp_path):
    for name, used_at in {"a": 3, "b": 1, "c": 2}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (used_at, used_at))
    make_room(tmp_path, 25)
    assert sorted(os.listdir(tmp_path)) == ["a", "c"]
