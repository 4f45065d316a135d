"""A sweep that is stopped at any moment goes on, and ends as an unbroken one does."""

import json
import os
import shutil
import signal

import numpy as np
import pytest

from purejaxppo import SimulatorError, load_sweep, run, sweep
from purejaxppo.experiments import loop, memory
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.saving import checkpoints
from purejaxppo.experiments.sweeps import sweep as sweeping
from tests.commands import ROOT, SMALL, WALK, cli, environment, kept, started
from tests.helpers import small
from tests.simulators import Clock
from tests.toys import Counter, Walk

pytestmark = pytest.mark.slow
CFG = small(12, eval_every=2, eval_episodes=4, normalize_obs=True)
HOW = {"env": Walk(), "seeds": 4, "grid": {"lr": [0.01, 0.02]}}


class Killed(BaseException):
    """Nothing handles it, as nothing handles a kill."""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    sweep(CFG, out=folder, **HOW)
    return folder


@pytest.fixture
def updates(monkeypatch):
    """How many each chunk made. A test may add `at`, and `then`, which is called there."""

    class Made(list):
        at = then = None

    made, real = Made(), ParallelRuns.advance

    def advance(parallel, state, count):
        if sum(made) == made.at:
            made.at = None
            made.then()
        made.append(count)
        return real(parallel, state, count)

    monkeypatch.setattr(ParallelRuns, "advance", advance)
    return made


def assert_same_sweep(folder, reference):
    ours, theirs = (load_sweep(x) for x in (folder, reference))
    assert ours.runs().equals(theirs.runs())
    for metric in (None, "value_loss", "episode_return"):
        assert ours.curves(metric).equals(theirs.curves(metric))
    np.testing.assert_equal(*(x._store.policies(range(len(x.runs()))) for x in (ours, theirs)))
    assert not list(folder.glob("batches/unfinished*"))


def kill():
    raise Killed


@pytest.mark.parametrize("later", [{}, {"memory_gib": 2**-12}, {"max_batch": 2}])
def test_ctrl_c_loses_nothing_whatever_memory_there_is_later(
    later, unbroken, updates, tmp_path, capsys, monkeypatch
):
    updates.at, updates.then = 6, lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        sweep(CFG, out=tmp_path, **HOW)
    assert f"so does purejaxppo sweep {tmp_path}." in capsys.readouterr().out
    assert 6 < sum(updates) < 12
    monkeypatch.setattr(memory, "free_bytes", lambda: 2**18)
    sweep(tmp_path, env=Walk(), **later)
    assert sum(updates) == 12
    assert_same_sweep(tmp_path, unbroken)


