"""Under default settings, ordinary tasks get the right number or a clear error."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.spaces import Box, Discrete

from purejaxppo import Config, TimeStep, evaluate, make_env, make_learner, make_train, run
from purejaxppo.extensions import Curriculum
from purejaxppo.trees import size_of
from purejaxppo.wrappers import History, Wrapper
from tests.helpers import KEY, assert_close, assert_same, collected, small, trained, value_of
from tests.toys import Bandit, Counter, Walk


@pytest.mark.parametrize("settings", [{}, {"reward_scale": 3.0, "normalize_value": True}])
def test_a_value_is_in_the_environments_units(settings):
    policy = trained(
        Config(total_timesteps=20_000, **settings), env=Bandit(lambda *_: 250.0)
    ).policy
    assert value_of(policy, 1) == pytest.approx(250, rel=0.02)


@struct.dataclass
class Lottery:
    prize: float = 1e8
    action_space = Discrete(2)

    def reset(self, key):
        return 0, TimeStep(jnp.ones(1))

    def step(self, key, state, action):
        reward = jnp.where(action, self.prize * (jax.random.uniform(key) < 0.05), 1.0)
        return 0, TimeStep(jnp.ones(1), reward=reward, terminated=True)


def test_a_huge_prize_is_learned_and_reported_whole():
    train, prizes = (
        make_train(Config(total_timesteps=40_000), env=Lottery()),
        jnp.array([1e8, 1e30]),
    )

    def outcome(prize):
        out = train(KEY, env_params={"prize": prize})
        played = evaluate(out.policy, Lottery(), KEY, num_episodes=999, env_params={"prize": prize})
        return out.metrics.env_errors.sum(), out.metrics.episode_return[-1], played.returns.mean()

    errors, *returns = jax.jit(jax.vmap(outcome))(prizes)
    assert_same(errors, 0)
    assert_close(np.array(returns) / prizes, 0.05, atol=0.015)


def test_weights_that_act_by_empty_statistics_act_the_same_after_training():
    learner = make_learner(cfg := Config(total_timesteps=4096, lr=0), env=Walk())
    fitted = jax.jit(lambda: learner.policy(learner.init(KEY)))()
    later = jax.jit(make_train(cfg, env=Walk()))(KEY, init_policy=fitted).policy
    assert_same(*(x.distribution(jnp.array([3.0, -2, 1]))[0].logits for x in (later, fitted)))


@pytest.mark.parametrize(
    ("name", "wanted"), [("pay", [0, 0.1, 0.2, 0.3]), ("length", [0, 0, 0, 0])]
)
def test_a_curriculum_rounds_by_the_parameters_type(name, wanted):
    rising = Curriculum(name, start=0, end=1, threshold=-1, episodes=1)
    learner = make_learner(small(), env=Counter(), extensions={"rising": rising})

    def step(state, _):
        return learner.step(state)[0], state.env_params[name]

    assert_close(jax.jit(lambda: jax.lax.scan(step, learner.init(KEY), length=4)[1])(), wanted)


def test_integers_in_info_stay_whole():
    info = {"seed": jnp.int32(1234567891), "key": jnp.uint32(2**32 - 3)}
    rollout = collected(small(), env=Bandit(lambda *_: 0.0, info=info))[2]
    assert {name: x[0, 0].item() for name, x in rollout.info.items()} == jax.tree.map(int, info)


class Endless(Counter):
    max_episode_steps = 3


class PaysAtTheLimit(Wrapper):
    def step(self, key, state, action):
        state, now = self.env.step(key, state, action)
        return state, now.replace(reward=now.truncated)


@pytest.mark.parametrize(
    ("env", "limit"), [(Endless(length=99), None), (Counter(length=99), 3), ("Pendulum-v1", 3)]
)
def test_every_limit_reaches_the_wrappers(env, limit):
    rollout = collected(small(max_episode_steps=limit), env=PaysAtTheLimit(History(env)))[2]
    assert_same(rollout.reward[:, 0], [0, 0, 1, 0, 0, 1, 0, 0])


class ShowsItsMask(Bandit):
    def reset(self, key):
        return 0, TimeStep({"action_mask": jnp.array([0, 1])})

    def step(self, key, state, action):
        return self.reset(key)


@pytest.mark.parametrize("wrappers", [(), "History"])
def test_a_mask_in_the_observation_is_obeyed(wrappers):
    learner, state, rollout = collected(small(wrappers=wrappers), env=ShowsItsMask(None))
    assert_same(rollout.action, 1)
    if not wrappers:
        assert learner.policy(state).act({"action_mask": [1, 0]}, key=KEY)[0] == 0


@struct.dataclass
class Looks(Counter):
    """It pays an entry of a large table."""

    table: Any = None

    def step(self, key, state, action):
        state, now = super().step(key, state, action)
        return state, now.replace(reward=self.table[state])


@struct.dataclass
class Adds:
    data: Any
    changes: bool = struct.field(pytree_node=False, default=False)

    def on_rollout(self, params, state, rollout):
        return state, rollout, {"first": self.data[rollout.action[0, 0], 0]}

    def on_update(self, state, metrics):
        return state, {"adds.data": self.data + 1} if self.changes else {}


def test_large_arrays_are_held_once_unless_someone_changes_them():
    data, env = np.ones((100_000, 4), np.float32), Looks(table=np.ones(100_000))
    train = make_train(small(2), env=env, extensions={"adds": Adds(data)})
    outs = jax.jit(jax.vmap(train))(jax.random.split(KEY, 2))
    assert size_of(outs) < data.nbytes / 20
    assert_same((outs.metrics.episode_return, outs.metrics.info["adds/first"]), (4, 1))

    out = jax.jit(train)(KEY, env_params={"table": 2 * env.table}, **{"adds.data": 3 * data})
    assert_same((out.metrics.episode_return, out.metrics.info["adds/first"]), (8, 3))
    changing = trained(small(2), env=env, extensions={"adds": Adds(data, changes=True)})
    assert_same(changing.metrics.info["adds/first"], [1, 2])


class Roots(Counter):
    def step(self, key, state, action):
        state, now = super().step(key, state, action)
        return state, now.replace(reward=math.sqrt(self.pay))


class Insists(Counter):
    def reset(self, key):
        if not isinstance(self.pay, float):
            raise ValueError("pay is in pounds")
        return super().reset(key)


def test_why_a_parameter_cannot_be_traced_is_shown_and_never_guessed():
    with pytest.raises(ValueError, match=r"'pay' is needed as a plain.*ConcretizationTypeError"):
        make_train(small(), env=Roots())(KEY, env_params={"pay": 2.0})
    with pytest.raises(ValueError, match=r"With pay as a JAX array.*pay is in pounds.*pytree_node"):
        make_train(small(), env=Insists())


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("ALE/Pong-v5", "Did you mean 'gymnasium/ALE/Pong-v5'"),
        ("LunarLander-v3", "Did you mean 'gymnasium/LunarLander-v3'"),
        ("runs/gird", "Did you mean the folder runs/grid"),
        (Counter(), "takes a name, not a Counter"),
    ],
)
def test_what_is_no_environments_name_gets_a_hint(name, hint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "grid").mkdir(parents=True)
    with pytest.raises(ValueError, match=hint):
        make_env(name)


def test_a_huge_window_is_named_where_memory_is_short():
    cfg = Config(rnn="transformer", attention_window=65536, num_envs=2**14, total_timesteps=2**21)
    with pytest.raises(ValueError, match="Lower attention_window"):
        run(cfg, env=Walk())


def test_what_a_notebook_prints_is_short_and_in_the_manuals_words():
    env = Counter(action_space=Box(-1, 1, (1,)))
    out = trained(small(3), env=env)
    assert repr(out.state).startswith("State(update=3, key, settings,")
    assert repr(out.metrics).startswith("Metrics(shape=(3,): episode_return, episode_length,")
    assert "episode_info['steps']" in repr(out.metrics)
    assert "_sum" not in repr(out.metrics)
    assert repr(make_learner(Config(lr=0.5), env=env)).startswith(
        "Learner(env='Counter', Config(lr"
    )
    assert max(len(repr(x)) for x in (out.state, out.metrics)) < 400
