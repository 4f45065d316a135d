"""Tests that need four devices. `test_devices.py` runs them in a process that has those."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from purejaxppo import Config, evaluate, load_policy, make_learner, make_train, resume, run, sweep
from purejaxppo.experiments.saving import checkpoints
from tests.commands import assert_same_run
from tests.helpers import KEY, assert_close, assert_same, distance, run_of, small, trained
from tests.toys import SPACES, Everything, Tally, Walk

SCALED = {"normalize_obs": True, "normalize_reward": True, "normalize_value": True}
# One minibatch is the whole batch, however the devices shuffle.
WHOLE = {"num_envs": 8, "num_minibatches": 1, **SCALED}


def assert_equal_replicas(state):
    shared = state.replace(episodes=None)
    for leaf in jax.tree.leaves(shared):
        first, *others = (shard.data for shard in leaf.addressable_shards)
        assert others
        for other in others:
            np.testing.assert_array_equal(first, other)


def on_one_and_on_many(cfg, devices, **parts):
    """One update on the same rollout: the state before, and each side's state and metrics."""
    one, many = (make_learner(cfg.replace(num_devices=n), **parts) for n in (1, devices))
    state, rollout = jax.jit(lambda key: many.collect(many.init(key)))(KEY)
    found = jax.jit(many.update)(state, rollout)
    assert_equal_replicas(found[0])
    wanted = jax.jit(one.update)(*jax.device_get((state, rollout)))
    # An update leaves the instances alone, and a broken one holds NaN.
    each = ((x, x.episodes.replace(instances=None), metrics) for x, metrics in (wanted, found))
    return state, *((x.replace(episodes=episodes), metrics) for x, episodes, metrics in each)


def own_loss(params, minibatch, outputs, key):
    size = jnp.square(outputs.value).mean()
    return size + optax.tree.norm(params, squared=True), {"size": size}


@pytest.mark.parametrize("devices", [2, 4])
def test_the_raw_gradient_is_that_of_the_whole_batch(devices):
    """Plain descent at rate 1 moves by the gradient itself. Adam would hide a wrong factor."""
    cfg = small(**WHOLE, update_epochs=1, lr=1, max_grad_norm=None, critic_l2=0.1, ent_coef=0.1)
    parts = {"env": Walk(faults=0.3), "optimizer": optax.sgd, "extra_loss": own_loss}
    before, wanted, found = on_one_and_on_many(cfg, devices, **parts)
    assert found[1].env_errors > 0  # so the devices count different numbers of samples
    assert distance(found[0].params, before.params) > 0.1
    assert_close(found, wanted)


@pytest.mark.parametrize(
    "more", [{}, {"rnn": "gru", "rnn_size": 8, "layer_norm": True, "extensions": [{"RND": {}}]}]
)
def test_the_native_kernels_add_up_the_whole_batchs_gradient(more):
    """With this ε Adam's step is in proportion to the gradient, so a wrong factor would show."""
    options = {"critic_l2": 0.1, "ent_coef": 0.1, "lr": 1, "adam_eps": 10, "max_grad_norm": None}
    cfg = small(**WHOLE | options | more, kernels="native")
    # An extension's loss is a mean on each device, so with one they must count as many samples.
    env = Walk(faults=0.0 if more else 0.3, action_space=SPACES["box"])
    before, wanted, found = on_one_and_on_many(cfg, 4, env=env)
    assert distance(found[0].params, before.params) > 0.01
    assert_close(found, wanted)


def test_a_vmap_over_sharded_keys_gives_the_runs_of_one_device():
    train = jax.jit(jax.vmap(make_train(small(2, adam_eps=1e-2), env=Walk())))
    keys, mesh = jax.random.split(KEY, 4), jax.sharding.Mesh(jax.devices(), ("runs",))
    spread = train(jax.device_put(keys, jax.NamedSharding(mesh, jax.P("runs"))))
    assert len(spread.metrics.entropy.sharding.device_set) == 4
    assert_close(spread.state.params, train(keys).state.params)


