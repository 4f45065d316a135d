import json
import shutil
import signal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import struct
from scipy import stats

from purejaxppo import evaluate, load_config, load_policy, load_sweep, plot, resume, sweep
from purejaxppo.experiments.saving.folder import FORMAT
from purejaxppo.experiments.sweeps import sweep as sweeping
from purejaxppo.experiments.sweeps.plan import make_settings
from tests.commands import ROOT, SMALL, WALK, cli, started, wait_for
from tests.helpers import KEY, assert_close, assert_same, small, trained
from tests.toys import Counter, Walk, static

pytestmark = pytest.mark.slow

CFG = small(2, eval_episodes=8)


@struct.dataclass
class Labelled(Counter):
    label: str = static("a")


@pytest.fixture
def fleets(monkeypatch):
    """The real fleets that the sweep trains with, one for each compiled program."""
    made, real = [], sweeping.fitted_runs
    monkeypatch.setattr(sweeping, "fitted_runs", lambda *args: made.append(real(*args)) or made[-1])
    return made


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    grid = {"lr": [0, 0.03], "env_params.faults": [0, 2]}
    return sweep(CFG, env=Walk(), seeds=3, seed=5, grid=grid, out=folder), folder


def test_continuous_settings_share_a_program_and_structural_ones_do_not(fleets):
    traces = []

    def loss(params, minibatch, outputs, key):
        traces.append(1)
        return 0.0, {}

    grid = {"lr": [0.01, 0.02], "env_params": {"pay": [1, 2, 3]}, "clip_eps": [0.1, None, 0.3]}
    result = sweep(CFG, env=Counter(), extra_loss=loss, grid=grid, max_batch=5)
    assert len(traces) == 2
    assert [parallel.size for parallel in fleets] == [4, 3]  # 12 and 6 runs, in even batches
    summary = result.summary()
    assert_same(summary.iqm.to_numpy(), 4 * summary["env_params.pay"].to_numpy())
    assert summary.clip_eps.tolist()[:4] == [0.1] * 3 + [None]


@pytest.mark.parametrize("max_batch", [1, 4])
def test_a_run_has_the_same_keys_and_first_update_in_any_batch(max_batch):
    cfg = small(1, eval_every=1, eval_episodes=8)
    result = sweep(cfg, env=Walk(), seeds=3, seed=5, grid={"lr": [0.01, 0.02]}, max_batch=max_batch)
    alone = trained(result.best.config, seed=result.best.seed, env=Walk())
    assert_close(result.best.policy.params, alone.policy.params)
    own = result.runs().query(f"lr == {result.best.config.lr} and seed == {result.best.seed}")
    assert_close(own.score.item(), alone.evals.returns.mean())


def test_a_diverged_run_is_counted_shown_and_never_the_best(walked):
    result, _ = walked
    summary, runs = result.summary(), result.runs()
    assert summary.diverged.tolist() == [0, 3, 0, 3]
    assert summary.iqm.isna().tolist() == [False, True, False, True]
    assert (len(runs), runs.diverged.sum(), runs.seed.tolist()[:4]) == (12, 6, [5, 6, 7, 5])
    assert result.best.config.env_params["faults"] == 0
    assert result.probability_of_improvement(0, 1) == (1, 1, 1)
    labels = [text.get_text() for text in result.plot().legends[0].texts]
    assert sum("3 diverged" in label for label in labels) == 2
    assert len(result.plot_sensitivity().axes) == 2


def test_a_diverged_seed_counts_as_the_lowest_score_however_well_it_scored():
    def loss(params, minibatch, outputs, key):
        rich = minibatch.reward.max() > 5
        return jnp.where(rich & (params["actor"]["head"]["kernel"][0, 0] > 0), jnp.nan, 0.0), {}

    grid = {"env_params.pay": [9, 10]}
    result = sweep(small(1), env=Counter(), extra_loss=loss, seeds=8, grid=grid)
    runs = result.runs().query("setting == 1")
    assert 0 < runs.diverged.sum() < 8
    assert set(runs.score) == {40}
    wanted = stats.trim_mean(np.where(runs.diverged, 36, 40), 0.25)
    assert result.summary().iqm[1] == wanted < 40
    assert result.best.seed not in runs.seed[runs.diverged].tolist()


def test_the_best_is_its_median_seed_and_is_scored_on_fresh_episodes(walked, tmp_path):
    result, folder = walked
    best, summary = result.best, result.summary()
    row = summary.iqm.idxmax()
    runs = result.runs().query(f"setting == {row}")
    assert (best.config.lr, best.seed) == (summary.lr[row], runs.sort_values("score").seed.iloc[1])
    assert summary.ci_low[row] < summary.iqm[row] < summary.ci_high[row]
    assert best.score.value != summary.iqm[row]
    assert best.score.low < best.score.value < best.score.high

    best.save(tmp_path / "best.yaml")
    assert load_config(tmp_path / "best.yaml") == best.config
    assert_same(load_policy(folder / "best"), best.policy)
    assert_close(
        pd.read_csv(folder / "summary.csv").iqm.to_numpy(), summary.iqm.to_numpy(), nan=True
    )
    assert {"runs.csv", "curves.png", "sensitivity.png"} <= {path.name for path in folder.iterdir()}


