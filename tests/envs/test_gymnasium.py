"""Gymnasium's environments give the learner what JAX's would, in every reset mode."""

import contextlib
import functools
import multiprocessing
import os
import signal
import sys

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from PIL import Image

from purejaxppo import (
    Config,
    SimulatorError,
    evaluate,
    export,
    load_policy,
    load_sweep,
    make_learner,
    make_pbt,
    make_train,
    render,
    resume,
    run,
    sweep,
)
from purejaxppo.envs.host.simulators import Shown, Simulators
from purejaxppo.extensions import Curriculum
from purejaxppo.train.build import any_learner
from tests.commands import cli, rows_written, started, table, wait_for
from tests.helpers import KEY, assert_close, assert_same, distance, probe, run_of, small, value_of
from tests.on_host import collected
from tests.simulators import Clock, Echo, Quiz

pytestmark = pytest.mark.slow

quiet = functools.partial(run, progress=False)
CLOCK = "gymnasium/ToyClock-v0"


def vector(mode, count=4, **arguments):
    return SyncVectorEnv([lambda: Clock(**arguments)] * count, autoreset_mode=mode)


def diaries(folder):
    return sorted(path.read_text().splitlines() for path in folder.iterdir())


MODES = {
    "by name": lambda: CLOCK,
    "by function": lambda: Clock,
    **{mode.name: functools.partial(vector, mode) for mode in AutoresetMode},
    "wrapped SAME_STEP": lambda: VectorWrapper(vector(AutoresetMode.SAME_STEP)),
}


@pytest.mark.parametrize("make", MODES.values(), ids=MODES)
def test_a_time_limit_is_valued_by_the_true_last_observation(make):
    policy, rollout = collected(small(), make())
    times = np.arange(8) % 3
    assert_same(rollout.obs[:, 0, 0], times)
    assert_same(rollout.next_obs[:, 3, 0], times + 1)
    assert_same((rollout.start[:, 1], rollout.truncated[:, 1]), (times == 0, times == 2))
    assert rollout.valid.all()
    assert not rollout.terminated.any()
    assert_close(rollout.next_value[2], [value_of(policy, 3)] * 4)
    report = rollout.report
    assert report.episode_count == 8
    assert report.episode_return_sum == report.episode_length_sum == 24
    assert report.episode_info_sum == {"cost": 8, "success": 8}


def test_a_step_that_only_resets_is_neither_learned_from_nor_counted():
    _, rollout = collected(small(), VectorWrapper(vector(AutoresetMode.NEXT_STEP)))
    real = np.arange(8) % 4 != 3
    assert_same(rollout.valid[:, 0], real)
    assert_same(rollout.next_obs[real, 0, 0], [1, 2, 3] * 2)
    assert_same(rollout.start[real, 0], [True, False, False] * 2)
    report = rollout.report
    assert (report.episode_count, report.episode_length_sum, report.env_errors) == (8, 24, 0)
    assert_close(report.info["cost"], 1 / 3)


def test_the_mode_is_each_vector_environments_own():
    first, _ = vector(AutoresetMode.SAME_STEP), vector(AutoresetMode.NEXT_STEP)
    assert_same(collected(small(), first)[1].next_obs[:4, 0, 0], [1, 2, 3, 1])


@pytest.mark.parametrize("mode", [AutoresetMode.DISABLED, AutoresetMode.SAME_STEP])
def test_a_nan_is_left_out_and_counted(mode):
    envs = vector(mode, 1, fault=("nan", 2))
    simulators = Simulators(envs, jax.ShapeDtypeStruct((1,), np.float32), Shown(), None)
    simulators.reset(0)
    steps = [simulators.step(np.zeros(1)) for _ in range(6)]
    # One that we cannot reset is left out until its episode ends.
    expected = [0, 1, 0, 0, 0, 0] if mode is AutoresetMode.DISABLED else [0, 1, 1, 0, 0, 0]
    assert [step.broken[0] for step in steps] == expected
    assert all(np.isfinite(step.obs).all() for step in steps)
    assert [step.totals[0, 0] for step in steps if step.truncated[0]] == [3]


