import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs

from purejaxppo import evaluate, make_env, make_learner, make_train
from purejaxppo.config.mappings import BRAX_NAMES
from tests.helpers import KEY, assert_close, assert_same, collected, small, trained

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Brax System")]
SPRING = {"env": "inverted_pendulum", "env_params": {"backend": "spring"}}


class KeepsInfo(envs.Env):
    """Counts its steps in `info`, in place, as brax's own environments write."""

    observation_size, action_size, backend = 1, 1, "none"

    def reset(self, rng):
        zero = jnp.zeros(())
        return envs.State(None, jnp.zeros(1), zero, zero, {"one": zero}, {"count": 0, "rng": rng})

    def step(self, state, action):
        state.info["count"] += 1
        state.metrics.update(one=jnp.ones(()))
        return state.replace(obs=jnp.array([state.info["count"]], float), reward=action[0])


def test_state_kept_in_info_is_reset_with_the_episode():
    _, _, rollout = collected(small(max_episode_steps=3, init_std=5), env=KeepsInfo())
    assert_same(rollout.next_obs[:, 0, 0], [1, 2, 3, 1, 2, 3, 1, 2])
    assert_same(np.flatnonzero(rollout.truncated[:, 0]), [2, 5])
    assert rollout.report.info["one"] == 1
    assert jnp.abs(rollout.reward).max() == 1 < jnp.abs(rollout.action).max()


def test_the_default_limit_is_1000_and_can_be_longer():
    assert trained(small(num_steps=1200), env=KeepsInfo()).metrics.episode_length == 1000
    longer = small(num_steps=1200, max_episode_steps=1100)
    assert trained(longer, env=KeepsInfo()).metrics.episode_length == 1100


@pytest.mark.newest
def test_100_episodes_of_one_instance_have_100_starts_and_falls_terminate():
    cfg = small(**SPRING, num_envs=1, num_steps=4000, init_std=2)
    _, _, rollout = collected(cfg)
    starts = np.asarray(rollout.obs)[np.asarray(rollout.start)]
    assert len(np.unique(starts, axis=0)) == len(starts) > 100
    assert_same(rollout.terminated, jnp.abs(rollout.next_obs[..., 1]) > 0.2)
    assert not rollout.truncated.any()


def test_training_wrappers_come_off_and_their_limit_stays():
    env = envs.create("inverted_pendulum", episode_length=3, backend="spring", batch_size=9)
    learner, state, rollout = collected(small(), env=env)
    assert_same(np.flatnonzero(rollout.truncated[:, 0]), [2, 5])
    assert not np.allclose(rollout.obs[0], rollout.obs[3])
    policy = learner.policy(state)
    assert dict(policy.origin.env_params) == {"backend": "spring"}
    assert_same(evaluate(policy, "inverted_pendulum", KEY, num_episodes=2).lengths, 3)
    with pytest.raises(ValueError, match="action_repeat in Config"):
        make_train(small(), env=envs.create("fast", action_repeat=2))


def test_the_adapter_steps_as_brax_does_and_leaves_its_input_alone():
    ours = make_env("brax/inverted_pendulum", backend="spring")
    theirs = envs.get_environment("inverted_pendulum", backend="spring")
    action, first = jnp.array([0.5]), jax.jit(theirs.reset)(jax.random.PRNGKey(0))
    state, _ = jax.jit(ours.reset)(KEY)
    assert_close(
        jax.jit(ours.step)(KEY, state, action)[1].obs, jax.jit(theirs.step)(first, action).obs
    )


def test_physics_can_be_randomised_and_the_backend_cannot_be_traced():
    def randomize(key):
        return {"gravity": jnp.array([0, 0, -1.0]) * jax.random.uniform(key, maxval=20)}

    _, state, _ = collected(small(**SPRING), randomize=randomize)
    assert len(set(state.episodes.instances.current.drawn["gravity"][:, 2].tolist())) == 4
    with pytest.raises(ValueError, match=r"'backend' fixes shapes"):
        make_learner(small(**SPRING)).init(KEY, env_params={"backend": "positional"})


def test_mjx_has_the_same_parameters_in_other_places():
    env = make_env("inverted_pendulum", backend="mjx", gravity=[0, 0, -1.0])
    assert {"mass", "gear", "damping"} < set(env.parameters)
    assert_same(env.env.sys.opt.gravity, [0, 0, -1])


def test_a_users_done_at_the_limit_is_a_truncation():
    class Folds(KeepsInfo):
        def step(self, state, action):
            state = super().step(state, action)
            return state.replace(done=jnp.float32(state.info["count"] >= 3))

    _, _, rollout = collected(small(max_episode_steps=3), env=Folds())
    assert rollout.truncated[2].all()
    assert not rollout.terminated.any()


@pytest.mark.parametrize("name", sorted(envs._envs))
def test_every_environment_traces(name):
    assert jax.eval_shape(make_train(small(env=name)), KEY).metrics.action_std.shape == (1,)


def test_the_names_that_settings_know_are_braxs():
    assert {*BRAX_NAMES, "fast"} == set(envs._envs)
