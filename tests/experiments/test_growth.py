"""A sweep grows in place, keeps every metric, and compares with runs."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest

from purejaxppo import load_config, load_sweep, plot, run, sweep, table
from purejaxppo.experiments.sweeps import sweep as sweeping
from purejaxppo.experiments.sweeps.store import Store
from purejaxppo.extensions import RND
from tests.commands import ROOT, cli, contents
from tests.helpers import assert_close, small
from tests.toys import Counter, Walk

pytestmark = pytest.mark.slow

CFG = small(2, eval_episodes=8)
GRID = {"lr": [0.01, 0.02], "env_params.drift": [0.0, 0.5]}


@pytest.fixture
def trained(monkeypatch):
    """The (environment, setting, seed) of each run that is really trained."""
    found, real = [], Store.add

    def add(store, runs, *outcome):
        real(store, runs, *outcome)
        plan, each = store.plan, len(store.plan.seeds)
        found.extend((*plan.cells[x // each][:2], plan.seeds[x % each]) for x in runs)

    monkeypatch.setattr(Store, "add", add)
    return found


@pytest.fixture(scope="module")
def _first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    sweep(CFG, env=Walk(), seeds=2, grid=GRID, out=folder, max_batch=4)
    return folder


@pytest.fixture
def folder(_first, tmp_path):
    return shutil.copytree(_first, tmp_path / "sweep")


def test_more_seeds_and_values_train_only_what_is_missing(folder, trained):
    before, files = load_sweep(folder).runs(), contents(folder / "batches")
    grid = GRID | {"lr": [0.03, 0.01, 0.02]}
    after = sweep(CFG, env=Walk(), seeds=3, grid=grid, out=folder, max_batch=4).runs()
    new = [(x, seed) for x in range(6) for seed in range(3) if x > 3 or seed == 2]
    assert sorted(trained) == [("Walk", *x) for x in new]
    assert files.items() <= contents(folder / "batches").items()
    assert after.query("setting < 4 and seed < 2").reset_index(drop=True).equals(before)
    assert load_sweep(folder).runs().equals(after)

    at_once = sweep(CFG, env=Walk(), seeds=3, grid=grid, max_batch=4).runs()
    both = after.merge(at_once, on=[*GRID, "seed"])
    assert len(both) == 18
    assert_close(both.score_x.to_numpy(), both.score_y.to_numpy())


def test_its_folder_stands_for_it_and_new_values_meet_the_old(folder, trained):
    assert len(sweep(folder, env=Walk()).runs()) == 8
    assert not trained
    summary = sweep(folder, env=Walk(), grid={"gamma": [0.5]}, max_batch=4).summary()
    assert summary.gamma.tolist() == [0.99] * 4 + [0.5] * 4
    assert len(trained) == 8
    with pytest.raises(ValueError, match="give it again"):
        sweep(folder)


def test_more_samples_and_environments(tmp_path, trained):
    how = {"random": {"lr": (0.01, 0.1)}, "out": tmp_path, "max_batch": 1}
    sweep(CFG, env=Counter(), samples=1, **how)
    result = sweep(CFG, envs=[Walk(), Counter()], samples=2, **how)
    assert trained == [("Counter", 0, 0), ("Counter", 1, 0), ("Walk", 0, 0), ("Walk", 1, 0)]
    assert load_sweep(tmp_path, envs=[Counter(), Walk()]).best.config == result.best.config


def test_a_setting_that_is_drawn_twice_keeps_both_rows(tmp_path):
    for _ in range(2):
        result = sweep(CFG, env=Counter(), random={"lr": [0.1]}, samples=2, out=tmp_path)
    assert [x.get_text() for x in result.plot().legends[0].texts][1].endswith("#1")


def test_a_kill_while_it_grows_loses_nothing_and_binds_to_nothing(folder, trained, monkeypatch):
    before, real = load_sweep(folder).runs(), sweeping.BatchLoop

    def dying(*args):
        if trained:
            raise KeyboardInterrupt
        return real(*args)

    with monkeypatch.context() as patch:
        patch.setattr(sweeping, "BatchLoop", dying)
        with pytest.raises(KeyboardInterrupt):
            sweep(folder, env=Walk(), seeds=1000, max_batch=4)
    with pytest.warns(UserWarning, match="12 of its 4,000 runs"):
        assert load_sweep(folder).runs().equals(before)
    assert len(sweep(folder, env=Walk(), seeds=3, max_batch=4).runs()) == 12
    assert trained[4:] == [("Walk", setting, 2) for setting in (1, 2, 3)]


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({"gamma": 0.5}, {}, "gamma is 0.99 there, and 0.5 here"),
        ({"total_timesteps": 96}, {}, "total_timesteps is 64 there"),
        ({"env_params": {"faults": 1}}, {}, "env_params.faults is not set there"),
        ({"wrappers": "Noise"}, {}, r"wrappers is \[\] there"),
        ({}, {"env": Walk(faults=1)}, "Walk's faults is 0"),
        ({}, {"deterministic": False}, "eval_actions is 'auto' there"),
        ({}, {"extensions": {"rnd": RND()}}, "own parts"),
        ({}, {"seed": 7}, "leave a gap"),
        ({}, {"grid": GRID | {"env_params.faults": [1]}}, "cannot grow along it"),
        ({}, {"env": Counter()}, "Walk: give it again"),
    ],
)
def test_what_would_not_compare_is_refused_by_name(folder, settings, arguments, cause):
    before = contents(folder)
    with pytest.raises(ValueError, match=cause):
        sweep(CFG.replace(**settings), **{"env": Walk(), "grid": GRID, "out": folder} | arguments)
    assert contents(folder) == before


def test_a_released_sweep_grows_from_the_command_line(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "saved_sweeps" / "format-1", tmp_path / "sweep")
    before, files = load_sweep(folder).runs(), contents(folder / "batches")
    assert "--lr cannot go with" in cli("sweep", folder, "--lr", 1, status=2).stderr
    assert "Already finished: 4." in cli("sweep", folder, "--seeds", 3).stdout
    grown = load_sweep(folder)
    assert grown.runs().query("seed < 2").reset_index(drop=True).equals(before)
    assert files.items() <= contents(folder / "batches").items()
    assert grown.curves("entropy").groupby("seed").entropy.count().astype(bool).sum() == 1
    with pytest.warns(UserWarning, match="saved without entropy"):
        assert len(plot(folder, metric="entropy").axes[0].lines) == 2


def test_every_metric_is_kept_as_a_run_logs_it(tmp_path):
    cfg = small(200, eval_every=50, eval_episodes=4, extensions="RND", lr=0)
    swept = sweep(cfg, env=Walk(), grid={"gamma": [0.99]}, out=tmp_path / "sweep")
    run(cfg, env=Walk(), out=tmp_path / "run", progress=False)
    logged = pd.read_csv(tmp_path / "run" / "metrics.csv")
    assert {"approx_kl", "info/rnd/novelty", "eval_length"} < set(logged)
    for metric in ("value_loss", "episode_return", "info/rnd/novelty"):
        ours, theirs = plot(tmp_path / "sweep", tmp_path / "run", metric=metric).axes[0].lines
        assert_close(ours.get_xydata(), theirs.get_xydata(), rtol=1e-3)
    assert all(len(swept.curves(name)) == 100 for name in logged.columns[2:])
    curve = swept.curves("value_loss")
    assert curve.step.tolist()[:3] == [64, 128, 192]
    assert_close(curve.value_loss[1], logged.value_loss[2:4].mean(), rtol=1e-3)
    with pytest.raises(ValueError, match="Did you mean 'approx_kl'"):
        swept.curves("aprox_kl")


def test_a_table_of_a_sweep_has_its_summary(folder):
    found = pd.read_csv(io.StringIO(table(folder, format="csv")))
    assert found.score[1] == "lr=0.01, drift=0.5"
    wanted = load_sweep(folder).summary()[["iqm", "ci_low", "ci_high"]]
    assert_close(found[["Walk", "Walk low", "Walk high"]].to_numpy(), wanted.to_numpy())


def test_each_environment_can_start_from_its_own_preset(tmp_path):
    names, sizes = ("CartPole-v1", "Pendulum-v1"), {"num_envs": 2, "num_steps": 32}
    sizes |= {"total_timesteps": 64, "num_minibatches": 2, "eval_episodes": 2}
    configs = [load_config(name, **sizes) for name in names]
    configs[0] = configs[0].replace(eval_every=1)
    result = sweep(configs, grid={"vf_coef": [0.4]}, out=tmp_path)
    assert len(result.plot(settings=np.array([0])).axes) == 2
    assert configs[0].gamma != configs[1].gamma
    for name, cfg in zip(names, configs, strict=True):
        assert load_sweep(tmp_path).best_in(name).config == cfg.replace(vf_coef=0.4)
    assert np.isfinite(result.summary().iqm).all()
    with pytest.raises(ValueError, match="has its own config"):
        sweep(tmp_path, envs=["Acrobot-v1"])
