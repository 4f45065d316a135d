"""Several agents in one environment."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.spaces import Discrete

from purejaxppo import TimeStep, make_learner, make_train
from tests.helpers import (
    KEY,
    assert_close,
    assert_same,
    first_batch,
    is_finite,
    probe,
    small,
    spy,
    trained,
)
from tests.toys import Everything

pytestmark = pytest.mark.slow


@struct.dataclass
class Trio:
    """All three look alike. The first earns 1 by action 1; the others earn `lure` by action 0."""

    lure: float = 10.0
    active: jax.Array = struct.field(default_factory=lambda: jnp.array([True, False, False]))
    num_agents, action_space = 3, Discrete(2)

    def reset(self, key):
        return (), TimeStep(obs=jnp.ones((3, 1)), active=self.active)

    def step(self, key, state, actions):
        reward = jnp.where(jnp.arange(3) == 0, actions, self.lure * (1 - actions))
        return (), self.reset(key)[1].replace(reward=reward, terminated=True)


def test_inactive_agents_teach_the_actor_nothing():
    train = jax.jit(make_train(probe(30, eval_every=30), env=Trio()))

    def run(lure, active):
        return train(KEY, env_params={"lure": lure, "active": jnp.array(active, bool)})

    masked, unmasked = run(10.0, [1, 0, 0]), run(10.0, [1, 1, 1])
    assert (masked.policy.act([1.0])[0], unmasked.policy.act([1.0])[0]) == (1, 0)
    assert run(500.0, [1, 0, 0]).policy.act([1.0])[0] == 1
    assert_close(unmasked.evals.returns, 20 / 3)  # the mean over the agents
    assert_close(unmasked.metrics.episode_return[-1], 20 / 3, 0.2)
    assert_same(masked.metrics.episode_count, 256)

    nobody = run(10.0, [0, 0, 0])
    assert is_finite((nobody.metrics, nobody.policy))
    assert not nobody.metrics.diverged.any()
    first = make_learner(probe(), env=Trio()).init(KEY).params
    assert_close(nobody.policy.params["actor"], first["actor"], 1e-6)


def test_the_actors_terms_are_means_over_the_active():
    def figures(params, batch, context):
        moved = jax.tree.map(lambda x: 1.5 * x + 0.1, params)
        terms = context.objective(moved, batch, context.key)
        return batch, context.outputs(moved, batch), terms

    batch, outputs, terms = spy(figures)(small(), env=Everything(num_agents=3))
    active = np.asarray(batch.active)
    assert 0.4 < active.mean() < 0.9
    advantage = (batch.advantage - batch.advantage[active].mean()) / batch.advantage[active].std()
    ratio = jnp.exp(outputs.dist.log_prob(batch.action) - batch.log_prob)
    policy_loss = -jnp.minimum(ratio * advantage, jnp.clip(ratio, 0.8, 1.2) * advantage)
    assert_close(terms.actor, policy_loss[active].mean())
    error = 0.5 * jnp.square(outputs.value - batch.target)
    assert_close(terms.metrics["value_loss"], error[np.asarray(batch.valid)].mean())
    assert_close(terms.metrics["entropy"], outputs.dist.entropy()[active].mean())
    assert_close(terms.kl, batch.dist.kl(outputs.dist)[active].mean())


@pytest.mark.parametrize("gae_lambda", [0.0, 0.95])
def test_rewards_at_inactive_steps_credit_the_earlier_action(gae_lambda):
    class Sacrifice:
        """Agent 0 acts once, and is paid two steps later."""

        num_agents, action_space = 2, Discrete(2)

        def reset(self, key):
            return 0, TimeStep(obs=jnp.zeros((2, 1)))

        def step(self, key, time, actions):
            time += 1
            obs, reward = jnp.full((2, 1), time, float), jnp.array([8.0, 0.0]) * (time == 3)
            return time, TimeStep(
                obs=obs, reward=reward, terminated=time == 3, active=[False, True]
            )

    batch = first_batch(small(gamma=0.5, gae_lambda=gae_lambda), env=Sacrifice())
    assert_same(batch.mask[:4, 0], [True, False, False, True])
    assert_close(batch.target[0, 0], 2)


def test_shared_parameters_give_each_agent_its_own_action():
    class Roles:
        num_agents, action_space = 3, Discrete(3)

        def reset(self, key):
            return (), TimeStep(obs=jnp.eye(3))

        def step(self, key, state, actions):
            return (), TimeStep(
                obs=jnp.eye(3), reward=actions == jnp.array([2, 0, 1]), terminated=True
            )

    assert_same(jax.vmap(trained(probe(20), env=Roles()).policy.act)(jnp.eye(3))[0], [2, 0, 1])
