"""`run`: the same training as `make_train`, with logs and callbacks."""

import json
import signal
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import nbformat
import numpy as np
import pytest
import yaml
from nbclient import NotebookClient
from wandb.proto.wandb_internal_pb2 import Record

import purejaxppo
from purejaxppo import load_config, load_policy, make_train, resume, run
from purejaxppo.config.config import FIELDS
from purejaxppo.experiments import memory
from purejaxppo.experiments.chunking import ChunkSizer
from purejaxppo.experiments.logs.table import Table
from tests.commands import ROOT, environment, python, scalars, table
from tests.helpers import assert_close, assert_same, run_of, small, trained
from tests.toys import Counter, Walk

pytestmark = pytest.mark.slow

CFG = small(5, normalize_obs=True, normalize_reward=True, eval_every=2, eval_episodes=8)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return run(CFG, env=Walk(), out=tmp_path_factory.mktemp("three"), seed=7, seeds=3)


@pytest.mark.optimised
@pytest.mark.newest
def test_one_seed_is_make_train_bit_for_bit():
    cfg = small(12, env="CartPole-v1", normalize_obs=True, eval_every=5, eval_episodes=4)
    result, out = run(cfg), trained(cfg)
    for name in ("state", "policy", "metrics", "evals"):
        assert_same(getattr(result, name), getattr(out, name))


def test_several_seeds_are_vmap_of_make_train_bit_for_bit(three):
    keys = jax.vmap(jax.random.key)(jnp.array([7, 8, 9]))
    out = jax.jit(jax.vmap(make_train(CFG, env=Walk())))(keys)
    for name in ("state", "metrics", "evals"):
        assert_same(getattr(three, name), getattr(out, name))


def test_three_seeds_of_five_updates_are_fifteen_labelled_rows(three):
    rows = table(three.folder)
    assert list(rows.columns[:3]) == ["seed", "step", "episode_return"]
    assert list(zip(rows.step, rows.seed, strict=True)) == [
        (32 * update, seed) for update in range(1, 6) for seed in (7, 8, 9)
    ]
    own = rows[rows.seed == 8]
    assert_same(own.value_loss.to_numpy(np.float32), three.metrics.value_loss[1])
    for name in ("episode_return", "terminated_fraction", "truncated_fraction"):
        assert_close(own[name].to_numpy(), getattr(three.metrics, name)[1])
    first, second = three.evals.returns[1].mean(-1)
    assert_close(own.eval_return.to_numpy(), [np.nan, first, np.nan, second, np.nan], nan=True)


def test_tensorboard_reads_the_same_figures_under_cleanrls_names(three):
    rows = table(three.folder).query("seed == 9")
    names = {
        "charts/episodic_return": "episode_return",
        "charts/learning_rate": "lr",
        "losses/value_loss": "value_loss",
        "losses/clipfrac": "clip_fraction",
        "losses/critic_grad_norm": "critic_grad_norm",
        "charts/terminated_fraction": "terminated_fraction",
        "eval/episodic_return": "eval_return",
    }
    for tag, column in names.items():
        wanted = rows[["step", column]].dropna().to_numpy()
        assert_close(np.array(scalars(three.folder, tag, 9)), wanted)
    assert min(speed for _, speed in scalars(three.folder, "charts/SPS", 9)) > 0


def test_the_folder_has_every_setting_and_the_versions(three):
    assert list(yaml.safe_load((three.folder / "config.yaml").read_text())) == list(FIELDS)
    assert load_config(three.folder / "config.yaml") == CFG
    manifest = json.loads((three.folder / "purejaxppo.json").read_text())
    assert manifest["versions"]["jax"] == jax.__version__


def test_each_seed_has_its_last_and_its_best_policy(three):
    assert_same(load_policy(three.folder), run_of(three.policy, 0))
    assert_same(load_policy(three.folder, seed=9), run_of(three.policy, 2))
    with pytest.raises(ValueError, match="holds seeds 7 to 9"):
        load_policy(three.folder, seed=0)


