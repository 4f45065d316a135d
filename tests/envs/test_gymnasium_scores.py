"""A return is a whole game's true score, whatever scales the rewards or cuts the episodes."""

import contextlib
import functools

import gymnasium
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from purejaxppo import evaluate, run
from purejaxppo.envs.host.simulators import RETURN, REWARD
from purejaxppo.envs.host.task import HostTask
from tests.commands import scalars
from tests.envs.test_gymnasium import collected
from tests.helpers import KEY, assert_same, small
from tests.simulators import Clock, Lives, as_in_cleanrl

pytestmark = pytest.mark.slow
quiet = functools.partial(run, progress=False)
INVADERS = "ALE/SpaceInvaders-v5"


def vector(make, mode=AutoresetMode.NEXT_STEP):
    return SyncVectorEnv([make] * 4, autoreset_mode=mode)


def bare():
    return Clock(pay=50.0)


SCALED = {
    "a recorder under it": lambda: as_in_cleanrl,
    "no recorder": lambda: lambda: wrappers.NormalizeReward(bare()),
    "a recorder above it": lambda: (
        lambda: wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(bare()))
    ),
    **{f"ready, {x.name}": functools.partial(vector, as_in_cleanrl, x) for x in AutoresetMode},
    "ready, in processes": lambda: AsyncVectorEnv([as_in_cleanrl] * 4, context="spawn"),
    "the vector's wrapper": lambda: wrappers.vector.NormalizeReward(vector(bare)),
    "the vector's wrapper, in the same step": lambda: wrappers.vector.NormalizeReward(
        vector(bare, AutoresetMode.SAME_STEP)
    ),
    "the vector's wrappers": lambda: wrappers.vector.NormalizeReward(
        wrappers.vector.RecordEpisodeStatistics(vector(bare))
    ),
}


@pytest.mark.parametrize("make", SCALED.values(), ids=SCALED)
def test_training_takes_scaled_rewards_and_reports_true_returns(make):
    with contextlib.ExitStack() as stack:
        if hasattr(env := make(), "close"):
            stack.callback(env.close)
        policy, rollout = collected(small(), env)
        assert (rollout.reward != 50).all()
        assert rollout.report.episode_return_sum == 150 * rollout.report.episode_count > 0
        assert set(rollout.info) == {"cost", "success"}
        assert_same(evaluate(policy, env, KEY, num_episodes=5).returns, 150)


def test_the_true_return_is_logged_also_where_our_own_limit_ends_the_episode(tmp_path):
    out = quiet(small(max_episode_steps=2), env=as_in_cleanrl, out=tmp_path)
    assert scalars(tmp_path, "charts/episodic_return") == [(32, 100)]
    assert_same(evaluate(out.policy, as_in_cleanrl, KEY, num_episodes=1, max_steps=1).returns, 50)


@pytest.mark.parametrize("is_ready", [False, True])
def test_a_wrapper_that_ends_episodes_at_each_life_does_not_cut_the_score(is_ready):
    env = vector(Lives) if is_ready else Lives
    policy, rollout = collected(small(num_steps=12), env)
    assert_same(rollout.terminated[:, 0], [False, True] * 6)
    assert (rollout.report.episode_count, rollout.report.episode_return_sum) == (8, 8 * 300)
    assert rollout.report.terminated_sum == 8  # games, and not lives
    result = evaluate(policy, env, KEY, num_episodes=9)
    assert_same((result.returns, result.lengths), (300, 6))


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda: wrappers.NormalizeObservation(Clock()),
        lambda: vector(lambda: wrappers.NormalizeObservation(Clock())),
        lambda: wrappers.vector.NormalizeObservation(vector(Clock)),
    ],
)
def test_statistics_that_a_policy_would_lose_are_refused(make):
    with pytest.raises(ValueError, match=r"NormalizeObservation .* normalize_obs"):
        quiet(small(), env=make())


