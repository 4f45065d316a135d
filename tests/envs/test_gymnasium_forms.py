"""Spaces, masks, options and `info` in the forms that Gymnasium's users write them."""

import contextlib
import functools

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from purejaxppo import (
    Config,
    SimulatorError,
    evaluate,
    export,
    free_memory,
    load_config,
    load_policy,
    resume,
    run,
    table,
)
from purejaxppo.envs.host.kinds import ready
from purejaxppo.envs.host.masks import flat_mask
from purejaxppo.extensions import Lagrangian
from purejaxppo.train.build import any_learner
from tests import commands
from tests.envs.test_gymnasium import collected, diaries
from tests.helpers import KEY, assert_same, probe, small
from tests.simulators import Clock, Picky, Strict

pytestmark = pytest.mark.slow
quiet = functools.partial(run, progress=False)


class Shows(gymnasium.Env):
    """It shows samples of one space, takes actions of another, and pays `reward(obs, action)`."""

    def __init__(self, shown, taken=None, reward=lambda *_: 0.0, info=lambda steps: {}):
        self.observation_space, self.action_space = shown, taken or spaces.Discrete(2)
        self.reward, self.info, self.steps = reward, info, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.obs, self.reward(self.obs, action), True, False, self.info(self.steps)


NESTED = spaces.Dict(
    arm=spaces.Dict(joints=spaces.Box(0, 1, (2,)), grip=spaces.Tuple([spaces.Discrete(2)])),
    mission=spaces.Text(5),
)


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_nested_observations_train_without_their_text(mode, tmp_path):
    make = functools.partial(Shows, NESTED, reward=lambda obs, x: x == obs["arm"]["grip"][0])
    env = make if mode is None else SyncVectorEnv([make] * 16, autoreset_mode=mode)
    with pytest.raises(ValueError, match=r"'mission' is no array.*--actor-obs arm.grip.0 arm.joi"):
        quiet(probe(), env=env)
    policy = quiet(probe(8, actor_obs=["arm.grip.0", "arm.joints"]), env=env).policy
    assert evaluate(policy, env, KEY, num_episodes=32, deterministic=True).returns.mean() == 1
    assert policy.act({"arm": {"joints": [0, 0], "grip": (1,)}, "mission": "go"})[0] == 1
    session = onnxruntime.InferenceSession(export(policy, tmp_path / "policy.onnx"))
    assert [x.name for x in session.get_inputs()] == ["obs_arm.grip.0", "obs_arm.joints"]


def test_blackjack_learns_from_its_tuple():
    out = quiet(Config(env="gymnasium/Blackjack-v1", total_timesteps=20_000, eval_episodes=999))
    assert out.evaluation.returns.mean() > -0.2  # random play has -0.39
    assert [out.policy.act((own, 10, 0))[0] for own in (9, 20)] == [1, 0]


@pytest.mark.parametrize("taken", [spaces.MultiBinary(3), spaces.Box(-1, 1, (3,), np.int64)])
def test_arrays_of_whole_numbers_are_choices(taken):
    env = functools.partial(Shows, spaces.Discrete(2), taken, lambda _, x: x @ [1, -1, 1])
    low = 0 if isinstance(taken, spaces.MultiBinary) else -1
    assert_same(quiet(probe(8), env=env).policy.act(0)[0], [1, low, 1])


def test_actions_lie_inside_a_box_of_doubles():
    taken = spaces.Box(np.array([-0.1, 0.3]), np.array([0.1, 0.7]), dtype=np.float64)
    policy = quiet(small(init_std=99), env=lambda: Shows(spaces.Discrete(2), taken)).policy
    actions = jax.vmap(lambda key: policy.act(0, key=key)[0])(jax.random.split(KEY, 32))
    assert all(map(taken.contains, np.asarray(actions)))
    assert np.ptp(actions, axis=0) == pytest.approx([0.2, 0.4])


WAYS = {
    "a function": lambda make: make,
    "ready": lambda make: SyncVectorEnv([make] * 4),
    "in the same step": lambda make: VectorWrapper(
        SyncVectorEnv([make] * 4, autoreset_mode=AutoresetMode.SAME_STEP)
    ),
    "in processes": lambda make: AsyncVectorEnv([make] * 4, context="spawn"),
}


@contextlib.contextmanager
def given(way, make):
    env = WAYS[way](make)
    with contextlib.closing(env) if env is not make else contextlib.nullcontext():
        yield env


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("form", ["method", "attribute", "obs", "action_masks"])
def test_a_mask_is_obeyed_in_each_form(form, way):
    with given(way, functools.partial(Strict, form)) as env:
        policy, rollout = collected(small(num_steps=16), env)
        assert_same(rollout.log_prob, 0)
        assert policy.origin.masked
        assert evaluate(policy, env, KEY, num_episodes=9).returns.min() >= 1


def test_a_mask_survives_a_history_and_a_resume(tmp_path):
    env = functools.partial(Strict, "obs")
    quiet(small(wrappers="History"), env=env, out=tmp_path)
    resume(tmp_path, env=env, progress=False)
    with pytest.raises(ValueError, match="Pass action_mask="):
        (policy := load_policy(tmp_path)).act(policy.example_obs())