def test_the_best_policy_is_the_one_that_scored_highest(tmp_path):
    seen = {}

    def remember(state, metrics):
        seen[int(state.update[0])] = state.params

    cfg = CFG.replace(eval_every=1, total_timesteps=320)
    result = run(cfg, env=Walk(), out=tmp_path, seeds=3, callbacks=[remember])
    best = result.evals.returns.mean(-1).argmax(-1) + 1
    assert len(set(best)) > 1
    for seed, update in enumerate(best):
        assert_same(load_policy(tmp_path, seed=seed, best=True).params, run_of(seen[update], seed))


def test_step_is_traced_once_and_callbacks_can_stop_the_run(tmp_path, capsys):
    traces, seen = [], []

    def loss(params, minibatch, outputs, key):
        traces.append(1)
        return 0.0, {"=cmd()": 1.0}

    def stop_at_six(state, metrics):
        seen.extend(metrics.lr)
        return state.update == 6

    callbacks = [lambda state, metrics: 1, stop_at_six]  # only True stops
    parts = {"env": Counter(), "extra_loss": loss}
    result = run(small(10), out=tmp_path, checkpoint_every=3, callbacks=callbacks, **parts)
    assert (result.updates, len(traces)) == (6, 1)
    assert_close(np.array(seen), [1e-3 * (1 - update / 10) for update in range(6)], atol=1e-9)
    assert "info/=cmd()" in table(tmp_path)
    said = capsys.readouterr().out
    for part in ("cpu", "num_envs=4", "parameters  115", "return 4,", "steps/s", "left", "resume"):
        assert part in said
    assert "\r" not in said