def test_a_finished_sweep_opens_from_its_folder_and_only_the_best_needs_its_code(walked):
    result, folder = walked
    opened = load_sweep(folder)
    assert opened.summary().equals(result.summary())
    assert opened.curves().equals(result.curves())
    with pytest.raises(ValueError, match=r"load_sweep\(.*env=\.\.\.\)"):
        _ = opened.best
    best = load_sweep(folder, env=Walk()).best
    assert (best.config, best.score) == (result.best.config, result.best.score)
    with pytest.raises(ValueError, match="not a sweep"):
        load_sweep(folder / "best")


@pytest.mark.newest
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_sweep_opens_whole_and_an_unfinished_one_says_so(version, tmp_path):
    folder = shutil.copytree(
        ROOT / "tests" / "saved_sweeps" / f"format-{version}", tmp_path / "sweep"
    )
    opened, wanted = load_sweep(folder), pd.read_csv(folder / "summary.csv")
    assert_close(opened.summary().iqm.to_numpy(), wanted.iqm.to_numpy())
    assert opened.best.config.hidden == (4,)
    assert_same(opened.best.policy, load_policy(folder / "best"))
    next(folder.glob("batches/0*")).unlink()
    with pytest.raises(ValueError, match="2 of its 4 runs"):
        load_sweep(folder)


def test_the_best_policy_is_never_trained_over(walked):
    best = walked[1] / "best"
    with pytest.raises(ValueError, match=r"no checkpoint.*--init-policy"):
        resume(best, env=Walk())
    with pytest.raises(ValueError, match="give the sweep"):
        plot(best)


@pytest.mark.newest
def test_chosen_points_are_compared_and_drawn():
    cfg = CFG.replace(env_params={"pay": 1})
    points = [{}, {"env_params.pay": 3, "lr": 0.5}, {"lr": 0}]
    result = sweep(cfg, env=Counter(), seeds=2, points=points)
    assert result.summary().lr.tolist() == [cfg.lr, 0.5, 0]
    assert (result.best.setting, result.best.changes) == (1, points[1])
    curves = result.curves().query("setting == 1 and seed == 1")
    assert (curves.step.tolist(), curves["return"].tolist()) == ([32, 64], [12, 12])
    assert [line.get_ydata()[0] for line in result.plot(settings=[2, 1]).axes[0].lines] == [4, 12]
    with pytest.raises(ValueError, match="from 0 to 2"):
        result.plot(settings=[3])


def test_the_same_sweep_again_trains_nothing_and_another_is_refused(walked, fleets):
    result, folder = walked
    grid = {"lr": [0, 0.03], "env_params.faults": [0, 2]}
    again = sweep(CFG, env=Walk(), seeds=3, seed=5, grid=grid, out=folder)
    assert (fleets, again.runs().equals(result.runs())) == ([], True)
    with pytest.raises(ValueError, match="eval_episodes is 8 there, and 9 here"):
        sweep(CFG.replace(eval_episodes=9), env=Walk(), seeds=3, seed=5, grid=grid, out=folder)

    next(folder.glob("batches/0*")).write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="made again"):
        again = sweep(CFG, env=Walk(), seeds=3, seed=5, grid=grid, out=folder)
    assert again.runs().equals(result.runs())


def test_several_environments_are_scaled_alike_and_text_stays_text(tmp_path):
    grid = {"env_params.pay": [1, 2, 5], "env_params.label": ["=1+1"]}

    @struct.dataclass
    class Dear(Labelled):
        def step(self, key, state, action):
            state, now = super().step(key, state, action)
            return state, now.replace(reward=-1000 * (self.pay - 2) ** 2)

    result = sweep(CFG, envs=[Labelled(), Dear()], seeds=2, grid=grid, out=tmp_path)
    assert result.summary().iqm.tolist() == [4, 8, 20, -4000, 0, -36000]
    assert_close(result.overall().iqm.to_numpy(), [(0 + 8 / 9) / 2, (1 / 4 + 1) / 2, (1 + 0) / 2])
    assert result.best.config.env_params["pay"] == 2
    assert result.best_in("Labelled").config.env_params["pay"] == 5
    again = load_sweep(tmp_path, envs=[Labelled(), Dear()], trust=True)
    assert again.best.config == result.best.config
    assert set(pd.read_csv(tmp_path / "runs.csv")["env_params.label"]) == {"'=1+1"}


