"""Users' own environments: what is accepted, and the message for what is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.spaces import Box, Discrete

from purejaxppo import TimeStep, make_learner, make_train
from tests.helpers import KEY, assert_same, collected, small, trained
from tests.toys import Counter

pytestmark = pytest.mark.slow


class Scripted:
    action_space = Discrete(2)

    def __init__(self, first=None, state=None, **later):
        self.first, self.state, self.later = first or {}, state, later

    def reset(self, key):
        return {"x": jnp.zeros(2)}, TimeStep(**{"obs": jnp.zeros(3)} | self.first)

    def step(self, key, state, action):
        return self.state or state, TimeStep(**{"obs": jnp.zeros(3)} | self.later)


def changed(env, **attributes):
    vars(env).update(attributes)
    return env


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Scripted(reward=jnp.zeros(1)), r"TimeStep.reward from step has shape \(1,\)"),
        (Scripted(reward=None), "TimeStep.reward from step must be an array"),
        (Scripted(terminated=jnp.zeros(2, bool)), "TimeStep.terminated from step has shape"),
        (Scripted(truncated=0.5), "TimeStep.truncated from step has dtype float32"),
        (Scripted(ending=1.0), "TimeStep.ending from step has dtype"),
        (Scripted(obs=jnp.zeros(4)), r"TimeStep.obs has shape \(3,\).* but shape \(4,\)"),
        (Scripted(obs=jnp.zeros(3, int)), "TimeStep.obs .* dtype int32 from step"),
        (Scripted(obs={"a": jnp.zeros(3)}), r"TimeStep.obs .* only step gives \['a'\]"),
        (Scripted({"obs": {"a": "text"}}), r"TimeStep.obs\['a'\] from reset must be an array"),
        (Scripted(info={"speed": jnp.zeros(2)}), r"TimeStep.info\['speed'\] from step has shape"),
        (Scripted({"action_mask": jnp.ones(3)}), r"action_mask from reset has shape \(3,\)"),
        (Scripted({"action_mask": jnp.ones(2)}), "action_mask .* only reset gives an array"),
        (Scripted(state={"x": jnp.zeros(3)}), r"state\['x'\] has shape \(2,\)"),
        (Scripted(state={"x": jnp.zeros(2, int)}), r"state\['x'\] .* dtype int32 from step"),
        (Scripted(state={"y": jnp.zeros(2)}), r"state .* only step gives \['y'\]"),
        (changed(Scripted(), num_agents=2), r"TimeStep.obs from reset .* must have shape \(2,\)"),
        (changed(Scripted(), num_agents=3), r"TimeStep.reward from step .* shape \(3,\)"),
        (changed(Scripted(action_mask=[1]), action_space=Box(0, 1)), "no meaning for a Box"),
        (changed(Scripted(), reset=lambda key: (jnp.zeros(3), {})), r"return \(state, TimeStep\)"),
        (Scripted, "an instance, not a class"),
        (object(), "has no `action_space`"),
        (None, "no environment"),
    ],
)
def test_a_mistake_is_named_when_the_trainer_is_built(env, message):
    with pytest.raises(ValueError, match=message):
        make_train(small(), env=env)


def test_python_numbers_numpy_arrays_and_keys_are_welcome():
    class Loose:
        action_space = Discrete(2, start=5)

        def reset(self, key):
            state = {"a": 0, "b": 0, "key": key, "table": np.arange(3)}
            return state, TimeStep(obs=np.zeros(2), action_mask=[0, 1])

        def step(self, key, state, action):
            state = state | {"a": state["a"] + 0.5, "b": state["a"], "key": key}
            obs = jnp.stack([state["a"], state["b"]])
            return state, TimeStep(obs=obs, reward=action, truncated=np.False_, action_mask=[0, 1])

    _, _, rollout = collected(small(), env=Loose())
    assert_same(rollout.next_obs[:3, 0], [[0.5, 0], [1, 0.5], [1.5, 1]])
    assert_same(rollout.reward, 6)


@struct.dataclass
class Shaped:
    size: int = 3  # a shape, though not marked as static
    gain: float = 1  # a float, though its default is an int
    goal: jax.Array = struct.field(default_factory=lambda: jnp.zeros(2))
    action_space = Discrete(2)

    def reset(self, key):
        return (), TimeStep(obs=jnp.zeros(self.size))

    def step(self, key, state, action):
        reward = self.gain * self.goal.sum()
        return (), TimeStep(obs=jnp.zeros(self.size), reward=reward, terminated=True)


def test_a_dataclasss_fields_are_parameters_and_those_that_can_be_traced_are():
    train = make_train(small(env_params={"size": 5, "goal": [1, 2]}), env=Shaped())
    outs = jax.vmap(lambda gain: train(KEY, env_params={"gain": gain}))(jnp.array([0.5, 2.0]))
    assert_same(outs.metrics.episode_return, [[1.5], [6]])
    assert outs.state.episodes.instances.current.obs.shape[-1] == 5
    with pytest.raises(ValueError, match=r"'size' fixes shapes.*Config"):
        train(KEY, env_params={"size": 4})
    with pytest.raises(ValueError, match="'size' fixes shapes"):
        make_learner(small(), env=Shaped(), randomize=lambda key: {"size": 4})
    with pytest.raises(ValueError, match="'high' must be a number"):
        make_learner(small(env_params={"gain": "high"}), env=Shaped())


def test_an_environment_can_be_built_from_traced_values():
    returns = jax.jit(jax.vmap(lambda pay: trained(small(), env=Counter(pay=pay)).metrics))
    assert_same(returns(jnp.array([1.0, 2.0])).episode_return, [[4], [8]])
