"""EnvPool, by name and as a vector environment of the user's."""

import functools

import envpool
import jax
import numpy as np
import pytest

from purejaxppo import Config, evaluate, load_policy, render, resume, run
from purejaxppo.envs.host.simulators import RETURN, REWARD
from purejaxppo.envs.host.task import HostTask
from tests.helpers import KEY, assert_same, small

pytestmark = pytest.mark.slow
quiet = functools.partial(run, progress=False)
POLE = "envpool/CartPole-v1"


@pytest.mark.filterwarnings("error:EnvPool seeds")
def test_a_name_is_seeded_by_the_run_and_resumes_and_is_shown(tmp_path):
    cfg = small(2, env=POLE, num_steps=32, env_params={"max_episode_steps": 30})
    both = quiet(cfg, seeds=2, out=tmp_path).metrics.episode_return_sum
    assert_same(quiet(cfg, seed=1).metrics.episode_return_sum, both[1])
    assert (both[0] != both[1]).any()
    assert resume(tmp_path, total_timesteps=384, progress=False).updates == 3
    policy = load_policy(tmp_path)
    played = evaluate(policy, POLE, KEY, num_episodes=64)
    assert_same(played.returns, played.lengths)
    assert played.lengths.min() < played.lengths.max() == 30
    alone = evaluate(policy, POLE, jax.random.key(0), num_episodes=1)
    assert render(policy).episode_return == alone.returns[0]


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("envpool/Pong-v9", {}, "Pong-v5"),
        (POLE, {"env_params": {"seed": 1}}, "environment parameter 'seed'"),
        (POLE, {"wrappers": "History"}, "wrappers cannot reach"),
        ("envpool/TicTacToe-v1", {}, "several players"),
    ],
)
def test_what_a_pool_cannot_do_is_refused(name, settings, cause):
    with pytest.raises(ValueError, match=cause):
        quiet(small(env=name, **settings))


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.filterwarnings("ignore:EnvPool seeds")
def test_its_atari_gives_whole_games_true_scores(by_name):
    options, steps = {"episodic_life": True, "reward_clip": True}, []
    if by_name:
        task = HostTask("envpool/SpaceInvaders-v5", options)
    else:
        task = HostTask(envpool.make_gymnasium("SpaceInvaders-v5", **options), {})
    with task.opened(1, {}) as simulators:
        simulators.reset(0)
        while not (steps and steps[-1].finished[0]):
            steps.append(simulators.step(np.array([1 + len(steps) // 50 % 5])))
    assert task.limit({}) == 27_000
    assert sum(x.terminated[0] and not x.idle[0] for x in steps) == 3
    assert steps[-1].totals[0, RETURN] >= 5 * steps[-1].totals[0, REWARD] > 0


@pytest.mark.long
@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore:EnvPool seeds")
def test_it_learns():
    env = envpool.make_gymnasium("CartPole-v1", num_envs=16)
    out = quiet(Config(total_timesteps=100_000), env=env)
    assert evaluate(out.policy, env, KEY, num_episodes=32).returns.mean() > 400
    assert not out.metrics.info
