"""The commands, as users type them."""

import json
import os
import pty
import random
import resource
import shutil
import signal
import termios
import time

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from purejaxppo import Config, load_config, load_policy, run
from purejaxppo.cli import training
from purejaxppo.cli.flags import given_settings, values
from purejaxppo.cli.parser import parse
from purejaxppo.config.config import FIELDS
from tests.commands import (
    SMALL,
    WALK,
    assert_same_run,
    cli,
    environment,
    kept,
    python,
    rows_written,
    started,
    table,
    wait_for,
)
from tests.helpers import assert_same, trained

pytestmark = pytest.mark.slow

UPDATES = 400
LONG = ["train", WALK, *SMALL, "--total-timesteps", 32 * UPDATES, "--eval-every", 30]
OFTEN = ["--checkpoint-every", 10]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    cli(*LONG, "--out", folder)
    return folder


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("cartpole")
    done = cli("train", "CartPole-v1", "--total-timesteps", "4e4", "--seed", 3, cwd=cwd, fresh=True)
    (folder,) = cwd.glob("runs/CartPole-v1-*")
    return folder, done


@pytest.mark.optimised
def test_train_says_what_it_took_and_is_make_train(cartpole):
    folder, done = cartpole
    assert done.stderr == ""
    for part in ("preset of CartPole-v1", "cpu", "total_timesteps=40000", "9,155", "steps/s"):
        assert part in done.stdout
    cfg = load_config("CartPole-v1", total_timesteps=40_000)
    assert load_config(folder / "config.yaml") == cfg
    assert_same(load_policy(folder), trained(cfg, seed=3).policy)


def test_eval_plot_render_and_export(cartpole, tmp_path):
    folder, _ = cartpole
    scored = json.loads(cli("eval", folder, "--episodes", 16, "--json").stdout)
    assert (scored["mean_return"] > 200, scored["episodes"]) == (True, 16)
    cli("render", folder, "--max-steps", 20)
    assert Image.open(folder / "episode.gif").n_frames == 21
    cli("plot", folder, "--out", tmp_path / "new" / "curves.png")
    assert Image.open(tmp_path / "new" / "curves.png").format == "PNG"
    cli("export", folder, "--out", tmp_path / "policy.onnx")
    obs = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})
    assert_same(actions, [load_policy(folder).act(row)[0] for row in obs])


@pytest.mark.parametrize("command", [["eval", "--episodes", 2], ["render", "--max-steps", 2]])
def test_playing_without_the_function_that_drew_parameters_is_told(command, tmp_path):
    cfg = Config(env="gymnax/CartPole-v1", num_envs=4, num_steps=8, total_timesteps=32)
    run(cfg, randomize=lambda key: {"length": 0.6}, out=tmp_path / "run", progress=False)
    assert "without the run's function `randomize`" in cli(*command, tmp_path / "run").stderr


def test_list_shows_suites_and_presets():
    assert {"Breakout-MinAtar", "hopper", "gymnax/Pendulum-v1"} <= set(cli("list").stdout.split())


def test_help_lists_every_field_without_importing_jax():
    done = cli("train", "--help", env=environment(PYTHONPROFILEIMPORTTIME="1"))
    assert all(f"--{name.replace('_', '-')} " in done.stdout for name in FIELDS)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "yaml" in imported
    assert not {"jax", "numpy"} & imported


