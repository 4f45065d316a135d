import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from purejaxppo import make_learner, make_train
from purejaxppo.maths.trust_region import conjugate_gradients, line_search, natural_step
from tests.commands import ROOT
from tests.helpers import KEY, assert_close, assert_same, distance, run_of, small, trained
from tests.toys import SPACES, Bandit, Walk

pytestmark = pytest.mark.slow


def test_conjugate_gradients_solve_and_then_stay_put():
    matrix, b = jnp.array([[4.0, 1.0], [1.0, 3.0]]), jnp.array([1.0, 2.0])
    assert_close(conjugate_gradients(matrix.dot, b, 50), [1 / 11, 7 / 11])
    assert_same(conjugate_gradients(matrix.dot, 0 * b, 5), [0, 0])


def test_the_natural_step_by_hand():
    # F + I = diag(2, 4), so x = (1, 1), whose squared length in that metric is 6.
    step = natural_step(
        lambda x: 0.5 * x @ (jnp.array([1.0, 3.0]) * x),
        jnp.zeros(2),
        jnp.array([2.0, 4.0]),
        0.03,
        1,
        5,
    )
    assert_close(step, [0.1, 0.1])


def test_the_line_search_takes_the_first_step_that_qualifies_or_none():
    assert_close(line_search(lambda fraction: fraction < 0.6), 0.8**3)
    assert line_search(lambda fraction: fraction < 0) == 0


def test_an_update_is_the_step_that_the_explicit_fisher_matrix_gives():
    cfg = small(num_envs=16, algorithm="trpo", hidden=(3,), cg_steps=60, ent_coef=0.1)
    learner = make_learner(cfg.replace(normalize_advantages=None, gamma=0.0), env=Walk())
    state, rollout = jax.jit(lambda key: learner.collect(learner.init(key)))(KEY)
    new, metrics = jax.jit(learner.update)(state, rollout)
    old, unravel = ravel_pytree(state.params["actor"])

    def log_probs(x):
        layer, head = unravel(x)["torso"]["Dense_0"], unravel(x)["head"]
        hidden = jnp.tanh(rollout.obs @ layer["kernel"] + layer["bias"])
        return jax.nn.log_softmax(hidden @ head["kernel"] + head["bias"])

    def surrogate(x):
        chosen = (log_probs(x) * jax.nn.one_hot(rollout.action, 3)).sum(-1)
        entropy = -(jnp.exp(log_probs(x)) * log_probs(x)).sum(-1)
        gain = jnp.exp(chosen - rollout.log_prob) * (rollout.reward - rollout.value)
        return (gain + 0.1 * entropy).mean()

    def kl(x):
        return (jnp.exp(log_probs(old)) * (log_probs(old) - log_probs(x))).sum(-1).mean()

    damped = jax.hessian(kl)(old) + 0.1 * np.eye(len(old))
    x = np.linalg.solve(damped, jax.grad(surrogate)(old))
    step = x * np.sqrt(2 * 0.01 / (x @ damped @ x)) * metrics.info["step_fraction"]
    assert metrics.info["step_fraction"] > 0.5
    assert_close(ravel_pytree(new.params["actor"])[0], old + step, atol=2e-4)
    assert_close(metrics.info["kl"], kl(old + step), atol=1e-5)
    assert metrics.approx_kl > 1e-3  # taken after the step
    assert_close(metrics.actor_grad_norm, np.linalg.norm(jax.grad(surrogate)(old)))
    assert 0 < metrics.critic_grad_norm != metrics.actor_grad_norm


@pytest.mark.parametrize("space", ["discrete", "box"])
def test_no_accepted_step_exceeds_max_kl(space):
    cfg = small(algorithm="trpo", cg_damping=1e-3, anneal_lr=False)
    learner = make_learner(cfg, env=Walk(action_space=SPACES[space]))

    def step(state, _):
        state, rollout = learner.collect(state)
        after, _ = learner.update(state, rollout)
        dists = [
            jax.vmap(jax.vmap(lambda obs, s=s: learner.policy(s).distribution(obs)[0]))
            for s in (state, after)
        ]
        return after, dists[0](rollout.obs).kl_divergence(dists[1](rollout.obs)).mean()

    def run(limit):
        return jax.lax.scan(step, learner.init(KEY, max_kl=limit), length=30)[1] / limit

    shares = jax.jit(jax.vmap(run))(jnp.array([1e-3, 0.05, 1.0]))
    assert shares.max() <= 1.001
    assert (np.median(shares[:2], axis=1) > 0.3).all()


def test_if_no_step_improves_the_policy_is_kept_and_the_critic_still_learns():
    def cliff(params, batch, outputs, key):
        return 100.0 * (batch.dist.kl(outputs.dist).mean() > 1e-6), {}

    cfg, env = small(algorithm="trpo"), Bandit(lambda sign, action: action)
    train = make_train(cfg, env=env, extra_loss=cliff)
    out, first = jax.jit(train)(KEY), jax.jit(make_learner(cfg, env=env).init)(KEY)
    assert out.metrics.info["step_fraction"] == 0
    assert_same(out.policy.params["actor"], first.params["actor"])
    assert distance(out.policy.params["critic"], first.params["critic"]) > 1e-3
    assert not out.metrics.diverged


def vmapped_is_single():
    cfg, keys = small(2, num_steps=128, hidden=(64, 64), algorithm="trpo"), jax.random.split(KEY, 4)
    outs = jax.jit(jax.vmap(make_train(cfg, env=Walk())))(keys)
    assert (outs.metrics.info["step_fraction"] > 0).all()
    alone = jax.jit(make_train(cfg, env=Walk()))(keys[3])
    assert_close(run_of(outs.metrics.info["kl"], (3, 0)), alone.metrics.info["kl"][0], 0, 0.02)


def test_a_vmapped_run_steps_as_a_single_one():
    vmapped_is_single()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.optimised
def test_and_so_it_does_on_one_core_where_xla_compiles_other_code():
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from tests.algorithms.test_trpo import vmapped_is_single; vmapped_is_single()"
    )
    root = ROOT
    assert subprocess.run([sys.executable, "-c", code], cwd=root).returncode == 0


def test_the_critic_takes_its_own_rate():
    out = trained(small(2, algorithm="trpo", critic_lr=0.02), env=Walk())
    assert_close(out.metrics.lr, [0.02, 0.01])