def test_an_error_in_a_callback_is_raised_after_saving(tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(CFG, env=Walk(), out=tmp_path, callbacks=[lambda state, metrics: 1 / 0])
    assert resume(tmp_path, env=Walk()).metrics.lr.shape == (4,)


def test_a_quiet_run_without_a_folder_leaves_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = jax.config.jax_compilation_cache_dir
    result = run(CFG, env=Walk(), progress=False, keep_metrics=False)
    assert (result.updates, result.metrics) == (5, None)
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("", [])
    assert jax.config.jax_compilation_cache_dir == before


def test_fine_tuning_starts_from_a_saved_policy_even_if_resumed_at_once(three, tmp_path):
    frozen = CFG.replace(lr=0)
    run(frozen, env=Walk(), out=tmp_path, init_policy=three.folder)
    assert_same(load_policy(tmp_path).params, run_of(three.policy.params, 0))
    (tmp_path / "checkpoints").rename(tmp_path / "as if killed before the first")
    (tmp_path / "policy.npz").unlink()
    assert_same(resume(tmp_path, env=Walk()).policy.params, run_of(three.policy.params, 0))
    assert len(table(tmp_path)) == 5


def test_a_run_stops_once_every_seed_has_diverged(tmp_path):
    result = run(small(1000), env=Walk(faults=2.0), out=tmp_path)
    assert (result.updates, result.diverged_seeds) == (1, [0])
    assert table(tmp_path).diverged.tolist() == [1]


def test_steps_past_int32_are_logged_exactly(tmp_path):
    Table(tmp_path / "metrics.csv", [0], 0, 0).write(np.array([2**40 + 1]), {})
    assert table(tmp_path).step.tolist() == [2**40 + 1]


def test_chunks_grow_and_end_where_something_is_due():
    chunks, ends = ChunkSizer(1000, 256, 300, None, 700), [0]
    while ends[-1] < 1000:
        ends.append(ends[-1] + (count := chunks.count(ends[-1])))
        chunks.took(count, count * 0.0025)
    assert ends == [0, 1, 201, 300, 500, 600, 700, 900, 1000]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"seeds": 0}, "seeds=0"),
        ({"seed": 2**31 - 1, "seeds": 2}, "seed \\+ seeds - 1"),
        ({"checkpoint_every": 0}, "checkpoint_every=0"),
        ({"callbacks": print}, "list of functions"),
        ({"lr": 0.1}, "goes in the Config"),
        ({"init_policy": "nowhere"}, "nowhere is not a run"),
        ({"init_policy": __file__}, "is a file, not a run"),
        ({"wandb": "project"}, "wandb is not installed.*extra 'wandb'"),
        ({"env": object()}, "has no `action_space`"),
        ({"seeds": 10**9}, "from 1 to 1,000,000"),
    ],
)
def test_a_mistake_leaves_no_folder(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ValueError, match=cause):
        run(CFG, out=tmp_path / "run", **{"env": Walk()} | arguments)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "stats", [{"bytes_limit": 0, "bytes_in_use": 0}, {"bytes_in_use": 0}, None]
)
def test_a_device_that_reports_no_limit_is_not_taken_for_full(stats, monkeypatch):
    device = SimpleNamespace(memory_stats=lambda: stats, platform="gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert memory.available(1) == memory.UNKNOWN


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("lr: 1  # mine")
    with pytest.raises(ValueError, match="would overwrite"):
        run(CFG, env=Walk(), out=tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "lr: 1  # mine"


def test_weights_and_biases_gets_every_update_of_every_seed(tmp_path):
    code = "from tests.experiments.test_run import *; "
    code += "run(CFG, env=Walk(), out=sys.argv[1], seeds=2, wandb='p')"
    homes = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "CACHE", "DATA")}
    offline = environment(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", **homes)
    done = python(code, tmp_path / "run", env=offline)
    assert done.returncode == 0, done.stderr
    for seed in (0, 1):
        (log,) = (tmp_path / "run").glob(f"wandb/offline-run-*/*-{seed}.wandb")
        found = [
            float(item.value_json)
            for record in wandb_records(log.read_bytes())
            for item in record.history.item
            if "losses/value_loss" in (item.key, *item.nested_key)
        ]
        assert_close(np.array(found), table(tmp_path / "run").value_loss[seed::2].to_numpy())


def wandb_records(data):
    """LevelDB's log after a header of 7 bytes. A record has a CRC, a length and a type."""
    assert len(data) < 2**15  # one block, so no record is split
    at = 7
    while at < len(data):
        end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        yield Record.FromString(data[at + 7 : end])
        at = end


def test_a_notebook_gets_a_bar_and_pictures(tmp_path):
    code = "from tests.experiments.test_run import *\nfrom purejaxppo import plot\n"
    code += f"plot(run(CFG, env=Walk(), out={str(tmp_path)!r}).folder)"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    NotebookClient(notebook).execute(cwd=ROOT)
    *streams, picture = notebook.cells[0].outputs
    assert {stream.name for stream in streams} == {"stdout"}
    assert "\r100%|" in "".join(stream.text for stream in streams)
    assert "image/png" in picture.data


def test_a_run_ends_with_an_evaluation_which_its_table_shows(tmp_path, capsys):
    out = run(small(3, eval_episodes=64), env=Walk(), out=tmp_path)
    mean = out.evaluation.returns.mean()
    assert abs(mean - out.metrics.episode_return[-1]) > 0.1
    last = capsys.readouterr().out.splitlines()[-1]
    assert last == f"Evaluation: return {mean:.5g} over 64 episodes, with sampled actions."
    header, _, row = purejaxppo.table(tmp_path, labels=["a"]).splitlines()
    assert (header, row) == ("| score | Walk, sampled actions |", f"| a | {mean:.2f} |")
    # It is not that of a run which has gone on since.
    stop = [lambda *_: signal.raise_signal(signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt):
        purejaxppo.resume(tmp_path, env=Walk(), total_timesteps=4 * 32, callbacks=stop)
    assert "at 128 steps, in training" in purejaxppo.table(tmp_path)