def test_limits_repeats_and_wrappers_act_as_they_do_in_jax():
    cfg = small(action_repeat=2, max_episode_steps=5, env_params={"length": 99})
    for env in (CLOCK, Clock):
        _, rollout = collected(cfg.replace(wrappers={"History": {"length": 2}}), env)
        assert_same(rollout.next_obs[:3, 0, :, 0], [[1, 2], [3, 4], [4, 5]])
        assert_same(rollout.reward[:3, 0], [2, 2, 1])
        assert (rollout.report.episode_length_sum, rollout.report.episode_count) == (40, 8)

    _, late = collected(small(wrappers={"Delay": {"of": "obs"}}), Clock)
    assert_same(late.next_obs[:4, 0, 0], [0, 1, 2, 0])
    _, late = collected(small(wrappers="Delay"), Echo)
    assert_close(late.next_obs[:, 0, 0], [4, *np.clip(4 + 2 * late.action[:-1, 0, 0], 2, 6)])
    _, noisy = collected(
        small(num_steps=99, wrappers="Noise", env_params={"noise.scale": 2}), Clock
    )
    assert np.std(noisy.obs[..., 0] - np.arange(99)[:, None] % 3) == pytest.approx(2, rel=0.1)


def test_staggered_episodes_are_cut_and_not_counted():
    cfg = small(2, max_episode_steps=8, stagger_starts=True, env_params={"length": 99})
    metrics = quiet(cfg, env=Clock).metrics
    assert_same(metrics.episode_count, [1, 4])
    assert_same(metrics.episode_length, [8, 8])
    assert_same(metrics.truncated_fraction, [1, 1])


def test_it_learns_from_each_kind_of_observation_under_masks():
    for key in ("one", "many"):
        out = quiet(probe(8, actor_obs=[key]), env=Quiz)
        played = evaluate(out.policy, Quiz, KEY, num_episodes=20, deterministic=True)
        assert played.returns.mean() == 1
    assert out.state.params["actor"]["torso"]["Dense_0"]["kernel"].shape[0] == 2 * 3
    assert any_learner(small(), env=Quiz).model.actor_view.names == ("many", "one")


@pytest.mark.parametrize("settings", [{}, {"rnn": "gru"}, {"algorithm": "trpo"}])
def test_the_first_ratio_is_one_and_the_samples_are_the_policys(settings):
    cfg = small(2, num_steps=64, num_minibatches=1, update_epochs=1, **settings)
    _, rollout = collected(cfg, Echo)
    noise = (rollout.action - rollout.dist.mean) / rollout.dist.std()
    assert len(np.unique(noise)) == noise.size
    assert np.std(noise) == pytest.approx(1, abs=0.15)
    if "algorithm" not in settings:
        assert_close(quiet(cfg, env=Echo).metrics.approx_kl, [0, 0])


def test_each_seed_has_its_own_simulators_which_are_closed(tmp_path):
    cfg = small(3, env_params={"diary": str(tmp_path), "fragile": True})
    several = quiet(cfg, env=Clock, seed=4, seeds=3)
    first, *trained = sorted(diaries(tmp_path), key=lambda lines: lines[1] != "seed 0")
    assert first[-1].startswith("closed")  # which showed the spaces
    assert len({lines[1] for lines in trained}) == len(trained) == 12
    assert {lines[-1] for lines in trained} == {"closed after 24"}
    alone = quiet(cfg, env=Clock, seed=5)
    assert_close(run_of(several.policy.params, 1), alone.policy.params)
    assert distance(run_of(several.policy.params, 0), alone.policy.params) > 0.01


def test_evaluation_gives_each_episode_whatever_its_length():
    policy = quiet(small(), env=Clock).policy
    how = {"env_params": {"fragile": True, "length": 9}, "deterministic": False}
    result = evaluate(policy, Clock, KEY, num_episodes=203, **how)
    assert result.lengths.mean() == pytest.approx(2, abs=0.3)
    assert_same(result.returns, result.lengths)
    assert_close(result.info["cost"], (result.lengths - 1) / 2)
    assert evaluate(policy, functools.partial(Clock, pay=9.0), KEY, num_episodes=1).returns == 27
    cut = evaluate(policy, vector(AutoresetMode.NEXT_STEP), KEY, num_episodes=5, max_steps=2)
    assert_same((cut.lengths, cut.cut), (np.full(5, 2), np.full(5, True)))
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda key: evaluate(policy, Clock, key))(KEY)


def test_extensions_work_and_a_curriculum_builds_the_simulators_anew():
    rising = Curriculum("pay", start=1.0, end=3.0, threshold=0.0, levels=2, episodes=1)
    named = {"RND": {}, "Lagrangian": {"limit": 0.5}}
    out = quiet(small(4, env=CLOCK, extensions=named), extensions={"rising": rising})
    assert_same(out.metrics.episode_return, [3, 6, 9, 9])
    assert out.metrics.info["lagrangian/multiplier"][-1] > 0
    assert_same(evaluate(out.policy, CLOCK, KEY, num_episodes=1).returns, [9])


