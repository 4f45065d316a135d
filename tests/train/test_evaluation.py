"""Using a policy: `act`, `value`, `distribution`, `evaluate`, and evaluation during training."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from purejaxppo import TimeStep, evaluate, export, make_env, make_learner, make_train
from tests.helpers import KEY, assert_close, assert_same, collected, run_of, small, trained
from tests.toys import Bandit, Counter, Walk


def untrained(cfg, **parts):
    learner = make_learner(cfg, **parts)
    return learner.policy(jax.jit(learner.init)(KEY))


@pytest.fixture(scope="module")
def pendulum():
    cfg = small(2, env="Pendulum-v1", env_params={"g": 3.0}, max_episode_steps=20)
    return jax.jit(make_train(cfg.replace(normalize_obs=True)))(KEY, env_params={"m": 2.0}).policy


def test_the_policy_takes_raw_observations_as_training_did():
    learner = make_learner(small(2, normalize_obs=True), env=Walk(drift=3.0))
    state, rollout = jax.jit(lambda key: learner.collect(learner.step(learner.init(key))[0]))(KEY)
    policy, (obs, action) = learner.policy(state), run_of((rollout.obs, rollout.action), (5, 1))
    dist, _ = policy.distribution(obs)
    assert isinstance(dist, distrax.Categorical)
    assert_close(dist.log_prob(action), rollout.log_prob[5, 1])
    assert_close(policy.value(obs.tolist())[0], rollout.value[5, 1])
    assert policy.act(np.asarray(obs, np.float64))[0] == dist.mode()


def test_a_first_evaluation_under_jit_leaves_no_tracer_for_the_next(pendulum):
    def score(key):
        return evaluate(pendulum, "Pendulum-v1", key, env_params={"g": 2.5}).returns

    first, second = jax.jit(score), jax.jit(lambda key: score(key))
    assert_close((first(KEY), second(KEY)), (second(KEY), score(KEY)), atol=1e-3)


def test_actions_are_ready_for_the_environment(pendulum):
    obs, keys = jnp.ones(3), jax.random.split(KEY, 1000)
    actions, _ = jax.vmap(lambda key: pendulum.act(obs, key=key))(keys)
    assert actions.shape == (1000, 1)
    assert (actions.min(), actions.max()) == (-2, 2)
    assert_close(pendulum.act(obs)[0], 2 * pendulum.distribution(obs)[0].mean())
    assert pendulum.act(obs, key=jax.random.PRNGKey(1))[0] != pendulum.act(obs)[0]
    assert repr(pendulum) == "Policy(env='gymnax/Pendulum-v1', parameters=163)"


def test_a_batch_of_policies_says_so_and_is_refused_where_one_is_needed(pendulum):
    batch = jax.tree.map(lambda x: np.stack([x] * 3), pendulum)
    assert repr(batch) == "Policy(env='gymnax/Pendulum-v1', parameters=163, batch=(3,))"
    for use in (
        lambda: evaluate(batch, "Pendulum-v1", KEY),
        lambda: batch.act(jnp.ones(3)),
        lambda: make_learner(small(2, env="Pendulum-v1")).init(KEY, init_policy=batch),
    ):
        with pytest.raises(ValueError, match=r"batch of policies of shape \(3,\)"):
            use()


def test_a_wrong_observation_or_mask_is_named(pendulum):
    with pytest.raises(ValueError, match=r"shape \(5, 3\).*jax.vmap"):
        pendulum.act(jnp.ones((5, 3)))
    with pytest.raises(ValueError, match="action_mask"):
        pendulum.act(jnp.ones(3), action_mask=[1])
    with pytest.raises(ValueError, match="never negative"):
        untrained(small(), env=Counter()).act(jnp.ones(1), action_mask=[0, -1e9])


def test_a_forgotten_mask_is_an_error(tmp_path):
    env = Bandit(lambda *_: 0.0, Discrete(3), action_mask=[1, 0, 1])
    policy = untrained(small(), env=env)
    for method in (policy.act, policy.distribution):
        with pytest.raises(ValueError, match="Pass action_mask=, with 3 flags"):
            method([1.0])
    policy.act([1.0], action_mask=[1, 1, 1])
    policy.value([1.0])
    export(policy, tmp_path / "policy.stablehlo", action_mask=False)


def test_the_training_environments_name_takes_the_training_parameters(pendulum):
    def score(env, **more):
        return evaluate(pendulum, env, KEY, num_episodes=4, **more)

    by_name = score("Pendulum-v1")
    assert_same(by_name.lengths, [20] * 4)
    assert not by_name.cut.any()
    assert_close(by_name, score(make_env("Pendulum-v1", g=3.0, m=2.0)))
    heavier = score("gymnax/Pendulum-v1", env_params={"g": 30.0})
    assert_close(heavier, score(make_env("Pendulum-v1", g=30.0, m=2.0)))
    swept = jax.jit(jax.vmap(lambda g: score("Pendulum-v1", env_params={"g": g})))
    assert_close(swept(jnp.array([3.0, 30.0])).returns, [by_name.returns, heavier.returns], 1e-3)
    assert not np.allclose(score("Pendulum-v1", deterministic=False).returns, by_name.returns)


def test_an_environment_that_does_not_fit_is_refused(pendulum):
    with pytest.raises(ValueError, match="action space"):
        evaluate(pendulum, "CartPole-v1", KEY)
    with pytest.raises(ValueError, match=r"shape \(3,\), not \(2,\)"):
        evaluate(pendulum, "MountainCarContinuous-v0", KEY)


def test_evaluation_always_ends_and_says_what_it_cut():
    policy, endless = untrained(small(), env=Counter()), Counter(ends_by=())
    result = evaluate(policy, endless, KEY, num_episodes=2, max_steps=7)
    assert_same((result.returns, result.lengths, result.cut), (7, 7, True))
    assert_same(evaluate(policy, endless, KEY, num_episodes=2).lengths, 10_000)
    assert not evaluate(policy, Counter(), KEY, num_episodes=2, max_steps=4).cut.any()
    faulty = evaluate(untrained(small(), env=Walk()), Walk(faults=0.3), KEY)
    assert np.isfinite(faulty.returns).all()
    assert 0.3 < faulty.cut.mean() < 0.7


def test_evaluation_does_not_favour_short_episodes():
    class ShortOrLong:
        action_space = Discrete(2)

        def reset(self, key):
            return jnp.where(jax.random.bernoulli(key), 1, 99), TimeStep(obs=0.0)

        def step(self, key, left, action):
            return left - 1, TimeStep(obs=0.0, reward=1, terminated=left == 1)

    result = evaluate(untrained(small(), env=ShortOrLong()), ShortOrLong(), KEY, num_episodes=4000)
    assert 47 < result.returns.mean() < 53


def test_evaluation_during_training_leaves_training_as_it_is():
    cfg = small(5, normalize_obs=True)
    out = trained(cfg.replace(eval_every=2, eval_episodes=3), env=Walk())
    assert out.evals.returns.shape == out.evals.lengths.shape == (2, 3)
    assert (out.evals.lengths > 0).all()
    assert not np.allclose(*out.evals.returns)
    assert_same(out.state, trained(cfg, env=Walk()).state)
    never = jax.eval_shape(make_train(cfg.replace(eval_every=9), env=Walk()), KEY)
    assert never.evals.returns.shape == (0, 128)


def test_evaluation_has_its_own_parameters_and_runs_only_when_due_under_vmap():
    calls = []

    class Counted(Counter):
        def step(self, key, state, action):
            if "terminated" in self.ends_by:
                jax.debug.callback(lambda: calls.append(1))
            return super().step(key, state, action)

    own = {"length": 3, "ends_by": ("terminated",)}
    train = make_train(small(6, eval_every=3, eval_episodes=2, eval_env_params=own), env=Counted())
    outs = jax.jit(jax.vmap(lambda pay: train(KEY, env_params={"pay": pay})))(jnp.array([1.0, 5.0]))
    assert_same(outs.evals.returns[:, :, 0], [[3, 3], [15, 15]])
    assert_same(outs.metrics.episode_length, 4)
    jax.effects_barrier()
    assert len(calls) == 2 * 3  # evaluations times steps


def test_randomisation_is_for_each_instance_and_episode_and_evaluation_can_fix_it():
    def randomize(key):
        return {"pay": jax.random.uniform(key, minval=1, maxval=2)}

    _, _, rollout = collected(small(), env=Counter(), randomize=randomize)
    episodes = np.asarray(rollout.reward).T.reshape(8, 4)
    assert (episodes == episodes[:, :1]).all()
    assert len(set(episodes[:, 0])) == 8
    cfg = small(eval_every=1, eval_episodes=4)
    assert trained(cfg, env=Counter(), randomize=randomize).evals.returns.std() > 0.1
    fixed = trained(cfg.replace(eval_env_params={"pay": 3}), env=Counter(), randomize=randomize)
    assert_same(fixed.evals.returns, 12)
    with pytest.raises(ValueError, match="which randomize draws"):
        make_train(cfg, env=Counter(), randomize=randomize)(KEY, env_params={"pay": 1.0})

    def returns(**how):
        return np.asarray(evaluate(fixed.policy, Counter(), KEY, num_episodes=8, **how).returns)

    drawn = returns(randomize=randomize)
    assert len(set(drawn)) == 8
    assert 4 < drawn.min() < drawn.max() < 8
    assert_same(returns(randomize=randomize, env_params={"pay": 3}), 12)
    with pytest.raises(ValueError, match="randomize must be a function"):
        returns(randomize=2)


def test_evaluation_can_have_a_longer_limit_than_training(pendulum):
    longer = {"max_steps_in_episode": 30}
    assert_same(evaluate(pendulum, "Pendulum-v1", KEY, env_params=longer).lengths, 30)
    cfg = small(env="Pendulum-v1", max_episode_steps=5, eval_every=1, eval_env_params=longer)
    out = trained(cfg)
    assert_same((out.metrics.episode_length, out.evals.lengths), (5, 30))


def test_the_name_keeps_the_arguments_that_the_training_object_was_built_with():
    policy = untrained(small(), env=make_env("MemoryChain-bsuite", num_bits=3, memory_length=2))
    assert_same(evaluate(policy, "MemoryChain-bsuite", KEY).lengths, 3)