def test_batches_shrink_until_the_compiled_program_fits(fleets):
    # The estimate knows nothing of evaluation, which here takes most of the memory.
    cfg = CFG.replace(eval_episodes=4096)
    result = sweep(cfg, env=Walk(), seeds=16, memory_gib=2**-9)
    (parallel,) = fleets
    assert 1 < parallel.size < 8
    assert parallel.memory(evaluating=True) <= 2**21
    assert result.runs().score.nunique() == 16


def test_random_samples_follow_their_ranges():
    ranges = {
        "lr": (1e-5, 1e-1, "log"),
        "gamma": (0.5, 1),
        "update_epochs": (1, 4),
        "activation": ["tanh", "relu"],
        "env_params.g": stats.norm(10, 1),
    }
    table = pd.DataFrame(make_settings({"vf_coef": np.array([1, 2])}, ranges, 500, 0, 1))
    assert table.vf_coef.tolist() == [1] * 500 + [2] * 500
    assert stats.kstest(np.log10(table.lr[:500]), stats.uniform(-5, 4).cdf).pvalue > 0.01
    assert stats.kstest(table.gamma[:500], stats.uniform(0.5, 0.5).cdf).pvalue > 0.01
    assert (set(table.update_epochs), set(table.activation)) == ({1, 2, 3, 4}, {"tanh", "relu"})
    assert 9.8 < table["env_params.g"].mean() < 10.2
    assert make_settings(None, ranges, 2, 0, 1) != make_settings(None, ranges, 2, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"grid": {"lr": 0.1}}, "needs a list"),
        ({"grid": {"lr": [0.1, 0.1]}}, "a value twice"),
        ({"grid": {"lr": [0.1, -1]}}, "lr=-1"),
        ({"grid": {"drift": [1]}}, "goes by env_params.NAME"),
        ({"grid": {"env_params.drfit": [1]}}, "Did you mean 'drift'"),
        ({"grid": {"env_params.drift": [1, "far"]}}, "must be a number"),
        ({"grid": {"num_minibatches": [2, 7]}}, "must divide"),
        ({"grid": {"max_kl": [0.1, 0.2]}}, "would do nothing"),
        ({"grid": {"hidden": [(8,), (2**16,) * 4]}}, "GiB is free"),
        ({"random": {"lr": (0, 1, "log")}, "samples": 2}, "0 < low < high"),
        ({"random": {"lr": (0, 1)}}, "go together"),
        ({"points": {"lr": 0.1}}, "must be a list"),
        ({"points": [{"lr": 0.1}], "grid": {"lr": [0.2]}}, "keep one of them"),
        ({"points": [{}, {"env_params.drift": 1}]}, "in each of points"),
        ({"seeds": 10**6, "grid": {"lr": [0.1, 0.2]}}, "the limit is 1,000,000"),
        ({"envs": ["CartPole-v1"]}, "same job"),
    ],
)
def test_a_mistake_shows_before_any_compilation(tmp_path, fleets, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        sweep(CFG, env=Walk(), out=tmp_path / "sweep", **arguments)
    assert (fleets, list(tmp_path.iterdir())) == ([], [])


@pytest.mark.long
@pytest.mark.optimised
def test_it_finds_the_rate_that_learns_cartpole_under_the_swept_gravity():
    cfg = load_config("CartPole-v1", total_timesteps=40_000)
    grid = {"lr": [1e-6, 1e-3], "env_params.gravity": [5000.0, 9.0]}
    result = sweep(cfg, seeds=4, grid=grid)
    assert (result.best.config.lr, result.best.policy.env_params["gravity"]) == (1e-3, 9)
    assert result.best.score.value > 300
    assert evaluate(result.best.policy, "CartPole-v1", KEY).returns.mean() > 300


def test_a_killed_sweep_command_goes_on_without_redoing_finished_runs(tmp_path):
    command = ["sweep", WALK, *SMALL, "--total-timesteps", 32 * 500, "--seeds", 3, "--max-batch", 2]
    command += ["--grid", "lr=1e-4,3e-4", "--random", "gamma=0.5:1", "--samples", 3, "--out"]
    folder = tmp_path / "killed"
    with started(*command, folder) as process:
        wait_for(lambda: len(list(folder.glob("batches/0*"))) >= 2, process)
    assert process.returncode == -signal.SIGKILL
    finished = {path: path.stat().st_mtime_ns for path in folder.glob("batches/0*")}
    assert len(finished) < 9
    assert "same sweep command" in cli("resume", folder, status=2).stderr

    done = cli(*command, folder)
    assert f"Already finished: {2 * len(finished)}." in done.stdout
    assert all(word in done.stdout for word in ("iqm", "ci_low", "diverged", "fresh episodes"))
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    cli(*command, tmp_path / "whole")
    assert (folder / "runs.csv").read_text() == (tmp_path / "whole" / "runs.csv").read_text()
    assert "mean_return" in json.loads(cli("eval", folder / "best", "--env", WALK, "--json").stdout)