def test_gymnasiums_own_mask_of_a_multi_binary_gives_each_entrys_value():
    assert flat_mask(np.array([0, 1, 2]), spaces.MultiBinary(3)).tolist() == [1, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("way", WAYS)
def test_a_later_reset_gets_no_options(way):
    with given(way, Picky) as env:
        assert collected(small(), env)[1].report.episode_count == 8


def test_one_simulator_cannot_be_several_instances(tmp_path):
    only = Clock()
    for env in (lambda: only, SyncVectorEnv([lambda: only] * 4)):
        with pytest.raises(ValueError, match=r"one simulator"):
            quiet(small(), env=env, out=tmp_path / "run")
        assert not list(tmp_path.iterdir())
    assert quiet(small(num_envs=1), env=lambda: only).metrics.episode_return == 3


def test_a_simulator_of_ones_own_takes_only_the_steps_that_were_asked_for(tmp_path, capsys):
    def steps(folder):
        return sum(int(lines[-1].split()[-1]) for lines in diaries(folder))

    for name in ("run", "evaluate"):
        (tmp_path / name).mkdir()
    out = run(small(5, env_params={"diary": str(tmp_path / "run")}), env=Clock, out=tmp_path / "a")
    assert (out.evaluation, steps(tmp_path / "run")) == (None, 5 * 32)
    assert "Evaluation" not in capsys.readouterr().out
    assert table(tmp_path / "a").splitlines()[0].endswith("at 160 steps, in training |")

    own = {"diary": str(tmp_path / "evaluate"), "fragile": True, "length": 9}
    result = evaluate(out.policy, Clock, KEY, num_episodes=11, env_params=own, max_steps=3)
    assert steps(tmp_path / "evaluate") == result.lengths.sum()


def test_a_name_in_info_counts_from_whenever_it_first_comes(tmp_path):
    env = functools.partial(Shows, spaces.Discrete(2), info=lambda n: {"late": 2} if n > 12 else {})
    out = quiet(small(3), env=env, out=tmp_path, seeds=2)
    assert_same(out.metrics.episode_info["late"], [[0, 1, 2]] * 2)
    assert commands.table(tmp_path)["episode_info/late"].tolist()[2:] == [1, 1, 2, 2]


def test_a_name_that_is_needed_and_never_comes_is_refused(tmp_path):
    for cfg, parts in (
        (small(score="sucess"), {}),
        (small(), {"extensions": {"limit": Lagrangian(limit=1.0, cost="sucess")}}),
    ):
        with pytest.raises(ValueError, match="Did you mean 'success'"):
            quiet(cfg, env=Clock, out=tmp_path / "run", **parts)
        assert not list(tmp_path.iterdir())


def test_integers_in_info_stay_whole():
    info = {"seed": 1234567891, "key": 2**32 - 3, "half": 2**25 + 0.5}
    rollout = collected(small(), lambda: Shows(spaces.Discrete(2), info=lambda _: info))[1]
    assert [x[0, 0].item() for _, x in sorted(rollout.info.items())] == [
        2**25,
        2**32 - 3,
        1234567891,
    ]


def test_a_flag_in_quotes_is_a_flag(tmp_path):
    for text in ("'false'", "'no'"):
        (path := tmp_path / "lake.yaml").write_text(f"env_params: {{is_slippery: {text}}}")
        cfg = load_config(path, env="gymnasium/FrozenLake-v1")
        assert any_learner(cfg).task.source.env_params == {"is_slippery": False}
    with pytest.raises(ValueError, match="is_slippery='hardly' must be true or false"):
        any_learner(cfg.replace(env_params={"is_slippery": "hardly"}))


def test_too_many_simulators_are_refused_before_they_fill_the_memory(monkeypatch):
    monkeypatch.setattr(free_memory, "free_bytes", lambda: 2**30)
    made = []

    def heavy():
        made.append(env := Clock())
        env.ballast = np.ones(2**22)
        return env

    for env, count in (("gymnasium/CartPole-v1", 4_000_000), (heavy, 256)):
        with pytest.raises(ValueError, match=r"simulators need at least .* Lower num_envs"):
            quiet(small(num_envs=count, num_steps=1), env=env)
    assert len(made) < 10


def test_an_error_that_cannot_be_pickled_ends_the_run_after_saving(tmp_path):
    script = """
import gymnasium
from purejaxppo import Config, SimulatorError, run
from tests.simulators import Clock

class Jammed(Exception): pass

class Arm(Clock):
    def step(self, action):
        if self.steps == 20:
            raise Jammed("the elbow")
        return super().step(action)

cfg = Config(num_envs=2, num_steps=8, vectorization_mode="async")
try:
    run(cfg, env=Arm, out="run")
except SimulatorError as error:
    print(error)
"""
    done = commands.python(script, cwd=tmp_path)
    assert done.stdout.endswith("The simulator failed: Jammed: the elbow\n")
    assert commands.kept(tmp_path / "run") == [2]


def test_a_vector_environment_of_ones_own_does_not_hang_on_such_an_error(monkeypatch):
    class Jammed(Exception):
        pass

    class Arm(Clock):
        def step(self, action):
            raise Jammed

    monkeypatch.setattr(ready, "_SECONDS_FOR_AN_ERROR", 1)
    with pytest.raises(SimulatorError, match="cannot be pickled"):
        quiet(small(num_envs=1), env=AsyncVectorEnv([Arm], context="spawn"))
