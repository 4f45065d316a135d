import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax import wrappers
from gymnax.environments import environment, spaces
from gymnax.environments.classic_control import Pendulum

from purejaxppo import make_env, make_train
from tests.helpers import KEY, assert_close, assert_same, collected, is_finite, small, trained

pytestmark = pytest.mark.slow

OFFLINE = [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]


class FoldingPendulum(Pendulum):
    def step_env(self, key, state, action, params):
        obs, state, reward, done, info = super().step_env(key, state, action, params)
        return obs, state, reward, done | (state.time >= params.max_steps_in_episode), info


@struct.dataclass
class Params:
    fall_at: int = 99
    max_steps_in_episode: int = 4


@struct.dataclass
class Timeless:
    count: int


class OldStyle(environment.Environment):
    """As written for gymnax 0.0.x: the limit is in `done`, and the state has no `time`."""

    default_params = Params()

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset_env(self, key, params):
        return jnp.zeros(1), Timeless(0)

    def step_env(self, key, state, action, params):
        state = Timeless(state.count + 1)
        return jnp.array([state.count], float), state, 1, self.is_terminal(state, params), {}

    def is_terminal(self, state, params):
        return (state.count >= params.fall_at) | (state.count >= params.max_steps_in_episode)


class ConstantLimit(Pendulum):
    def is_terminal(self, state, params):
        return state.time >= 200


@pytest.mark.parametrize(
    "env",
    [
        "Pendulum-v1",
        gymnax.make("Pendulum-v1"),
        FoldingPendulum(),
        ConstantLimit(),
        wrappers.LogWrapper(FoldingPendulum()),
    ],
    ids=["name", "pair", "folded", "constant", "wrapped"],
)
def test_pendulums_step_200_is_truncated_not_terminated(env):
    _, _, rollout = collected(small(num_steps=202), env=env)
    assert_same(np.flatnonzero(rollout.truncated[:, 0]), [199])
    assert not rollout.terminated.any()
    assert not np.allclose(rollout.next_obs[199], rollout.obs[200])
    assert_close(rollout.next_obs[199, :, :2], rollout.obs[199, :, :2], atol=0.45)


@pytest.mark.parametrize(("fall_at", "terminated"), [(99, False), (4, True)])
def test_an_old_style_termination_at_the_limit_is_recovered(fall_at, terminated):
    _, _, rollout = collected(small(env_params={"fall_at": fall_at}), env=OldStyle())
    assert_same(rollout.next_obs[:5, 0, 0], [1, 2, 3, 4, 1])
    assert (rollout.terminated[3, 0], rollout.truncated[3, 0]) == (terminated, not terminated)


def test_the_time_limit_can_be_longer_than_the_suites():
    metrics = trained(small(env="Pendulum-v1", num_steps=300, max_episode_steps=250)).metrics
    assert metrics.episode_length == 250


def test_the_adapter_steps_as_gymnax_does():
    ours, (theirs, params) = make_env("CartPole-v1", gravity=12), gymnax.make("CartPole-v1")
    state, _ = ours.reset(KEY)
    expected = theirs.step_env(KEY, state, 1, params.replace(gravity=12.0))
    assert_close(ours.step(KEY, state, 1)[1].obs, expected[0], atol=0)
    assert ours.action_space == gymnasium.spaces.Discrete(2)
    assert make_env("Pendulum-v1", max_torque=3).action_space == gymnasium.spaces.Box(-3, 3, (1,))


def test_a_wrapper_is_not_passed_by():
    env = wrappers.FlattenObservationWrapper(gymnax.make("Catch-bsuite")[0])
    _, _, rollout = collected(small(num_steps=12), env=env)
    assert rollout.obs.shape == rollout.next_obs.shape == (12, 4, 50)
    assert rollout.terminated.sum() == 4


def test_traced_parameters_act_as_configured_ones_and_move_the_bounds():
    cfg, changes = small(env="Pendulum-v1"), {"g": 3.0, "max_torque": 5.0}
    traced = jax.jit(make_train(cfg))(KEY, env_params=changes)
    assert_close(traced.state, trained(cfg.replace(env_params=changes)).state)
    assert_same(traced.policy.bounds, (-5, 5))


def test_constructor_arguments_are_structural_parameters():
    cfg = small(env="Breakout-MinAtar", env_params={"use_minimal_action_set": False})
    assert make_env(cfg.env, **cfg.env_params).action_space.n == 6
    with pytest.raises(ValueError, match="set it in Config"):
        make_train(cfg)(KEY, env_params={"use_minimal_action_set": True})


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("gymnx/CartPole-v1", {}, "Did you mean 'gymnax'"),
        ("CartPole-v1", {"gravty": 1}, "Did you mean 'gravity'"),
    ],
)
def test_unknown_names(name, parameters, message):
    with pytest.raises(ValueError, match=message):
        make_env(name, **parameters)


def test_a_discrete_observation_is_seen_one_hot():
    policy = trained(small(env="FrozenLake-misc", normalize_obs=True)).policy
    assert policy.params["actor"]["torso"]["Dense_0"]["kernel"].shape == (16, 16)
    assert policy.value(3)[0] != policy.value(4)[0]


@pytest.mark.parametrize("name", OFFLINE)
def test_every_environment_traces_under_vmap(name):
    train = make_train(small(env=name, eval_every=1, stagger_starts=True))
    assert jax.eval_shape(jax.vmap(train), jax.random.split(KEY, 2)).metrics.lr.shape == (2, 1)


@pytest.mark.parametrize("name", OFFLINE)
def test_every_environment_trains(name):
    out = trained(small(3, env=name, num_steps=64, normalize_obs=True, normalize_reward=True))
    assert is_finite(out.metrics)
    assert not out.metrics.diverged.any()
    assert not out.metrics.env_errors.any()


@pytest.mark.parametrize("name", [name for name in OFFLINE if "MinAtar" in name])
def test_minatar_observations_fit_in_a_bit(name):
    env = make_env(name)

    def step(state, key):
        state, now = env.step(key, state, jax.random.randint(key, (), 0, env.action_space.n))
        return state, now.obs

    state = jax.eval_shape(lambda: env.step(KEY, env.reset(KEY)[0], 0)[0])
    state = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), env.reset(KEY)[0], state)
    assert env.binary_obs
    assert set(np.unique(jax.lax.scan(step, state, jax.random.split(KEY, 500))[1])) == {0, 1}


def test_an_old_style_subclass_is_not_held_to_the_limit_of_1_that_it_inherits():
    class OwnHorizon(OldStyle):
        default_params = environment.EnvParams()

        def is_terminal(self, state, params):
            return state.count >= 3

    assert trained(small(), env=OwnHorizon()).metrics.episode_length == 3


def test_a_subclasss_own_step_is_not_passed_by():
    class Generous(Pendulum):
        def step(self, *args):
            obs, state, _, *rest = super().step(*args)
            return obs, state, 100.0, *rest

    assert_same(collected(small(), env=Generous())[2].reward, 100)