@pytest.mark.newest
def test_a_failure_ends_the_run_after_saving_and_it_resumes(tmp_path, capsys):
    (notes := tmp_path / "notes").mkdir()
    cfg, out = small(6, eval_every=2, eval_episodes=2, score="success"), tmp_path / "run"
    with pytest.raises(SimulatorError, match="RuntimeError: the gripper fell off"):
        quiet(cfg, env=lambda: Clock(diary=notes, fault=("raise", 20)), out=out)
    assert all(lines[-1].startswith("closed") for lines in diaries(notes))
    assert list(table(out)["step"]) == [32, 64]
    saved = load_policy(out)
    stop = [lambda state, metrics: True]
    assert resume(out, env=Clock, total_timesteps=64, callbacks=stop).updates == 2
    assert_same(load_policy(out).params, saved.params)
    assert resume(out, env=Clock, total_timesteps=192).updates == 6
    assert "episodes start anew" in capsys.readouterr().out
    assert set(table(out)["episode_length"]) == {3}


@pytest.mark.parametrize(("fault", "message"), [("raise", "gripper"), ("die", "process died")])
def test_a_failed_worker_leaves_no_process(fault, message, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    own = {"fault": [fault, 20], "diary": str(notes)}
    cfg = small(6, env=CLOCK, num_envs=2, vectorization_mode="async", env_params=own)
    with pytest.raises(SimulatorError, match=message):
        quiet(cfg, out=tmp_path / "run", checkpoint_every=1)
    assert not multiprocessing.active_children()
    assert load_policy(tmp_path / "run").params
    assert fault == "die" or all(lines[-1].startswith("closed") for lines in diaries(notes))


def test_workers_give_the_same_run_as_one_process():
    cfg = small(3, env="gymnasium/CartPole-v1", num_envs=2, num_steps=32)
    expected = quiet(cfg).policy.params
    assert_same(quiet(cfg.replace(vectorization_mode="async")).policy.params, expected)
    makers = [functools.partial(gymnasium.make, "CartPole-v1")] * 2
    with contextlib.closing(AsyncVectorEnv(makers, context="spawn")) as ready:
        assert_same(quiet(cfg, env=ready).policy.params, expected)
        assert not ready.closed


def test_ctrl_c_saves_a_run_with_workers(tmp_path):
    flags = ["--vectorization-mode", "async", "--num-envs", 2, "--total-timesteps", 1e9]
    command = "train", "gymnasium/CartPole-v1", *flags, "--out", tmp_path
    with started(*command, start_new_session=True) as process:
        wait_for(lambda: rows_written(tmp_path) > 1, process)
        os.killpg(process.pid, signal.SIGINT)
        out, errors = process.communicate(timeout=600)
    assert (process.returncode, "Stopped at" in out, "Traceback" in errors) == (130, True, False)


def test_a_sweep_ranks_settings_and_opens_again(tmp_path):
    cfg = small(2, env=CLOCK, eval_episodes=2)
    grid = {"env_params.pay": [1.0, 0.1], "env_params.length": [3, 5]}
    result = sweep(cfg, grid=grid, seeds=2, out=tmp_path, progress=False)
    assert_close(result.summary()["iqm"].to_numpy(), [3, 5, 0.3, 0.5])
    assert load_sweep(tmp_path).best.score.value == 5
    sweep(small(), env=functools.partial(Clock, pay=5.0), out=tmp_path / "own")
    with pytest.raises(ValueError, match=r"Clock's pay is 5\.0 there"):
        sweep(small(), env=functools.partial(Clock, pay=9.0), seeds=2, out=tmp_path / "own")
    ready = sweep(small(), env=vector(AutoresetMode.SAME_STEP), seeds=2, progress=False)
    assert list(ready.runs()["score"]) == [3, 3]


def test_a_recording_has_the_environments_own_frames_up_to_the_last(tmp_path):
    policy = quiet(small(env=CLOCK)).policy
    assert render(policy, tmp_path / "a.gif").length == 3
    with Image.open(tmp_path / "a.gif") as gif:
        shades = [gif.seek(i) or gif.convert("RGB").getpixel((9, 9))[0] for i in range(4)]
    assert shades == [0, 10, 20, 30]


def test_lunar_lander_trains_resumes_renders_and_exports(tmp_path):
    sizes = "--num-envs", 2, "--num-steps", 32, "--num-minibatches", 2, "--total-timesteps", 128
    cli("train", "gymnasium/LunarLander-v3", *sizes, "--out", tmp_path)
    assert "start anew" in cli("resume", tmp_path, "--total-timesteps", 256).stdout
    assert "over 2 episodes" in cli("eval", tmp_path, "--episodes", 2).stdout
    cli("render", tmp_path, "--max-steps", 3)
    assert Image.open(tmp_path / "episode.gif").size[0] == 600
    cli("export", tmp_path, "--out", tmp_path / "policy.onnx")
    obs = np.random.default_rng(0).normal(size=(9, 8)).astype(np.float32)
    found = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})[0]
    assert_same(found, jax.vmap(load_policy(tmp_path).act)(obs)[0])


