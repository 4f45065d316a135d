"""Memory, torsos, and what each network sees."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from purejaxppo import TimeStep, evaluate, make_learner
from tests.helpers import KEY, assert_close, assert_same, probe, small, spy, trained
from tests.toys import Cue, Everything, Walk

pytestmark = pytest.mark.slow

MEMORIES = [
    {"rnn": "gru"},
    {"rnn": "lstm", "rnn_layers": 2},
    {"rnn": "gru", "rnn_layers": 2, "share_torso": True},
    {"rnn": "mingru", "rnn_layers": 2},
]


@pytest.mark.parametrize("settings", MEMORIES)
def test_training_remembers_exactly_as_the_policy_does_alone(settings):
    def worst_ratio(params, minibatch, outputs, key):
        ratio = jnp.exp(outputs.dist.log_prob(minibatch.action) - minibatch.log_prob)
        gaps = jnp.abs(ratio - 1).max(), jnp.abs(outputs.value - minibatch.value).max()
        return 0.0, {"worst": jnp.maximum(*gaps)}

    cfg = small(2, lr=0, rnn_size=8, num_steps=12, **settings)
    learner = make_learner(cfg, env=Walk(), extra_loss=worst_ratio)
    state = jax.jit(learner.init)(KEY)
    head = state.params["actor"]["head"]
    head["kernel"] *= 200  # or the policy would hardly depend on its memory
    policy, collect, rollouts = learner.policy(state), jax.jit(learner.collect), []
    for _ in range(2):
        state, rollout = collect(state)
        rollouts.append(rollout.replace(carry=None, report=None))
    assert jax.jit(learner.update)(state, rollout)[1].info["worst"] < 1e-5
    assert not rollout.start[0].all()

    steps = jax.tree.map(lambda *x: np.concatenate(x), *rollouts)
    assert steps.truncated[:-1].any()
    for n in range(cfg.num_envs):
        carry = None
        for t in range(24):
            carry = None if steps.start[t, n] else carry
            dist, carry = policy.distribution(steps.obs[t, n], carry=carry)
            value, carry = policy.value(steps.obs[t, n], carry=carry)
            assert_close((dist.logits, value), (steps.dist.log_probs[t, n], steps.value[t, n]))
            if not steps.terminated[t, n]:
                last, _ = policy.value(steps.next_obs[t, n], carry=carry)
                assert_close(last, steps.next_value[t, n])


@pytest.mark.parametrize("settings", [{}, *MEMORIES])
def test_only_a_memory_can_repeat_a_cue(settings):
    policy = trained(
        probe(80, **settings | ({"rnn_size": 16} if settings else {})), env=Cue()
    ).policy
    score = evaluate(policy, Cue(), KEY, num_episodes=256).returns.mean()
    assert score > 0.95 if settings else abs(score) < 0.25  # its actions are sampled


def test_each_method_advances_its_own_part_of_a_carry_of_fixed_structure():
    learner = make_learner(small(rnn="lstm", rnn_size=5, rnn_layers=3), env=Cue())
    policy = learner.policy(jax.jit(learner.init)(KEY))
    zero = policy.initial_carry()
    assert [x.shape for x in jax.tree.leaves(zero["actor"])] == [(5,)] * 6
    carry, _ = jax.lax.scan(lambda c, obs: policy.act(obs, carry=c)[::-1], zero, jnp.ones((3, 2)))
    assert_same(carry["critic"], zero["critic"])
    assert all(x.any() for x in jax.tree.leaves(carry["actor"]))
    assert_same(policy.value([1.0, 1.0], carry=zero), policy.value([1.0, 1.0]))


@pytest.mark.parametrize("rnn", [None, "gru"])
def test_an_epoch_visits_every_sample_once(rnn):
    def numbers(params, batch, context):
        numbered = batch.replace(target=jnp.arange(32.0).reshape(8, 4))
        return context.minibatches(context.key, numbered).target

    seen = spy(numbers)(small(rnn=rnn), env=Walk())
    assert seen.shape == ((2, 8, 2) if rnn else (2, 1, 16))
    assert_same(np.sort(seen, axis=None), np.arange(32))
    assert (np.diff(seen, axis=1) == 4).all()


def shapes(cfg, env):
    params = jax.eval_shape(make_learner(cfg, env=env).init, KEY).params
    return {
        "/".join(key.key for key in path[:-1]): x.shape
        for path, x in jax.tree.leaves_with_path(params)
        if path[-1].key in ("kernel", "scale")
    }


def test_the_layers_follow_the_settings():
    cfg = small(torso="cnn", hidden=(8,), critic_hidden=(), actor_obs="image", layer_norm=True)
    assert shapes(cfg, Everything()) == {
        "actor/torso/Conv_0": (3, 3, 2, 16),
        "actor/torso/LayerNorm_0": (16,),
        "actor/torso/Dense_0": (64, 8),
        "actor/torso/LayerNorm_1": (8,),
        "actor/head": (8, 3),
        "critic/torso/Conv_0": (3, 3, 2, 16),
        "critic/torso/LayerNorm_0": (16,),
        "critic/head": (66, 1),
    }
    assert list(shapes(small(share_torso=True), Walk())) == [
        "actor/head",
        "actor/torso/Dense_0",
        "critic/head",
    ]


def test_a_large_image_gets_the_deeper_network():
    class Camera:
        action_space = Discrete(2)

        def reset(self, key):
            return (), TimeStep(obs=jnp.zeros((84, 84), jnp.uint8))

        def step(self, key, state, action):
            return self.reset(key)

    assert shapes(small(torso="cnn"), Camera())["actor/torso/Dense_0"] == (7 * 7 * 64, 16)


def test_the_first_weights_are_orthogonal_with_the_usual_gains():
    params = jax.jit(make_learner(small(), env=Walk()).init)(KEY).params
    for role, gain in {"actor": 0.01, "critic": 1}.items():
        for layer, wanted in [
            (params[role]["torso"]["Dense_0"], 2**0.5),
            (params[role]["head"], gain),
        ]:
            assert_close(np.linalg.svd(layer["kernel"], compute_uv=False), wanted)
            assert not layer["bias"].any()


def test_layer_norm_and_the_activation_by_hand():
    learner = make_learner(small(layer_norm=True, activation="relu"), env=Walk())
    policy, obs = learner.policy(jax.jit(learner.init)(KEY)), np.array([1.0, -2.0, 30.0])
    critic = policy.params["critic"]
    x = obs @ critic["torso"]["Dense_0"]["kernel"]
    expected = np.maximum((x - x.mean()) / x.std(), 0) @ critic["head"]["kernel"]
    assert_close(policy.value(obs)[0], expected[0])


class Secret:
    """Pays a sign that is under one key of the observation only."""

    action_space = Discrete(2)

    def reset(self, key):
        sign = jax.random.rademacher(key, (), float)
        return sign, TimeStep(obs={"plain": jnp.ones(2), "secret": sign})

    def step(self, key, sign, action):
        obs = {"plain": jnp.ones(2), "secret": sign}
        return sign, TimeStep(obs=obs, reward=sign, terminated=True)


@pytest.mark.parametrize(("critic_obs", "knows"), [(("plain", "secret"), 1), ("plain", 0)])
def test_only_a_privileged_critic_knows_the_secret_and_the_actor_needs_none(critic_obs, knows):
    cfg = probe(actor_obs="plain", critic_obs=critic_obs, normalize_obs=True)
    policy = trained(cfg, env=Secret()).policy
    for sign in (-1, 1):
        assert_close(policy.value({"plain": [1, 1], "secret": sign})[0], knows * sign, 0.15)
    assert policy.act({"plain": [1, 1]})[0] in (0, 1)
    with pytest.raises(ValueError, match="plain"):
        policy.act({"secret": 1})


@pytest.mark.parametrize("rnn", [None, "gru", "lstm"])
def test_bfloat16_lowers_the_products_and_nothing_that_is_kept(rnn):
    cfg = small(env="Pendulum-v1", rnn=rnn, layer_norm=True, normalize_obs=True, lr=0)
    exact, low = trained(cfg), trained(cfg.replace(dtype="bfloat16"))
    assert [x.dtype for x in jax.tree.leaves(low)] == [x.dtype for x in jax.tree.leaves(exact)]
    assert 0 < abs(low.metrics.value_loss[0] / exact.metrics.value_loss[0] - 1) < 0.02
    assert low.metrics.approx_kl[0] < 1e-6  # acting and learning round alike
