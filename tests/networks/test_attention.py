"""The transformer acts as it learns, and sees what it should and nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from benchmarks.attention import SHARED, Recall
from purejaxppo import Config, export, load_policy, make_learner, make_train, resume, run
from purejaxppo.networks.attention import Transformer
from purejaxppo.networks.network import carry_after
from tests.commands import assert_same_run
from tests.helpers import KEY, assert_close, collected, small, trained
from tests.toys import Walk

WINDOW = 5
ATTENTION = {"rnn": "transformer", "rnn_size": 8, "attention_window": WINDOW, "attention_heads": 2}


def network(layers):
    module = Transformer(8, layers, WINDOW, 2)
    carry = jax.tree.map(lambda x: jnp.stack([x] * 3), module.initialize_carry(KEY, (4,)))
    shapes = jax.eval_shape(module.init, KEY, carry, jnp.zeros((1, 3, 4)), jnp.zeros((1, 3), bool))
    chance = np.random.default_rng(0)
    params = jax.tree.map(lambda x: chance.normal(0, 0.5, x.shape).astype(np.float32), shapes)
    return jax.jit(lambda *args: module.apply(params, *args)), carry


def test_a_sequence_gives_what_its_steps_give_one_at_a_time():
    (apply, first), chance = network(layers=2), np.random.default_rng(1)
    x, start = chance.normal(size=(150, 3, 4)).astype(np.float32), chance.random((150, 3)) < 0.1
    carry, outputs, carries = first, [], []
    for time in range(150):
        trace, y = apply(carry, x[time : time + 1], start[time : time + 1])
        outputs.append(y[0])
        carries.append(carry := carry_after(trace, 0))
    trace, whole = apply(carries[6], x[7:], start[7:])  # in three blocks, after a rollout's end
    assert_close(whole, np.array(outputs[7:]), atol=1e-4)
    times = [0, 70, 142]
    wanted = [jax.tree.map(lambda x, i=i: x[i], carries[7 + t]) for i, t in enumerate(times)]
    wanted = jax.tree.map(lambda *rows: np.stack(rows), *wanted)
    assert_close(carry_after(trace, jnp.array(times)), wanted, atol=1e-4)


def test_a_step_sees_its_window_but_not_the_future_or_another_episode():
    apply, carry = network(layers=1)
    x, start = np.random.default_rng(1).normal(size=(12, 3, 4)), np.zeros((12, 3), bool)
    start[8, 1] = True
    for row, first in ((0, 10 - WINDOW), (1, 8)):
        slopes = jax.grad(lambda x, row=row: apply(carry, x, start)[1][10, row].sum())(x)
        assert np.argwhere(np.any(slopes, -1)).tolist() == [[t, row] for t in range(first, 11)]


@pytest.mark.slow
def test_the_first_ratios_are_one_and_a_truncated_step_is_valued_with_its_own_memory():
    cfg = small(3, **ATTENTION, rnn_layers=2, num_minibatches=1, update_epochs=1, lr=0.1)
    assert_close(trained(cfg, env=Walk()).metrics.approx_kl, [0, 0, 0], atol=1e-7)
    learner, state, rollout = collected(cfg.replace(max_episode_steps=3), env=Walk())
    policy, carry = learner.policy(state), None
    row = int(np.argmax(rollout.truncated[2] & ~rollout.start[1:3].any(0)))
    for obs in (*rollout.obs[:3, row], rollout.next_obs[2, row]):
        value, carry = policy.value(obs, carry=carry)
    assert rollout.truncated[2, row]
    assert_close(rollout.next_value[2, row], value)


@pytest.mark.long
def test_memory_grows_with_the_window_and_not_with_the_window_times_the_rollout():
    def megabytes(window, steps):
        cfg = small(**ATTENTION | {"attention_window": window, "rnn_size": 32}, num_steps=steps)
        learner = make_learner(cfg, env=Recall())
        program = jax.jit(learner.step).lower(jax.eval_shape(learner.init, KEY)).compile()
        return program.memory_analysis().temp_size_in_bytes / 1e6

    short, long = (megabytes(512, steps) - megabytes(16, steps) for steps in (128, 1024))
    assert long < 1.5 * short


@pytest.mark.slow
def test_it_resumes_exactly_and_exports(tmp_path):
    cfg = small(4, **ATTENTION, anneal_lr=False, dtype="bfloat16")
    run(cfg, env=Walk(), out=tmp_path / "a", progress=False)
    run(cfg.replace(total_timesteps=64), env=Walk(), out=tmp_path / "b", progress=False)
    resume(tmp_path / "b", env=Walk(), total_timesteps=128, progress=False)
    assert_same_run(tmp_path / "b", tmp_path / "a")

    policy, carry = load_policy(tmp_path / "a"), None
    session = onnxruntime.InferenceSession(export(policy, tmp_path / "policy.onnx"))
    state = [np.array(x)[None] for x in jax.tree.leaves(policy.initial_carry()["actor"])]
    for obs in np.random.default_rng(0).normal(size=(8, *policy.example_obs().shape)):
        inputs = {"obs": obs[None].astype(np.float32), "state_0": state[0], "state_1": state[1]}
        action, *state = session.run(None, inputs)
        wanted, carry = policy.act(obs, carry=carry)
        assert action == wanted
        assert_close(tuple(x[0] for x in state), tuple(jax.tree.leaves(carry["actor"])))


@pytest.mark.optimised
def test_it_recalls_across_a_rollouts_start():
    """An episode has 13 steps, so most of them span two rollouts."""
    settings = SHARED | ATTENTION | {"rnn_size": 16, "attention_window": 16, "hidden": (16,)}
    settings |= {"num_steps": 16, "num_envs": 64, "ent_coef": 0.01, "gamma": 1.0}
    settings |= {"total_timesteps": 102_400, "update_epochs": 4, "eval_every": 100}
    train = jax.jit(make_train(Config(**settings), env=Recall(delay=12)))
    shares = [train(jax.random.key(seed)).evals.returns.mean() for seed in range(3)]
    assert np.median(shares) > 0.95  # where guessing gets 0.25


@pytest.mark.parametrize(
    ("settings", "cause"),
    [(ATTENTION | {"attention_heads": 3}, "must divide"), ({"attention_window": 9}, "needs rnn")],
)
def test_what_has_no_meaning_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        make_learner(small(**settings), env=Walk())


def test_the_weights_that_a_policy_shows_are_those_of_its_scores():
    cfg = small(rnn="transformer", rnn_size=4, rnn_layers=2, attention_window=2, attention_heads=2)
    learner = make_learner(cfg, env=Walk())
    policy, obs = learner.policy(jax.jit(learner.init)(KEY)), Walk().reset(KEY)[1].obs
    # With the second layer's queries at 0, only its biases decide. One head's leans to the newest.
    memory = policy.params["actor"]["memory"]
    memory["Dense_9"]["kernel"] *= 0
    memory["bias_1"] = jnp.log(jnp.array([[1.0, 2, 5], [1, 1, 1]]))
    found, carry = [], None
    for step in range(3):
        acted = policy.act(obs + step, carry=carry)[1]
        weights, carry = policy.attention(obs + step, carry=carry)
        assert_close(carry, acted)
        found.append(weights)
    assert_close(found[0], np.tile([0, 0, 1], (2, 2, 1)))
    assert_close(found[1][1, 0], [0, 2 / 7, 5 / 7])
    assert_close(found[2][1], [[1 / 8, 2 / 8, 5 / 8], jax.nn.softmax(np.array([-2.0, -1, 0]))])
    assert_close(found[2][0].sum(-1), [1, 1])
    plain = make_learner(small(), env=Walk())
    with pytest.raises(ValueError, match="Only an actor with rnn='transformer'"):
        jax.eval_shape(lambda: plain.policy(plain.init(KEY)).attention(obs))
