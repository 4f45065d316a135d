"""A Dict or a Tuple of actions."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from purejaxppo import TimeStep, check_env, evaluate, export, load_policy, make_learner, run
from purejaxppo.envs.actions import distribution, read_action_space
from tests.helpers import KEY, assert_close, assert_same, probe, small

SPACE = Dict(
    pedal=Box(0, 4, (1,)),
    gear=Discrete(3, start=-1),
    more=Tuple([MultiDiscrete([[2, 2]]), Box(-1, 1, ())]),
)
MASK = np.array([1, 1, 0, 1, 1, 0, 1], bool)  # no top gear, and the last switch must be on


def pay(action):
    switches, trim = action["more"]
    return action["gear"] - abs(action["pedal"][0] - 3) - switches.sum() - abs(trim + 0.5)


class Car:
    action_space = SPACE

    def reset(self, key):
        return (), TimeStep(jnp.ones(1), action_mask=MASK)

    def step(self, key, state, action):
        return (), TimeStep(jnp.ones(1), reward=pay(action), terminated=True, action_mask=MASK)


class PythonCar(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), SPACE

    def reset(self, *, seed=None, options=None):
        mask = {"pedal": None, "gear": MASK[:3], "more": (((MASK[3:5], MASK[5:]),), None)}
        return np.ones(1, np.float32), {"action_mask": mask}

    def step(self, action):
        assert action["gear"] < 1
        return np.ones(1, np.float32), pay(action), True, False, {}


def test_log_probabilities_entropies_and_kls_add_up():
    actions, chance = read_action_space(SPACE), np.random.default_rng(0)
    ours, other = (
        distribution(actions, chance.normal(size=(50, 9)), MASK, chance.normal(size=2), None)
        for _ in range(2)
    )
    sample, joint = ours.sample(KEY), ours.to_distrax()
    assert_close(ours.log_prob(sample), joint.log_prob(ours.apart(sample)), 1e-4)
    assert_close(ours.entropy(), joint.entropy(), 1e-4)
    parts = ours.box.kl(other.box) + ours.discrete.kl(other.discrete)
    assert_close(ours.kl(other), parts)
    assert set(np.unique(sample[:, 2])) == {0, 1}
    assert_same(sample[:, 4], 1)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "family"), [(Car(), "gaussian"), (PythonCar, "beta")])
def test_it_learns_each_part_and_gives_the_declared_structure(env, family, tmp_path):
    run(probe(30, action_dist=family), env=env, out=tmp_path, progress=False)
    policy = load_policy(tmp_path)
    action = policy.act(jnp.ones(1), action_mask=MASK)[0]
    wanted = {"pedal": np.array([3]), "gear": 0, "more": (np.array([[0, 1]]), -0.5)}
    assert_close(action, wanted, atol=0.35)
    assert_close(evaluate(policy, env, KEY, num_episodes=1).returns[0], pay(action))

    obs, mask = np.ones((2, 1), np.float32), np.stack([MASK] * 2)
    session = onnxruntime.InferenceSession(export(policy, tmp_path / "car.onnx"))
    names = [output.name for output in session.get_outputs()]
    assert names == ["action_gear", "action_more_0", "action_more_1", "action_pedal"]
    found = session.run(None, {"obs": obs, "action_mask": mask})
    assert_close(tuple(x[1] for x in found), tuple(jax.tree.leaves(action)))
    saved = jax.export.deserialize(bytearray(export(policy, tmp_path / "car.bin").read_bytes()))
    assert_close(jax.tree.map(lambda x: x[0], saved.call(obs, mask)), action)


@pytest.mark.parametrize("space", [Tuple([Discrete(2)] * 2), Dict(a=Box(0, 1, (2,))), SPACE])
def test_any_mix_goes_through_trpo_and_a_delay(space):
    class Any:
        action_space = space

        def reset(self, key):
            return (), TimeStep(jnp.ones(1))

        def step(self, key, state, action):
            shapes = jax.tree.map(np.shape, (action, space.sample()))
            assert shapes[0] == shapes[1]
            return self.reset(key)

    learner = make_learner(small(algorithm="trpo", wrappers="Delay"), env=Any())
    assert jax.eval_shape(lambda: learner.step(learner.init(KEY)))[1].entropy.shape == ()


@pytest.mark.slow
def test_check_env_plays_it_and_the_kernels_say_that_they_cannot():
    check_env(Car(), num_steps=2)
    with pytest.raises(ValueError, match="a Dict or Tuple of actions"):
        make_learner(small(kernels="native"), env=Car())
