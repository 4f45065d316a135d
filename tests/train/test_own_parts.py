"""Users' own networks, optimisers, losses and update rules."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pytest

from purejaxppo import Agent, evaluate, make_learner, make_train
from tests.helpers import (
    KEY,
    assert_close,
    assert_same,
    distance,
    probe,
    run_of,
    small,
    trained,
    value_of,
)
from tests.toys import SPACES, Bandit, Cue, Everything, Walk

pytestmark = pytest.mark.slow

MATCH = Bandit(lambda sign, action: sign * (2 * action - 1))


class Net(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, obs):
        x = jnp.concatenate([x.reshape(-1) for x in jax.tree.leaves(obs)])  # one observation
        x = nn.relu(nn.Dense(64, kernel_init=nn.initializers.orthogonal())(x))
        x = nn.relu(nn.Dense(64, kernel_init=nn.initializers.orthogonal())(x))
        return nn.Dense(self.outputs)(x).squeeze()


class Remembering(nn.Module):
    outputs: int

    def initialize_carry(self, key, input_shape):
        return jnp.zeros(16)

    @nn.compact
    def __call__(self, carry, obs):
        x = jnp.concatenate([x.reshape(-1) for x in jax.tree.leaves(obs)])
        carry, x = nn.GRUCell(16)(carry, x)
        return carry, nn.Dense(self.outputs)(x)


def test_own_networks_learn_under_vmap_with_seeds_of_their_own():
    train = make_train(probe(20, lr=3e-3), env=MATCH, agent=Agent(actor=Net(2), critic=Net(1)))
    outs = jax.jit(jax.vmap(train))(jax.random.split(KEY, 4))
    assert (outs.metrics.episode_return[:, -1] > 0.9).all()
    actor, critic = (outs.policy.params[role]["torso"]["Dense_1"] for role in ("actor", "critic"))
    assert distance(actor["kernel"][0], actor["kernel"][1]) > 0.2 < distance(actor, critic)


def test_extra_coef_weighs_an_own_loss_and_can_be_traced():
    def times(factor):
        return lambda params, minibatch, outputs, key: (factor * outputs.value.mean(), {})

    train = make_train(small(extra_coef=1), env=Walk(), extra_loss=times(1))
    outs = jax.jit(jax.vmap(lambda x: train(KEY, extra_coef=x)))(jnp.array([0.0, -30.0]))
    without, weighed = (run_of(outs.policy.params, row) for row in (0, 1))
    assert_close(weighed, trained(small(), env=Walk(), extra_loss=times(-30)).policy.params)
    assert distance(without, weighed) > 1e-3
    with pytest.raises(ValueError, match="extra_loss, which is not given"):
        make_train(small(extra_coef=1), env=Walk())


def test_an_own_recurrent_actor_beside_the_default_critic():
    policy = trained(probe(80), env=Cue(), agent=Agent(actor=Remembering(2))).policy
    assert evaluate(policy, Cue(), KEY).returns.mean() == 1


def test_an_own_critic_gets_its_keys_and_an_own_gaussian_actor_its_deviation():
    class Critic(nn.Module):
        @nn.compact
        def __call__(self, obs):
            assert list(obs) == ["secret"]
            return nn.Dense(1)(obs["secret"])

    cfg, agent = small(critic_obs="secret", init_std=0.3), Agent(actor=Net(2), critic=Critic())
    assert_close(trained(cfg, env=Everything(kind="box"), agent=agent).metrics.action_std, 0.3)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (lambda: Agent(actor=Net(5)), r"actor must return an array of 3 numbers.*\(5,\)"),
        (lambda: Agent(critic=Net(2)), "critic must return an array of 1"),
        (lambda: Agent(actor=Net), "Flax linen module"),
        (lambda: Agent(actor=nn.BatchNorm(use_running_average=True)), "only params"),
        (lambda: Net(3), "must be an Agent"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_at_once(agent, message):
    with pytest.raises(ValueError, match=message):
        make_train(small(), env=Walk(), agent=agent())


def test_an_own_optimiser_sees_names_and_the_annealed_rate():
    def critic_only(lr):
        rules = {"frozen": optax.set_to_zero(), "on": optax.adam(lr, eps=1e-5)}
        return optax.multi_transform(rules, {"actor": "frozen", "critic": "on"})

    cfg = small(3, lr=0.01, max_grad_norm=None)
    ours = trained(cfg, env=Walk(), optimizer=critic_only)
    assert_close(
        ours.policy.params, trained(cfg.replace(lr=0, critic_lr=0.01), env=Walk()).policy.params
    )


def test_an_extra_loss_is_added_and_its_metrics_reported():
    def towards_seven(params, minibatch, outputs, key):
        noise = jax.random.uniform(key)
        return jnp.square(outputs.value - 7).mean(), {"noise": noise, "square": noise**2}

    out = trained(probe(vf_coef=0), env=MATCH, extra_loss=towards_seven)
    assert_close(value_of(out.policy, 1), 7, 0.05)
    info = out.metrics.info
    assert info["extra_loss"][-1] < 0.01 < info["extra_loss"][0]
    assert_close((info["square"] - info["noise"] ** 2).mean(), 7 / 8 / 12, 0.015)  # fresh keys


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (0.0, r"\(loss, metrics\)"),
        ((jnp.zeros(2), {}), "scalar"),
        ((0.0, {"entropy": 1}), "entropy"),
    ],
)
def test_a_bad_extra_loss_is_named(result, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(make_train(small(), env=Walk(), extra_loss=lambda *_: result), KEY)


def test_an_own_update_rule_replaces_ppo():
    def update(params, calls, batch, context):
        def loss(params):
            return -(
                context.outputs(params, batch).dist.log_prob(batch.action) * batch.reward
            ).mean()

        params = jax.tree.map(lambda x, g: x - context.lr * g, params, jax.grad(loss)(params))
        return params, calls + 1, {"calls": calls, "actor_grad_norm": 7}

    cfg = probe(20, lr=0.5)
    out = trained(cfg, env=MATCH, update_rule=(lambda params: jnp.int32(0), update))
    assert out.metrics.episode_return[-1] > 0.9
    assert_same(out.metrics.info["calls"], jnp.arange(20))
    assert_same(out.metrics.actor_grad_norm, [7] * 20)
    assert out.metrics.critic_grad_norm is None
    assert out.metrics.entropy[-1] < 0.2 < out.metrics.entropy[0]
    assert_close(
        out.policy.params["critic"], make_learner(cfg, env=MATCH).init(KEY).params["critic"]
    )


def test_a_rollout_can_be_changed_between_the_halves():
    learner = make_learner(probe(), env=Bandit(lambda sign, action: action, SPACES["discrete"]))

    def step(state, _):
        state, rollout = learner.collect(state)
        return learner.update(state, rollout.replace(reward=-rollout.reward))

    state, _ = jax.lax.scan(step, learner.init(KEY), length=10)
    assert learner.policy(state).act([1.0])[0] == 0
