"""PettingZoo's parallel environments: its own, and one whose every number is known."""

import functools
import json

import jax
import numpy as np
import onnxruntime
import pettingzoo
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from mpe2 import simple_speaker_listener_v4, simple_spread_v4

from purejaxppo import evaluate, export, load_policy, make_learner, render, resume, run, sweep
from purejaxppo.envs.host.simulators import INFO, LABEL
from purejaxppo.envs.host.task import HostTask
from purejaxppo.train.build import any_learner
from tests.commands import cli
from tests.helpers import KEY, assert_close, assert_same, probe, small
from tests.on_host import collected

pytestmark = pytest.mark.slow

quiet = functools.partial(run, progress=False)
SPREAD = "pettingzoo/mpe/simple_spread-v4"


class Leavers(pettingzoo.ParallelEnv):
    """One agent dies at step 1, one is cut at 2, and of the last two at 4 one dies and one is cut.

    Each sees the time and is paid its own number. The action that equals the time is illegal.
    """

    metadata, possible_agents = {}, ["a", "b", "c", "d"]

    def observation_space(self, agent):
        return Dict({"observation": Box(0, 9, (1,)), "action_mask": MultiBinary(5)})

    def action_space(self, agent):
        return Discrete(5)

    def seen(self):
        one = {"observation": np.float32([self.time]), "action_mask": np.arange(5) != self.time}
        return dict.fromkeys(self.agents, one)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.seen(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert self.time not in actions.values()
        self.time += 1
        obs, rewards = self.seen(), {x: self.possible_agents.index(x) for x in self.agents}
        died = {x: (x, self.time) in [("a", 1), ("c", 4)] for x in self.agents}
        cut = {x: (x, self.time) in [("b", 2), ("d", 4)] for x in self.agents}
        self.agents = [x for x in self.agents if not (died[x] or cut[x])]
        return obs, rewards, died, cut, {x: {"paid": rewards[x]} for x in obs}


class Duel(pettingzoo.ParallelEnv):
    """Each of two names a number, and the higher wins."""

    metadata, possible_agents = {}, [0, 1]

    def observation_space(self, agent):
        return Discrete(2)

    def action_space(self, agent):
        return Discrete(3)

    def state(self):
        return np.float32([7, 8, 9])

    def reset(self, seed=None, options=None):
        self.agents = [0, 1]
        return {0: 0, 1: 1}, {}

    def step(self, actions):
        self.agents, lead = [], np.sign(actions[0] - actions[1])
        return {0: 0, 1: 1}, {0: lead, 1: -lead}, {0: True, 1: True}, {0: False, 1: False}, {}


@pytest.mark.parametrize("wrappers", [(), {"History": {"length": 2}}])
def test_an_agent_that_leaves_ends_its_own_sequence_and_is_valued_by_how_it_left(wrappers):
    policy, rollout = collected(small(num_envs=2, wrappers=wrappers), Leavers)
    first = jax.tree.map(lambda x: np.asarray(x)[4:, 4:], rollout.replace(carry=None, report=None))
    present = np.arange(4)[:, None] < [1, 2, 4, 4]
    assert_same((first.valid, first.active), (present, present))
    assert_same(first.reward, present * np.arange(4))
    assert_same(np.argwhere(first.terminated & present), [[0, 0], [3, 2]])
    assert_same(np.argwhere(first.truncated & present), [[1, 1], [3, 3]])
    assert_same(first.obs["obs"][:, 3].reshape(4, -1)[:, -1], np.arange(4))
    assert_same(first.action_mask[:, 3], np.arange(5) != np.arange(4)[:, None])
    for time, agent in [(1, 1), (3, 3)]:
        last = {name: x[time, agent] for name, x in first.next_obs.items()}
        assert last["obs"].ravel()[-1] == time + 1
        assert_close(first.next_value[time, agent], policy.value(last)[0])
    assert first.next_value[0, 0] == first.next_value[3, 2] == 0
    report = rollout.report
    assert (report.episode_count, report.episode_return_sum) == (4, 4 * (2 + 8 + 12) / 4)
    assert report.episode_info_sum["paid"] == 4 * (1.5 + 2 + 2.5 + 2.5)
    assert_same(evaluate(policy, Leavers, KEY, num_episodes=3).agent_returns, [[0, 2, 8, 12]] * 3)


def test_only_the_critic_sees_the_state_and_a_pool_and_matches_work_on_the_host(tmp_path):
    cfg = probe(6, num_envs=8, num_steps=8, opponent_pool=2, rnn="gru", rnn_size=4, eval_every=3)
    cfg = cfg.replace(eval_episodes=4, lr=0.03)
    policy, rollout = collected(cfg, Duel)
    assert policy.model.actor_view.names == ("agent", "obs")
    assert_same(rollout.obs["world_state"][0, 0], [7, 8, 9])
    assert_same(rollout.valid.all(0), [1, 0, 0, 1] * 2 + [1] * 8)
    found = sweep(cfg, env=Duel, grid={"lr": [0.0, 0.03]}, seeds=1, progress=False)
    assert found.summary().iqm[1] > 0.3 > -0.3 > found.summary().iqm[0]
    quiet(cfg, env=Duel, out=tmp_path)
    won = evaluate(load_policy(tmp_path, best=True), Duel, KEY, opponent="random").returns
    assert won.mean() > 0.4


class Lingering(pettingzoo.ParallelEnv):
    """All three die at step 2, but are listed for `late` steps more. Action 0 pays 1."""

    metadata, possible_agents, privileged_obs = {}, ["a", "b", "c"], "secret"

    def __init__(self, late=0):
        self.late = late

    def observation_space(self, agent):
        return Dict({"own": Discrete(2), "secret": Box(0, 99, (2, 2))})

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.state = list(self.possible_agents), np.zeros(1)
        return dict.fromkeys(self.agents, {"own": 1, "secret": np.full((2, 2), 77)}), {}  # noqa: RUF024

    def step(self, actions):
        self.state += 1
        self.agents = self.agents if self.state < 2 + self.late else []
        infos = {"a": {"ending": 1, "aim": 4}, "b": {"ending": 3, "aim": None}, "won": 1}
        rewards = {x: 1 - action for x, action in actions.items()}
        return {}, rewards, dict.fromkeys(actions, self.state[0] == 2), {}, infos


@pytest.mark.parametrize("late", [0, 1, 99])
def test_an_environment_as_people_write_it_gives_the_same_steps(late):
    task = HostTask(Lingering, {"late": late})
    assert (set(task.obs_spec), task.privileged) == (
        {"own", "secret", "agent", "world_state"},
        ("secret", "world_state"),
    )
    with task.opened(1, {}) as simulators:
        simulators.reset(0)
        first, last = (simulators.step(tuple(np.zeros((3, 1)))) for _ in range(2))
    assert [first.finished, last.terminated, last.truncated] == [False, True, False]
    assert_same(
        (last.obs["own"][0], last.obs["world_state"].shape), (np.array([[0, 1]] * 3), (1, 3, 18))
    )
    assert last.numbers[0, LABEL] == 3
    found = dict(zip(task.info_names, last.numbers[0, INFO:], strict=True))
    assert (found["aim"], found["won"]) == (4, 1)


def test_a_policy_takes_each_seat_in_turn_however_many_simulators_play():
    learner = any_learner(small(), env=Lingering)
    policy = jax.jit(lambda key: learner.policy(learner.init(key)))(KEY)
    policy.params["actor"]["head"]["bias"] = np.float32([99, 0])
    played = evaluate(policy, Lingering, KEY, num_episodes=26, opponent="random")
    assert_same(played.returns, 2)
    assert played.agent_returns.mean() < 1.7


def test_a_name_has_its_arguments_defaults_and_a_limit_that_can_be_raised():
    task = HostTask(SPREAD, {}, max_episode_steps=27)
    assert (task.params["local_ratio"], task.limit({})) == (0.5, 27)
    with task.opened(1, {}) as simulators:
        simulators.reset(0)
        ends = [simulators.step(tuple(np.zeros((3, 1)))).truncated[0] for _ in range(27)]
    assert ends == [False] * 26 + [True]


@pytest.mark.parametrize("continuous", [False, True])
def test_unlike_agents_see_and_do_what_pettingzoo_says(continuous):
    make = functools.partial(simple_speaker_listener_v4.parallel_env, continuous_actions=continuous)
    theirs, task = make(), HostTask(make, {})
    ours = np.full((2, 5), 0.7, np.float32) if continuous else np.array([2, 4])
    with task.opened(1, {}) as simulators:
        simulators.reset(3)
        mask = simulators.before.mask
        step = simulators.step(tuple(ours[:, None]))
    theirs.reset(seed=3)
    actions = [ours[0, :3], ours[1]] if continuous else ours
    obs, rewards, *_ = theirs.step(dict(zip(theirs.agents, actions, strict=True)))
    assert_same(step.obs["obs"][0], [np.pad(x, (0, 11 - len(x))) for x in obs.values()])
    assert_same(step.obs["world_state"][0, 1], theirs.state())
    assert_close(step.totals[0, -2:], list(rewards.values()))
    assert mask is None if continuous else mask.tolist() == [[1, 1, 1, 0, 0, 1, 1, 1, 1, 1]]
    assert task.limit({}) == 25


def test_simple_spread_trains_resumes_and_is_scored_shown_and_exported(tmp_path):
    flags = "--num-envs", 4, "--total-timesteps", 100, "--eval-episodes", 2, "--out", tmp_path
    cli("train", SPREAD, *flags)
    out = resume(tmp_path, total_timesteps=200, progress=False)
    assert (out.config.gamma, out.updates, out.metrics.episode_length) == (0.9, 2, 25)
    policy = load_policy(tmp_path)
    shown = render(policy, tmp_path / "a.png", max_steps=25)
    played = evaluate(policy, SPREAD, jax.random.key(0), num_episodes=1)
    assert shown.episode_return == pytest.approx(played.returns[0])

    session = onnxruntime.InferenceSession(export(policy, tmp_path / "a.onnx"))
    obs = simple_spread_v4.parallel_env().reset(seed=0)[0]
    seen = {"obs": np.stack(list(obs.values())), "agent": np.eye(3, dtype=np.float32)}
    inputs = {x.name: seen[x.name.removeprefix("obs_")] for x in session.get_inputs()}
    assert_same(session.run(None, inputs)[0], jax.vmap(policy.act)(seen)[0])


def test_the_command_line_takes_a_function_and_its_simulators_may_be_processes(tmp_path):
    env = "mpe2.simple_spread_v4:parallel_env"
    sizes = "--num-envs", 2, "--num-steps", 4, "--total-timesteps", 8, "--hidden", 8
    how = "--vectorization-mode", "async", "--env-params", "N=2", "--max-episode-steps", 3
    cli("train", env, *sizes, *how, "--no-share-agents", "--out", tmp_path)
    found = json.loads(
        cli("eval", tmp_path, "--env", env, "--env-params", "N=2", "--episodes", 2, "--json").stdout
    )
    assert len(found["agent_returns"]) == 2


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (simple_spread_v4.env, "give its parallel_env"),
        (Duel(), "a function that makes one"),
        (lambda one=Duel(): one, "same environment twice"),  # noqa: B008
        ("pettingzoo/mpe/simple_spread_v4", "simple_spread-v4"),
    ],
)
def test_what_cannot_be_played_is_refused(env, cause):
    with pytest.raises(ValueError, match=cause):
        quiet(small(), env=env)
    with pytest.raises(ValueError, match=r"cannot be compiled"):
        make_learner(small(), env=env)