def own_rule(params, state, batch, context):
    gradient = jax.grad(lambda p: jnp.square(context.outputs(p, batch).value).mean())(params)
    return optax.tree.add_scale(params, -0.1, gradient), state, {"reward": batch.reward.mean()}


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"algorithm": "trpo"}, {"env": Everything(kind="box")}),
        ({"rnn": "gru", "normalize_advantages": "batch"}, {"env": Everything(num_agents=2)}),
        pytest.param(
            {"target_kl": 1e-5, "adaptive_kl": 1e-6, "update_epochs": 4, "lr_halve_after": 1},
            {"env": Walk()},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {}, {"env": Walk(), "update_rule": (lambda _: (), own_rule)}, marks=pytest.mark.slow
        ),
        pytest.param({}, {"env": Walk(), "extensions": {"it": Tally()}}, marks=pytest.mark.slow),
    ],
    ids=["trpo", "memory", "kl", "own rule", "extension"],
)
def test_every_statistic_and_decision_is_global(settings, parts):
    before, wanted, found = on_one_and_on_many(small(**WHOLE | settings), 4, **parts)
    assert distance(found[0].params, before.params) > 1e-4
    assert_close(found, wanted, atol=2e-4, rtol=2e-3)


def test_devices_play_their_own_episodes_and_only_sums_pass_between_them():
    cfg = small(3, num_envs=128, num_devices=4, stagger_starts=True, max_episode_steps=9, **SCALED)
    program = jax.jit(make_train(cfg, env=Walk())).lower(KEY).compile()
    text, out = program.as_text(), program(KEY)
    assert "all-reduce" in text
    assert not re.search("all-gather|all-to-all|collective-permute", text)
    assert_equal_replicas(out.state)
    assert len(np.unique(out.state.episodes.instances.current.obs[:, 0, 0])) == 128
    assert out.state.obs_moments["obs"].count == 3 * 128 * 8


def test_a_rollouts_report_covers_all_devices():
    learner = make_learner(small(num_envs=8, num_devices=4), env=Walk())
    _, rollout = jax.jit(lambda key: learner.collect(learner.init(key)))(KEY)
    assert rollout.report.episode_count == (rollout.terminated | rollout.truncated).sum() > 0
    assert rollout.report.terminated_sum == rollout.terminated.sum() > 0


def test_seeds_spread_over_devices_are_the_runs_that_they_would_be_alone():
    cfg = small(4, **SCALED)
    result = run(cfg, env=Walk(), seeds=3)
    assert_same(run_of(result.state, 2), trained(cfg, seed=2, env=Walk()).state)
    padded = run(cfg, env=Walk(), seeds=5)  # two on each of three devices, and one to spare
    assert padded.metrics.lr.shape == (5, 4)
    assert_close(padded.metrics.value_loss[:3, 0], result.metrics.value_loss[:, 0])


@pytest.mark.slow
def test_a_sharded_run_resumes_exactly_and_on_other_devices(tmp_path):
    cfg = small(6, num_envs=64, num_devices=4, eval_every=2, eval_episodes=4, rnn="gru", **SCALED)
    whole = run(cfg, env=Walk(), seeds=2, out=tmp_path / "whole")
    half = {"checkpoint_every": 3, "callbacks": [lambda state, _: state.update[0] == 3]}
    run(cfg, env=Walk(), seeds=2, out=tmp_path / "half", **half)
    resume(tmp_path / "half", env=Walk())
    assert_same_run(tmp_path / "half", tmp_path / "whole")

    before = checkpoints.latest(tmp_path / "whole").arrays
    moved = resume(tmp_path / "whole", env=Walk(), num_devices=1)
    assert_same(
        moved.state.episodes.instances.current.obs, before["state.episodes.instances.current.obs"]
    )
    assert_same(load_policy(tmp_path / "whole").params, run_of(whole.policy.params, 0))
    assert resume(tmp_path / "whole", env=Walk(), total_timesteps=512 * 8).updates == 8


@pytest.mark.slow
def test_a_sweep_may_shard_its_runs():
    result = sweep(small(2, num_envs=8), env=Walk(), seeds=2, grid={"num_devices": [1, 2]})
    assert np.isfinite(result.summary().iqm).sum() == 2


@pytest.mark.slow
def test_it_learns():
    out = trained(Config(env="CartPole-v1", total_timesteps=200_000, num_devices=2))
    assert evaluate(out.policy, "CartPole-v1", KEY).returns.mean() > 400


def test_simulators_on_the_host_are_stepped_as_for_one_device():
    cfg = small(env="gymnasium/CartPole-v1", num_steps=32, rnn="gru", rnn_size=4, **WHOLE)
    one, two = (run(cfg.replace(num_devices=x), progress=False) for x in (1, 2))
    assert one.metrics.episode_return_sum == two.metrics.episode_return_sum > 0
    assert_close(two.policy.params, one.policy.params, atol=1e-4)