def test_atari_frames_stay_bytes_and_meet_the_large_convolutions(tmp_path):
    own = {"max_num_frames_per_episode": 120}
    cfg = small(num_envs=2, num_steps=48, torso="cnn", share_torso=True, update_epochs=1)
    _, by_name = collected(cfg.replace(env_params=own), "gymnasium/ALE/Pong-v5")
    ready = gymnasium.make_vec("ALE/Pong-v5", 2, **own)
    policy, rollout = collected(cfg, ready)
    assert (rollout.obs.dtype, rollout.obs.shape[2:]) == (np.uint8, (4, 84, 84))
    assert policy.params["actor"]["torso"]["Conv_0"]["kernel"].shape == (8, 8, 4, 32)
    # The one resets in the same step, and the other would in the next.
    assert rollout.truncated.any()
    assert_same((rollout.truncated, rollout.next_obs), (by_name.truncated, by_name.next_obs))
    out = quiet(cfg.replace(num_steps=4, total_timesteps=8, env="gymnasium/ALE/Pong-v5"))
    assert render(out.policy, max_steps=2).length == 2
    session = onnxruntime.InferenceSession(export(out.policy, tmp_path / "pong.onnx"))
    found = session.run(None, {"obs": np.asarray(rollout.obs[9], np.float32)})[0]
    assert_same(found, jax.vmap(out.policy.act)(rollout.obs[9])[0])


def test_a_folder_never_decides_what_is_imported_or_read(tmp_path):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    (tmp_path / "bad.yaml").write_text("env: gymnasium/trap:CartPole-v1")
    assert "never enough" in cli("train", "bad.yaml", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "sprung").exists()

    sizes = "--num-envs", 2, "--num-steps", 8, "--total-timesteps", 16
    typed, out = "gymnasium/tests.simulators:ToyClock-v0", tmp_path / "run"
    cli("train", typed, *sizes, "--env-params", f"diary={tmp_path}", "--out", out)
    assert "give it again" in cli("resume", out, status=2).stderr
    for command in ("resume", "eval"):
        assert "--trust" in cli(command, out, "--env", typed, status=2).stderr
    assert "Mean return 3 " in cli("eval", out, "--env", typed, "--trust").stdout

    failed = cli("train", "tests.simulators:falls_off", "--out", tmp_path / "fell", status=1)
    assert "gripper" in failed.stderr


@pytest.mark.parametrize("build", [make_train, make_learner, make_pbt])
def test_what_must_compile_refuses_and_points_to_run(build):
    more = {"search": {"lr": (0.1, 1)}} if build is make_pbt else {}
    for env in (CLOCK, Clock, vector(AutoresetMode.SAME_STEP)):
        with pytest.raises(ValueError, match="`run`"):
            build(small(), env=env, **more)


class Wordy(Clock):
    observation_space = gymnasium.spaces.Text(5)


@pytest.mark.parametrize(
    ("settings", "parts", "message"),
    [
        ({"env": "gymnasium/CartPol-v1"}, {}, "Did you mean 'CartPole-v1'"),
        ({"env": CLOCK, "env_params": {"pey": 2}}, {}, "unexpected keyword argument 'pey'"),
        ({}, {"env": Wordy}, "needs a Box, a Discrete"),
        ({"env": CLOCK}, {"randomize": lambda key: {}}, "randomize cannot"),
        ({"env": "CartPole-v1", "vectorization_mode": "async"}, {}, "this is in JAX"),
        ({}, {"env": lambda: 3}, "gymnasium.Env or a ParallelEnv, not int"),
        ({}, {"env": Clock()}, "a function that makes one"),
        ({"num_envs": 8}, {"env": "ready"}, "the vector environment's 4"),
        ({"eval_every": 1}, {"env": "ready"}, "simulators of its own"),
        ({"action_repeat": 2}, {"env": "ready"}, "action_repeat cannot reach"),
        ({}, {"env": "ready", "seeds": 2}, "one seed at a time"),
    ],
)
def test_a_mistake_is_named(settings, parts, message):
    if parts.get("env") == "ready":
        parts = parts | {"env": vector(AutoresetMode.SAME_STEP)}
    with pytest.raises(ValueError, match=message):
        quiet(small(**settings), **parts)


@pytest.mark.parametrize(
    ("module", "env", "extra"),
    [("Box2D", "LunarLander-v3", "box2d"), ("ale_py", "ALE/Pong-v5", "atari")],
)
def test_a_missing_extra_is_named_with_its_command(module, env, extra, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf'pip install "\.\[{extra}\]"'):
        quiet(Config(env=f"gymnasium/{env}"))