@pytest.mark.parametrize(
    ("typed", "settings"),
    [
        ("--total-timesteps 1e6 --lr=3e-4", {"total_timesteps": 10**6, "lr": 3e-4}),
        ("--total_timesteps 1_000_000", {"total_timesteps": 10**6}),
        ("--ent-coef -1e-3 --clip-eps None", {"ent_coef": -1e-3, "clip_eps": None}),
        ("--hidden 8 4 --critic-hidden 8,4", {"hidden": (8, 4), "critic_hidden": (8, 4)}),
        ("--hidden (8,4) --critic-hidden none", {"hidden": (8, 4)}),
        ("--hidden [] --critic-hidden 8", {"hidden": (), "critic_hidden": (8,)}),
        ("--activation ReLU --num-steps 010", {"activation": "relu", "num_steps": 10}),
        ("--layer-norm --no-anneal-lr", {"layer_norm": True, "anneal_lr": False}),
        (
            "--normalize-obs False --actor-obs a b",
            {"normalize_obs": False, "actor_obs": ("a", "b")},
        ),
        ("--env-params g=1e1 b=spring", {"env_params": {"g": 10.0, "b": "spring"}}),
        ('--env-params {"g":[1,2]} --env-params b=-1', {"env_params": {"g": [1, 2], "b": -1}}),
    ],
)
def test_values_as_people_type_them(typed, settings):
    assert Config(**given_settings(parse(["train", "x", *typed.split()]))) == Config(**settings)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("train CartPole-v1 --gama 0.5", "Did you mean '--gamma'"),
        ("train CartPole-v1 --gamma 2", "error: gamma=2 is not allowed: it must be a number from"),
        ("train CartPole-v1 --num-minibatches 7", "must divide"),
        ("train CartPole-v1 --total-timesteps 10", "each of num_envs * num_steps"),
        ("train CartPole-v1 --env-params gravity", "name=value"),
        ("train hopper --backend spring", "--env-params NAME=X"),
        ("train CartPole-v1 --seeds many", "seeds='many'"),
        ("train missing.yaml", "No such file or directory: 'missing.yaml'"),
        ("train no.such:Env", "No module named 'no'"),
        (f"train {WALK} --num-envs 4e6 --total-timesteps 1e10", "GiB is free. Lower num_envs"),
        (f"train {WALK} --env-params drfit=1", "Did you mean 'drift'"),
        ("train CartPol", "Did you mean 'CartPole-v1'"),
        ("resume .", "is not a run"),
        ("eval nowhere", "no such folder"),
        ("render .", "is not a run"),
        ("export . --out a.onnx", "is not a run"),
        ("plot .", "is not a run"),
        ("sweep CartPole-v1 --grid lrr=1,2", "Did you mean 'lr'"),
        ("train CartPole-v1 --coordinator localhost:1", "--num-processes"),
        ("train CartPole-v1 --num-devices 3", "must divide num_envs"),
        ("trian", "invalid choice"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_run(tmp_path, typed, cause):
    done = cli(*typed.split(), status=2, cwd=tmp_path)
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


@pytest.mark.parametrize("typed", ["010", "008", "10"])
def test_a_padded_seed_is_decimal(typed):
    assert parse(["train", "x", "--seed", typed]).seed == int(typed)


def test_only_widths_in_parentheses_make_a_list():
    typed = '"f(x)",g(1),(2,3), (4,),(),"(5)"'
    assert values(typed) == ["f(x)", "g(1)", [2, 3], [4], [], "(5)"]


def test_the_help_prints_in_any_encoding():
    narrow = environment(PYTHONIOENCODING="cp1252")
    assert "--adam-eps" in cli("train", "--help", env=narrow, encoding="cp1252").stdout


def test_two_commands_in_one_second_get_two_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    assert len({training.new_folder(Config(env="a")) for _ in range(2)}) == 2


def test_a_missing_extra_names_its_cure(unbroken, tmp_path):
    code = "import sys; sys.modules['onnx'] = None; import purejaxppo.__main__"
    done = python(code, "export", unbroken, "--out", tmp_path / "a.onnx")
    assert (done.returncode, 'pip install ".[onnx]"' in done.stderr) == (2, True)


def test_only_a_typed_environment_is_imported(unbroken, tmp_path):
    (tmp_path / "planted.py").write_text("open('ran', 'w')\nfrom tests.toys import Walk\n")
    folder = shutil.copytree(unbroken, tmp_path / "run")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace(WALK, "planted:Walk"))
    for command in (["resume", folder], ["eval", folder], ["train", config]):
        assert "--env " in cli(*command, status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "ran").exists()
    assert "Mean return" in cli("eval", folder, "--env", "planted:Walk", cwd=tmp_path).stdout
    assert (tmp_path / "ran").exists()


