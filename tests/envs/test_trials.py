"""`Trials` and `LastAction`, in JAX and on the host."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.spaces import Box, Dict, Discrete

from purejaxppo import TimeStep, evaluate, make_learner
from purejaxppo.envs.host.kinds import kind_of
from purejaxppo.wrappers import LastAction, Trials
from tests.helpers import KEY, assert_close, assert_same, collected, small


@struct.dataclass
class Counts:
    """It shows its reset's draw and its clock, and pays the clock. Choice 6 ends an episode."""

    max_episode_steps: int = 3
    action_space = Discrete(2, start=5)

    def reset(self, key):
        return (state := jnp.array([jax.random.uniform(key), 0])), TimeStep(state)

    def step(self, key, state, action):
        state = state.at[1].add(1)
        return state, TimeStep(state, reward=state[1], terminated=action == 6, ending=1)


class CountsOnHost(gymnasium.Env):
    observation_space, action_space = Box(0, 9, (2,)), Counts.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([self.np_random.uniform(), 0])
        return self.state.copy(), {}

    def step(self, action):
        self.state[1] += 1
        return self.state.copy(), self.state[1], action == 6, False, {}


ACTIONS = [5, 5, 5, 6, 5, 5, 5]
# The clock, the last action, the last reward and the flag, after each of those.
SHOWN = [[1, 1, 0, 1, 0], [2, 1, 0, 2, 0], [0, 1, 0, 3, 1], [0, 0, 1, 1, 1]]
SHOWN += [[1, 1, 0, 1, 0], [2, 1, 0, 2, 0], [3, 1, 0, 3, 0]]
WRAPPERS = [{"Trials": {"episodes": 3}}, {"LastAction": {"reward": True}}]


def played(env, actions):
    state, first = env.reset(KEY)
    steps = [first]
    for action in actions:
        state, now = env.step(KEY, state, action)
        steps.append(now)
    return steps


def in_jax():
    first, *steps = played(LastAction(Trials(Counts(), episodes=3)), jnp.array(ACTIONS))
    assert not any(x.ending for x in steps[2:4])
    return first.obs, [(x.obs, x.reward, x.terminated, x.truncated, x.info) for x in steps]


def on_host():
    with kind_of(CountsOnHost)(CountsOnHost, {}, WRAPPERS, 3).opened(1) as envs:
        env = envs.envs[0]
        assert env.facts["limit"] == 9
        first, steps = env.reset(seed=0)[0], [env.step(action) for action in ACTIONS]
        assert env.reset()[0][0] != first[0]
    return first, steps


@pytest.mark.parametrize("play", [in_jax, on_host])
def test_a_trial_repeats_its_level_and_each_episode_has_its_own_limit(play):
    first, steps = play()
    obs, rewards, terminated, truncated, infos = zip(*steps, strict=True)
    assert_same(first[1:], np.zeros(5))
    assert_same(np.array(obs), [[first[0], *row] for row in SHOWN])
    assert_same(
        np.array([rewards, terminated, truncated]), [[1, 2, 3, 1, 1, 2, 3], [0] * 7, [0] * 6 + [1]]
    )
    sums = {name: sum(float(x[name]) for x in infos) for name in infos[0]}
    assert sums == {"first_return": 6, "last_return": 6, "episode_ended": 3}


@pytest.mark.parametrize(
    ("env", "how"),
    [
        ("Pendulum-v1", {"env_params": {"max_steps_in_episode": 2}}),
        ("Pendulum-v1", {"max_episode_steps": 2}),
    ],
)
def test_the_trainer_leaves_each_episode_of_a_suite_its_limit(env, how):
    learner, _, rollout = collected(small(env=env, wrappers=WRAPPERS, rnn="gru", **how))
    assert learner.task.limit({}) == 6
    assert_same(rollout.start[:, 0], [1, 0, 0, 0, 0, 0, 1, 0])
    assert_same(rollout.truncated[:, 0], np.arange(8) == 5)
    assert_same(rollout.obs[:, 0, -1], [0, 0, 1, 0, 1, 0, 0, 0])
    assert_same(rollout.obs[2, :, :3], rollout.obs[0, :, :3])
    assert not np.allclose(rollout.obs[6, :, :3], rollout.obs[0, :, :3])
    assert_close(rollout.report.episode_return_sum, rollout.reward[:6].sum())


