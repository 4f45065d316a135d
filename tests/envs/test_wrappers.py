"""The base class and the built-in wrappers, in training, in a saved run and in a picture."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import struct
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from purejaxppo import TimeStep, evaluate, load_policy, make_env, make_learner, render, run
from purejaxppo.wrappers import Delay, History, Noise, Wrapper
from tests.commands import cli
from tests.helpers import KEY, assert_close, assert_same, collected, small
from tests.toys import Counter, Everything, Walk

pytestmark = pytest.mark.slow


class Echo:
    """Shows the action that reached it."""

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        return (), TimeStep(jnp.zeros(self.action_space.shape))

    def step(self, key, state, action):
        return (), TimeStep(jnp.asarray(action, float))


@struct.dataclass
class Scaled(Wrapper):
    factor: float = 2.0

    def step(self, key, state, action):
        state, now = self.env.step(key, state, action)
        return state, now.replace(reward=self.factor * now.reward)


def test_a_history_is_oldest_first_and_starts_full_in_each_episode():
    _, _, rollout = collected(small(), env=History(Counter(), length=3))
    expected = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 0]]
    assert_same(rollout.obs[:5, 0, :, 0], expected)
    assert_same(rollout.next_obs[3, 0, :, 0], [2, 3, 4])


def test_each_agent_has_its_own_history_of_the_chosen_keys():
    learner = make_learner(small(), env=History(Everything(num_agents=2), length=3, keys="secret"))
    shapes = jax.tree.map(jnp.shape, learner.task.obs_spec)
    assert shapes == {"image": (4, 4, 2), "secret": (3, 2)}


@pytest.mark.parametrize(
    ("space", "idle"),
    [(Discrete(9, start=2), 2), (MultiDiscrete([4, 5]), 0), (Box(1, 3, (2,)), 2)],
)
def test_an_action_arrives_late(space, idle):
    prompt, late = (collected(small(lr=0), env=Delay(Echo(space), steps=n))[2] for n in (0, 2))
    assert_same(late.next_obs[:2], idle)
    assert_same(late.next_obs[2], prompt.next_obs[0])


def test_an_observation_arrives_late():
    _, _, rollout = collected(small(), env=Delay(Counter(length=6), steps=2, of="obs"))
    assert_same(rollout.obs[:, 0, 0], [0, 0, 0, 1, 2, 3, 0, 0])


def test_noise_is_fresh_has_its_scale_and_spares_what_is_privileged():
    class Secretive(Echo):
        privileged_obs = ("secret",)

        def reset(self, key):
            return (), TimeStep({"a": jnp.zeros(2), "b": jnp.zeros(2), "secret": jnp.zeros(2)})

        def step(self, key, state, action):
            return self.reset(key)

    env = Noise(Secretive(Discrete(2)), scale=[0.5, 2.0])
    obs = collected(small(num_steps=500), env=env)[2].obs
    assert_close(obs["a"].std((0, 1)), [0.5, 2], rtol=0.1)
    assert len(np.unique(np.stack([obs["a"], obs["b"]]))) > 7900
    assert not obs["secret"].any()


def test_inner_parameters_and_the_wrappers_own_are_set_traced_and_randomised():
    def randomize(key):
        return {"pay": jax.random.uniform(key, minval=1, maxval=2)}

    env = History(Scaled(Delay(Counter())), length=2)
    cfg = small(env_params={"length": 2, "scaled.factor": 10.0})
    learner, _, rollout = collected(cfg, env=env, randomize=randomize)
    assert rollout.truncated[1::2].all()
    assert 10 <= rollout.reward.min() < rollout.reward.max() <= 20
    free = jax.jit(lambda x: learner.collect(learner.init(KEY, env_params={"scaled.factor": x})))
    assert not free(0.0)[1].reward.any()


def test_what_outlives_an_episode_passes_through():
    class Aging(Counter):
        def carry_over(self, last, fresh):
            return last

    _, _, rollout = collected(small(), env=History(Noise(Aging(length=2), scale=0.0), length=2))
    assert_same(rollout.next_obs[:4, 0, -1, 0], [1, 2, 3, 4])


def test_a_suites_limit_and_name_pass_through():
    cfg = small(
        env="Pendulum-v1", wrappers=["Delay", {"History": {"length": 2}}], max_episode_steps=3
    )
    learner, state, rollout = collected(cfg)
    assert_same(np.flatnonzero(rollout.truncated[:, 0]), [2, 5])
    for env in ("Pendulum-v1", make_env("Pendulum-v1")):
        assert_same(evaluate(learner.policy(state), env, KEY, num_episodes=2).lengths, 3)


def test_a_saved_run_remembers_them(tmp_path):
    env = History(Noise(Delay(make_env("CartPole-v1", gravity=5.0), steps=2), scale=0.25), length=3)
    trained = run(small(), env=env, out=tmp_path, progress=False).policy
    policy = load_policy(tmp_path)
    assert policy.origin == trained.origin
    wanted = evaluate(trained, env, KEY, num_episodes=8).returns
    assert_same(evaluate(policy, "CartPole-v1", KEY, num_episodes=8).returns, wanted)
    found = json.loads(cli("eval", tmp_path, "--episodes", 8, "--json").stdout)
    assert found["mean_return"] == wanted.mean()
    assert render(policy, tmp_path / "episode.gif").length > 3

    cli("export", tmp_path, "--out", tmp_path / "policy.onnx")
    obs = np.random.default_rng(0).normal(size=(9, 3, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})
    assert_same(actions, jax.vmap(policy.act)(obs)[0])


def test_a_mistake_names_the_wrapper_that_makes_it():
    class Forgetful(Wrapper):
        def step(self, key, state, action):
            return self.env.step(key, state, action)[1]

    class Growing(Wrapper):
        def step(self, key, state, action):
            state, now = self.env.step(key, state, action)
            return jnp.tile(state, 2), now

    with pytest.raises(ValueError, match=r"wrapper Forgetful: .* step must return"):
        make_learner(small(), env=History(Forgetful(Walk())))
    with pytest.raises(ValueError, match=r"wrapper Growing: state has shape .* from step"):
        make_learner(small(), env=Noise(Growing(Walk())))


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: History(Walk(), length=0), "History's length=0"),
        (lambda: History(Walk(), length=10**9), "to 10,000"),
        (lambda: Delay(Walk(), steps=-1), "Delay's steps=-1"),
        (lambda: Noise(Walk(), scale=float("nan")), "Noise's scale"),
        (lambda: Noise(Everything(), keys="imge"), "Did you mean 'image'"),
        (lambda: Delay(Everything()), "may no longer be legal"),
    ],
)
def test_bad_arguments_are_refused(build, said):
    with pytest.raises(ValueError, match=said):
        make_learner(small(), env=build())