class Stops(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, _, truncated, info = self.env.step(action)
        return obs, reward, obs[0] == 2, truncated, info


def test_a_wrapper_that_really_ends_the_game_ends_its_score():
    def env():
        return Stops(as_in_cleanrl())

    policy, rollout = collected(small(), env)
    assert (rollout.report.episode_count, rollout.report.episode_return_sum) == (16, 1600)
    assert_same(evaluate(policy, env, KEY, num_episodes=9).returns, 100)


def test_scaled_rewards_that_no_recorder_can_see_through_are_refused():
    makers = [lambda: wrappers.NormalizeReward(Clock())]
    with (
        contextlib.closing(AsyncVectorEnv(makers, context="spawn")) as env,
        pytest.raises(ValueError, match="Put RecordEpisodeStatistics under it"),
    ):
        quiet(small(num_envs=1), env=env)


def first_game(env, **env_params):
    """Its steps under fixed actions, and whether each began an episode."""
    task = HostTask(env, env_params, (), None, 1)
    actions, steps, starts = np.random.default_rng(0).integers(0, 6, (9999, 1)), [], []
    with task.opened(1, {}) as simulators:
        simulators.reset(0)
        while not (steps and steps[-1].finished[0]):
            starts.append(simulators.before.start[0])
            steps.append(simulators.step(actions[len(steps)]))
    assert task.info_names == []  # ALE's own bookkeeping is no metric
    return steps, starts


@pytest.fixture(scope="module")
def whole_game():
    return first_game(f"gymnasium/{INVADERS}")[0]


def built(**options):
    return AtariVectorEnv("space_invaders", 1, repeat_action_probability=0.25, **options)


CUTS = {"reward_clipping": False, "life_loss_info": True}
GAMES = {
    "by name": lambda: (f"gymnasium/{INVADERS}", {"reward_clipping": True, "episodic_life": True}),
    "ready": lambda: (gymnasium.make_vec(INVADERS, 1, life_loss_info=True), {}),
    "ready and episodic": lambda: (gymnasium.make_vec(INVADERS, 1, episodic_life=True), {}),
    "by its class": lambda: (built(**CUTS), {}),
    "in the same step": lambda: (built(**CUTS, autoreset_mode="SameStep"), {}),
    "recorded": lambda: (wrappers.vector.RecordEpisodeStatistics(built(**CUTS)), {}),
    "wrapped": lambda: (VectorWrapper(built(**CUTS)), {}),
}


@pytest.mark.parametrize("name", GAMES)
def test_atari_plays_every_life_and_gives_the_games_score(name, whole_game):
    env, options = GAMES[name]()
    steps, starts = first_game(env, **options)
    assert len(steps) == len(whole_game)
    assert steps[-1].totals[0, RETURN] == whole_game[-1].totals[0, RETURN] > 30
    assert sum(x.terminated[0] for x in steps) == sum(starts) == 3
    assert (max(x.numbers[0, REWARD] for x in steps) == 1) == name.startswith(("by name", "ready"))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_an_atari_that_can_only_play_the_first_life_is_refused(mode):
    with pytest.raises(ValueError, match="life_loss_info=True instead"):
        first_game(built(episodic_life=True, autoreset_mode=mode))


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: f"gymnasium/{INVADERS}", 27_000),
        (lambda: gymnasium.make_vec(INVADERS, 1, frameskip=2), 54_000),
        (lambda: lambda: gymnasium.make(INVADERS), 27_000),
        (lambda: gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=12_345), 12_345),
    ],
)
def test_an_environments_own_limit_is_known(make, limit):
    assert HostTask(make(), {}, (), None, 1).limit({}) == limit


def test_evaluation_goes_on_to_a_vector_environments_own_limit():
    policy = collected(small(), Clock)[0]
    env = SyncVectorEnv([lambda: wrappers.TimeLimit(Clock(length=0), 10_003)])
    result = evaluate(policy, env, KEY, num_episodes=1)
    assert (result.lengths[0], result.cut[0]) == (10_003, False)