def test_a_traced_limit_and_the_configs_reach_the_episodes_of_ones_own_environment():
    @struct.dataclass
    class Endless(Counts):
        action_space = Discrete(2)

    class Unlimited:
        action_space, reset, step = Discrete(2), Counts.reset, Counts.step

    for env, cfg, how in [
        (Endless(), small(wrappers=WRAPPERS), lambda x: {"env_params": {"max_episode_steps": x}}),
        (Unlimited(), small(wrappers=WRAPPERS, max_episode_steps=4), lambda x: {}),
    ]:
        learner = make_learner(cfg, env=env)

        def scored(limit, env=env, learner=learner, how=how):
            policy = learner.policy(learner.init(KEY))
            return evaluate(policy, env, KEY, num_episodes=1, **how(limit))

        result = jax.jit(scored)(4)
        assert (result.lengths, result.returns, result.cut) == (12, 30, False)


def test_other_observations_become_dicts_and_mixed_actions_one_vector():
    class Mixed:
        observation_space = Discrete(3)
        action_space = Dict(gear=Discrete(2), pedal=Box(-5, 5, (2,)))

        def reset(self, key):
            return (), TimeStep(2)

        def step(self, key, state, action):
            return (), TimeStep(1, reward=7.0)

    env = LastAction(Mixed(), reward=False)
    obs = played(env, [{"gear": 1, "pedal": np.array([3.0, -4.0])}])[1].obs
    assert_same(obs, {"obs": 1, "last": np.array([3, -4, 0, 1, 0])})
    assert [x.categories for x in make_learner(small(), env=env).model.view.fields] == [0, 3]
    with pytest.raises(ValueError, match="needs the key 'last'"):
        make_learner(small(), env=LastAction(env))


def test_each_agent_and_each_player_sees_its_own():
    class Team:
        action_space, num_agents = Discrete(2), 2

        def reset(self, key):
            return (), TimeStep(jnp.zeros((2, 1)))

        def step(self, key, state, action):
            return (), TimeStep(jnp.zeros((2, 1)), reward=jnp.array([3.0, 4.0]))

    class Turns:
        action_space, num_players = Discrete(2), 2

        def reset(self, key):
            return 0, TimeStep(jnp.zeros(1), player=0)

        def step(self, key, time, action):
            reward = 10.0**time * jnp.array([1, -1])
            return time + 1, TimeStep(jnp.zeros(1), reward=reward, player=(time + 1) % 2)

    obs = played(LastAction(Team()), [jnp.array([1, 0])])[1].obs
    assert_same(obs, [[0, 0, 1, 3, 0], [0, 1, 0, 4, 0]])
    seen = [now.obs[1:] for now in played(LastAction(Turns()), jnp.array([1, 0, 0]))]
    assert_same(np.array(seen), [[0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 11, 0], [1, 0, -110, 0]])
    for env in (Team(), Turns()):
        learner = make_learner(small(wrappers=WRAPPERS, max_episode_steps=3, rnn="gru"), env=env)
        jax.eval_shape(lambda learner=learner: learner.step(learner.init(KEY)))


def test_a_simulator_that_fails_at_an_inner_ending_still_counts():
    @struct.dataclass
    class Fails(Counts):
        def step(self, key, state, action):
            return state, TimeStep(state * jnp.nan, terminated=True)

    assert collected(small(wrappers=WRAPPERS), env=Fails())[2].report.env_errors == 32


def test_what_is_carried_over_lasts_through_a_trial_and_repeats_stop_at_each_episodes_end():
    @struct.dataclass
    class Rises(Counts):
        action_space = Discrete(2)

        def reset(self, key):
            return jnp.zeros(2), TimeStep(jnp.zeros(2))

        def step(self, key, state, action):
            return super().step(key, state, action)[0], TimeStep(
                state, reward=state[0], active=True
            )

        def carry_over(self, last, fresh):
            return fresh.at[0].set(last[0] + 1)

    cfg = small(num_steps=12, action_repeat=2, wrappers=["Trials", "LastAction"])
    rollout = collected(cfg, env=Rises())[2]
    assert_same(rollout.reward[:, 0], [0, 0, 0, 0, 2, 1, 2, 1, 4, 2, 4, 2])
    assert_same(rollout.obs[:, 0, -1], [0, 0, 1, 0] * 3)


def test_on_the_host_the_start_repeats_and_the_dice_do_not():
    class Dice(CountsOnHost):
        def step(self, action):
            return self.state, self.np_random.uniform(), True, False, {}

    with kind_of(Dice)(Dice, {}, WRAPPERS, None, 2).opened(1) as envs:
        first = envs.envs[0].reset(seed=0)[0]
        obs, rewards, terminated, *_ = zip(*(envs.envs[0].step(5) for _ in range(3)), strict=True)
    assert {x[0] for x in obs} == {first[0]}
    assert len(set(rewards)) == 3
    assert terminated == (False, False, True)


def test_trials_of_trials_are_refused():
    with pytest.raises(ValueError, match="raise its episodes"):
        Trials(LastAction(Trials(Counts())))
