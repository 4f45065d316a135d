"""Flax NNX modules as the actor and the critic."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx

from purejaxppo import Agent, export, load_policy, make_learner, run
from tests.helpers import KEY, assert_close, assert_same, distance, probe, run_of, small, trained
from tests.toys import Bandit, Cue, Walk

pytestmark = pytest.mark.slow


def mlp(inputs, outputs):
    return lambda rngs: nnx.Sequential(
        nnx.Linear(inputs, 8, rngs=rngs), nnx.tanh, nnx.Linear(8, outputs, rngs=rngs)
    )


class Remembering(nnx.Module):
    def __init__(self, rngs):
        self.cell, self.head = nnx.GRUCell(2, 16, rngs=rngs), nnx.Linear(16, 2, rngs=rngs)

    def initialize_carry(self, input_shape, rngs):
        return self.cell.initialize_carry(input_shape, rngs)

    def __call__(self, carry, obs):
        carry, x = self.cell(carry, obs)
        return carry, self.head(x)


@pytest.mark.newest
def test_they_learn_are_saved_and_exported(tmp_path):
    agent = Agent(actor=mlp(1, 2)(nnx.Rngs(0)), critic=mlp(1, 1))
    env = Bandit(lambda sign, action: sign * (2 * action - 1))
    result = run(probe(), env=env, agent=agent, out=tmp_path, progress=False)
    assert result.metrics.episode_return[-1] > 0.95
    policy = load_policy(tmp_path, agent=agent)
    assert_close(policy.value([1.0])[0], 1, 0.1)
    session = onnxruntime.InferenceSession(export(policy, tmp_path / "policy.onnx"))
    assert_same(session.run(None, {"obs": np.float32([[-1], [1]])})[0], [0, 1])


def test_a_module_keeps_its_weights_and_a_maker_draws_them_for_each_seed():
    actor = mlp(3, 3)(nnx.Rngs(0))
    learner = make_learner(small(), env=Walk(), agent=Agent(actor=actor, critic=mlp(3, 1)))
    policies = jax.jit(jax.vmap(lambda key: learner.policy(learner.init(key))))(
        jax.random.split(KEY)
    )
    first, second = run_of(policies, 0), run_of(policies, 1)
    assert distance(first.params["critic"], second.params["critic"]) > 0.1
    logits = second.distribution(jnp.ones(3))[0].logits
    assert_close(logits, jax.nn.log_softmax(actor(jnp.ones(3))))


def test_a_recurrent_one_remembers():
    out = trained(probe(), env=Cue(), agent=Agent(actor=Remembering))
    assert out.metrics.episode_return[-1] > 0.9


def test_state_other_than_parameters_is_refused():
    with pytest.raises(ValueError, match="only params, not BatchNorm"):
        make_learner(small(), env=Walk(), agent=Agent(actor=nnx.BatchNorm(3, rngs=nnx.Rngs(0))))