def test_a_kill_loses_only_what_came_after_the_last_checkpoint(
    unbroken, updates, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    updates.at, updates.then = 8, kill
    with pytest.raises(Killed):
        sweep(CFG, out=tmp_path, **HOW)
    shutil.copytree(tmp_path, damaged := tmp_path.with_name("damaged"))
    sweep(CFG, out=tmp_path, **HOW)
    assert sum(updates) == 12
    assert_same_sweep(tmp_path, unbroken)

    for path in damaged.glob("batches/unfinished*/checkpoints/*/header.json"):
        path.write_text("torn")
    with pytest.warns(UserWarning, match="start anew"):
        sweep(damaged, env=Walk())
    assert_same_sweep(damaged, unbroken)


@pytest.mark.optimised
def test_the_command_survives_a_real_kill_within_a_batch(tmp_path):
    command = "sweep", WALK, *SMALL, "--total-timesteps", 32 * 1500, "--seeds", 8, "--out"
    four = {"env": environment(JAX_NUM_CPU_DEVICES="4")}
    for number in (signal.SIGTERM, signal.SIGKILL):
        with started(*command, folder := tmp_path / "stopped", **four) as process:
            while "steps/s" not in process.stdout.readline():
                assert process.poll() is None
            process.send_signal(number)
            process.wait(600)
        assert list(folder.glob("batches/unfinished*/checkpoints/[0-9]*"))
    cli("sweep", folder, "--env", WALK, "--max-batch", 4, **four)  # on two of the devices
    cli(*command, tmp_path / "whole", **four)
    assert_same_sweep(folder, tmp_path / "whole")


def test_an_addition_that_is_killed_before_its_first_batch_goes_on(unbroken, tmp_path, monkeypatch):
    folder = shutil.copytree(unbroken, tmp_path / "sweep")
    with monkeypatch.context() as patch:
        patch.setattr(sweeping, "make_groups", lambda *_: kill())
        with pytest.raises(Killed):
            sweep(folder, env=Walk(), seeds=8)
    assert len(sweep(folder, env=Walk()).runs()) == 16


def test_an_edit_of_the_plan_relabels_no_run(unbroken, tmp_path):
    folder, before = shutil.copytree(unbroken, tmp_path / "sweep"), load_sweep(unbroken).runs()
    data = json.loads((folder / "sweep.json").read_text())
    data["plan"]["seeds"], data["plan"]["settings"] = [0, 6], data["plan"]["settings"][::-1]
    (folder / "sweep.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match="8 of its 12 runs"):
        load_sweep(folder)
    sweep(folder, env=Walk())
    both = load_sweep(folder).runs().merge(before, on=["lr", "seed"])
    assert (len(both), both.score_x.tolist()) == (8, both.score_y.tolist())


def test_a_simulator_that_fails_costs_a_sweep_nothing(tmp_path):
    class Worn(Clock):
        fault = ("raise", 20)

        def __init__(self):
            super().__init__(fault=Worn.fault)

    with pytest.raises(SimulatorError):
        sweep(small(4, eval_episodes=1), env=Worn, out=tmp_path)
    assert kept(next(tmp_path.glob("batches/unfinished*"))) == [2]
    Worn.fault = ("raise", 17)  # which a run from the start would meet
    assert sweep(tmp_path, env=Worn).runs().score.tolist() == [3]


def test_signals_during_a_save_wait_for_it(tmp_path, monkeypatch):
    real = checkpoints.save

    def save(*args):
        for _ in range(3):
            signal.raise_signal(signal.SIGINT)
        real(*args)

    monkeypatch.setattr(checkpoints, "save", save)
    with pytest.raises(KeyboardInterrupt):
        run(small(9), env=Walk(), out=tmp_path, checkpoint_every=2, progress=False)
    assert kept(tmp_path) == [2, 4]  # at which the first signal stopped it


@pytest.mark.parametrize("version", [1, 2])
def test_the_call_that_began_an_older_sweep_grows_it_and_scores_as_it_did(version, tmp_path):
    saved = ROOT / "tests" / "saved_sweeps" / f"format-{version}"
    folder, plan = shutil.copytree(saved, tmp_path / "sweep"), load_sweep(saved)._plan
    cfg = plan.base.replace(eval_actions="auto", images="auto")
    for seeds in (3, 4):
        result = sweep(cfg, points=plan.settings, seeds=seeds, out=folder)
        assert result.best.config.eval_actions == "mode"
    assert result.runs().query("seed < 2").score.tolist() == load_sweep(saved).runs().score.tolist()
    known = result.curves("critic_grad_norm").groupby("seed").critic_grad_norm.count()
    assert known.astype(bool).tolist() == [False, False, True, True]
    with pytest.warns(UserWarning, match="saved without"):
        assert len(result.plot(metric="*_grad_norm").axes[0].lines) == 2


def test_an_older_sweep_under_a_curriculum_is_scored_again_at_its_end(tmp_path):
    saved = ROOT / "tests" / "saved_sweeps" / "curriculum-of-format-2"
    assert load_sweep(saved).runs().score.tolist() == [400]
    folder = shutil.copytree(saved, tmp_path / "sweep")
    result = sweep(folder, env=Counter(), grid={"curriculum.end": [2.0]})
    assert result.runs().score.tolist() == [4, 8]
    assert (result.best.setting, result.best.score.value) == (1, 8)


@pytest.mark.optimised
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_number_of_cores_changes_no_bit(tmp_path):
    sizes = "--num-envs", 1024, "--total-timesteps", 3 * 1024 * 128, "--normalize-value"
    for count in (1, 2):
        cores = sorted(os.sched_getaffinity(0))[:count]
        pin = {"preexec_fn": lambda cores=cores: os.sched_setaffinity(0, cores)}
        cli("train", WALK, *sizes, "--out", tmp_path / str(count), **pin)
    one, two = (checkpoints.latest(tmp_path / name).arrays for name in "12")
    np.testing.assert_equal(one, two)
    assert (tmp_path / "1/metrics.csv").read_text() == (tmp_path / "2/metrics.csv").read_text()