def test_train_refuses_a_folder_that_holds_a_run(unbroken):
    assert f"resume {unbroken}" in cli(*LONG, "--out", unbroken, status=2).stderr


def test_a_diverged_run_exits_with_1(tmp_path):
    done = cli("train", WALK, *SMALL, "--env-params", "faults=2", "--out", tmp_path, status=1)
    assert "diverged for seed 0" in done.stderr


def test_a_second_run_compiles_nothing_and_a_terminal_gets_a_bar(unbroken, tmp_path):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    logged = environment(JAX_EXPLAIN_CACHE_MISSES="1", JAX_LOG_COMPILES="1")
    with started(*LONG, "--out", tmp_path, stdout=terminal, env=logged) as process:
        log = process.communicate(timeout=600)[1]
    assert b"\r100%|" in os.read(reader, 2**16)
    assert "Persistent compilation cache hit" in log
    assert "PERSISTENT COMPILATION CACHE MISS" not in log


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.long) for x in (1, 2))])
def test_after_kills_at_random_moments_resume_ends_where_an_unbroken_run_does(
    unbroken, tmp_path, seed
):
    chance, command = random.Random(seed), [*LONG, *OFTEN, "--out", tmp_path]
    # The first kill comes before any update, and most of the others during a save.
    for rows in [0, *sorted(chance.sample(range(1, UPDATES - 100), 3))]:
        with started(*command) as process:
            wait_for((tmp_path / "config.yaml").exists, process)
            goal = max(rows, rows_written(tmp_path) + 1) if rows else 0
            wait_for(lambda goal=goal: rows_written(tmp_path) >= goal, process)
            time.sleep(chance.uniform(0, 0.1))
        assert process.returncode == -signal.SIGKILL
        command = ["resume", tmp_path, "--env", WALK]
    assert "damaged" not in cli(*command).stderr
    assert_same_run(tmp_path, unbroken)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 3


def test_signals_save_and_exit_and_a_second_writer_is_refused(unbroken, tmp_path):
    command, again = [*LONG, *OFTEN, "--out", tmp_path], ["resume", tmp_path, "--env", WALK]
    for number in (signal.SIGINT, signal.SIGTERM):
        before = rows_written(tmp_path)
        with started(*command) as process:
            wait_for(lambda before=before: rows_written(tmp_path) > before, process)
            process.send_signal(signal.SIGSTOP)
            assert "Another process" in cli(*again, status=2).stderr
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            said, errors = process.communicate(timeout=600)
        assert (process.returncode, errors) == (128 + number, "")
        assert f"To go on: purejaxppo resume {tmp_path} --env package.module:Name" in said
        assert kept(tmp_path)[-1] == rows_written(tmp_path) < UPDATES
        command = again
    cli(*again)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("largest", [100, 20_000])
def test_a_full_disk_leaves_the_earlier_checkpoints(tmp_path, largest):
    """The small limit stops the logs, and the large one only the checkpoint."""
    short = ["train", WALK, *SMALL, "--num-envs", 8000, "--total-timesteps", 128_000]
    cli(*short, "--checkpoint-every", 1, "--out", tmp_path / "run")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))

    more = ["resume", tmp_path / "run", "--env", WALK, "--total-timesteps", 256_000]
    no_cache = environment(JAX_ENABLE_COMPILATION_CACHE="false", PYTHONDONTWRITEBYTECODE="1")
    said = cli(*more, status=1, preexec_fn=limit, env=no_cache).stderr
    assert f"File too large: '{tmp_path / 'run'}" in said
    assert kept(tmp_path / "run") == [1, 2]
    assert cli(*more).stderr == ""
    assert table(tmp_path / "run").step.tolist() == [64_000, 128_000, 192_000, 256_000]
