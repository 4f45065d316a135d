"""The contract of `make_train` and `make_learner`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from purejaxppo import make_learner, make_train
from purejaxppo.config.config import CONTINUOUS
from tests.helpers import KEY, assert_close, assert_same, distance, run_of, small, trained
from tests.toys import SPACES, Bandit, Counter, Everything, Walk

pytestmark = pytest.mark.slow

CFG = small(4, env="CartPole-v1", normalize_obs=True, normalize_reward=True)


@pytest.fixture(scope="module")
def train():
    return jax.jit(make_train(CFG))


def test_metrics_have_one_value_for_each_update_at_any_width(train):
    out = train(KEY)
    assert {x.shape for x in jax.tree.leaves(out.metrics)} == {(4,)}
    assert out.evals is None
    assert out.metrics.action_std is out.metrics.action_saturation is None
    wide = jax.eval_shape(make_train(CFG.replace(num_envs=256, total_timesteps=8192)), KEY)
    assert jax.tree.map(jnp.shape, wide.metrics) == jax.tree.map(jnp.shape, out.metrics)


def test_a_key_decides_the_run_bit_for_bit_in_any_form(train):
    assert_same(train(KEY), train(KEY))
    assert_same(train(KEY), train(jax.random.PRNGKey(0)))
    assert distance(train(KEY).policy.params, train(jax.random.key(1)).policy.params) > 0.1


@pytest.mark.parametrize(
    "key", [0, jax.random.split(KEY, 2), jax.random.split(jax.random.PRNGKey(0))]
)
def test_anything_but_one_key_is_refused(key):
    with pytest.raises(ValueError, match="one key"):
        make_train(CFG)(key)


def test_a_run_of_a_vmap_is_the_run_alone(train):
    keys = jax.random.split(KEY, 3)
    assert_close(run_of(jax.vmap(train)(keys), 2), train(keys[2]), atol=1e-4)


def test_make_train_is_a_scan_of_step_which_is_collect_then_update(train):
    learner = make_learner(CFG)
    state, collect, update = learner.init(KEY), jax.jit(learner.collect), jax.jit(learner.update)
    for _ in range(4):
        state, metrics = update(*collect(state))
    assert_close((state, metrics), (train(KEY).state, run_of(train(KEY).metrics, -1)), atol=1e-4)


def test_annealing_falls_for_each_update_and_then_stays_at_zero(train):
    out = train(KEY)
    assert_close(out.metrics.lr / CFG.lr, [1, 0.75, 0.5, 0.25])
    after, metrics = jax.jit(make_learner(CFG).step)(out.state.replace(update=jnp.int32(9)))
    assert metrics.lr == 0
    assert_same(after.params, out.state.params)


def test_the_step_count_is_exact_past_two_to_the_31(train):
    learner = make_learner(CFG.replace(total_timesteps=2**35))
    state, metrics = jax.jit(learner.step)(train(KEY).state.replace(update=jnp.int32(2**29)))
    assert learner.timesteps(state) == 2**34 + 32
    assert_close(metrics.lr, CFG.lr / 2, atol=0)


def test_every_ratio_of_the_first_minibatch_is_one_while_observations_drift():
    def worst_ratio(params, minibatch, outputs, key):
        ratio = jnp.exp(outputs.dist.log_prob(minibatch.action) - minibatch.log_prob)
        return 0.0, {"worst": jnp.abs(ratio - 1).max()}

    train = make_train(
        small(3, lr=0, normalize_obs=True), env=Walk(drift=5.0), extra_loss=worst_ratio
    )
    fresh = jax.jit(train)(KEY).policy
    sharp = fresh.replace(params=jax.tree.map(lambda x: 5 * x, fresh.params))
    out = jax.jit(train)(KEY, init_policy=sharp)
    assert out.metrics.info["worst"].max() < 1e-5
    assert distance(out.policy.obs_moments, fresh.obs_moments) > 1


ALL_ON = {
    "final_ent_coef": 0.3,
    "final_clip_eps": 0.02,
    "noise_correlation": 0.9,
    "value_clip": 0.01,
    "clip_eps": 0.01,
    "ent_coef": 0.01,
    "explore_coef": 0.1,
    "critic_l2": 0.01,
    "critic_lr": 0.01,
    "min_std": 0.1,
    "normalize_obs": True,
    "obs_clip": 1.0,
    "adam_eps": 1e-2,
    "lr": 3e-3,
    "max_grad_norm": 0.1,
    "update_epochs": 4,
}
# These need another setting below, or an own loss as in test_own_parts.py.
APART = {"max_kl", "cg_damping", "target_kl", "kl_limit", "extra_coef"}


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"adaptive_kl": 1e-4}, set(CONTINUOUS) - APART),
        ({"target_kl": 1e-2}, {"target_kl"}),
        ({"algorithm": "trpo"}, {"max_kl", "cg_damping", "critic_lr", "critic_l2", "explore_coef"}),
    ],
)
def test_every_continuous_setting_can_be_traced_and_acts_as_in_config(settings, names):
    cfg, env, names = small(2, **ALL_ON | settings), Everything(kind="box"), sorted(names)
    values = np.tile([getattr(cfg, name) for name in names], (len(names) + 2, 1))
    factors = [1e-6 if "_kl" in name and name != "max_kl" else 0.4 for name in names]
    values[np.arange(len(names)), np.arange(len(names))] *= factors
    values[-2] *= 0.75
    train = make_train(cfg, env=env)
    outs = jax.jit(jax.vmap(lambda row: train(KEY, **dict(zip(names, row, strict=True)))))(values)

    params = outs.policy.params
    for row, name in enumerate(names):
        assert distance(run_of(params, row), run_of(params, -1)) > 1e-6, name
    in_config = trained(cfg.replace(**dict(zip(names, values[-2], strict=True))), env=env)
    assert_close(run_of(params, -2), in_config.policy.params, atol=1e-3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"num_envs": 8}, "set it in Config"),
        ({"target_kl": 0.1}, "set it in Config"),
        ({"max_grad_norm": None}, "set it in Config"),
        ({"max_kl": 0.1}, "algorithm='trpo' in Config"),
        ({"gama": 0.5}, "Did you mean 'gamma'"),
        ({"gamma": 2}, "from 0 to 1"),
        ({"lr": jnp.ones(3)}, "lr="),
        ({"env_params": {"gravty": 1.0}}, "Did you mean 'gravity'"),
        ({"env_params": {"gravity": [1.0, 2.0]}}, "shape"),
        ({"env_params": {"max_steps_in_episode": 2.5}}, "int32"),
        ({"init_policy": {}}, "needs a policy"),
    ],
)
def test_bad_overrides(override, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: make_train(CFG)(KEY, **override))


def test_set_changes_settings_and_the_environment_inside_a_scan():
    learner = make_learner(small(3, anneal_lr=False), env=Counter())

    def step(state, x):
        return learner.step(learner.set(state, lr=x / 100, env_params={"pay": x, "length": 2}))

    _, metrics = jax.lax.scan(step, learner.init(KEY), jnp.array([1.0, 2.0, 3.0]))
    assert_close(metrics.lr, [0.01, 0.02, 0.03])
    assert_same(metrics.episode_return, [2, 4, 6])


def test_init_policy_brings_weights_and_statistics(train):
    first = train(KEY).policy
    state = make_learner(CFG).init(jax.random.key(5), init_policy=first)
    assert_same(make_learner(CFG).policy(state), first)
    for change in ({"hidden": (8,)}, {"activation": "relu"}, {"normalize_obs": False}):
        with pytest.raises(ValueError, match="init_policy"):
            make_learner(CFG.replace(**change)).init(KEY, init_policy=first)


def test_a_setting_that_would_do_nothing_gets_a_warning():
    with pytest.warns(UserWarning, match="same as GAE"):
        make_learner(small(advantage="vtrace"), env=Walk())
    learner = make_learner(small(init_std=2.0), env=Walk(action_space=SPACES["box"]))
    with pytest.warns(UserWarning, match=r"init_std=2\.0 has no effect"):
        jax.eval_shape(lambda: learner.init(KEY, init_policy=learner.policy(learner.init(KEY))))


def test_an_environments_products_keep_full_precision_and_the_torsos_do_not():
    env = Bandit(lambda sign, action: (jnp.full((7, 7), sign) @ jnp.ones((7, 7)))[0, action])
    text = jax.jit(make_train(small(kernels="xla"), env=env)).lower(KEY).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert {"HIGHEST" in line for line in products if "7x7" in line} == {True}
    assert {"HIGHEST" in line for line in products if "<1x16x" in line} == {False}


def test_a_purejaxrl_dict_trains():
    cfg = {"ENV_NAME": "CartPole-v1", "NUM_ENVS": 4, "NUM_STEPS": 8, "TOTAL_TIMESTEPS": 1e2}
    assert jax.eval_shape(make_train(cfg), KEY).metrics.lr.shape == (3,)


def test_an_update_can_be_differentiated():
    train = make_train(small(), env=Walk(), optimizer=optax.sgd)

    def last_value(lr):
        return train(KEY, lr=lr).policy.value(jnp.ones(3))[0]

    loss, slope = jax.jit(jax.value_and_grad(last_value)), 1e-3
    assert_close(
        loss(0.02)[1], (loss(0.02 + slope)[0] - loss(0.02 - slope)[0]) / (2 * slope), 0, 0.02
    )


def test_it_trains_with_64_bit_types_on():
    with jax.enable_x64(True):
        out = trained(small(2, env="Pendulum-v1", normalize_obs=True, eval_every=2, target_kl=0.1))
    assert not out.metrics.diverged.any()
    assert {x.dtype for x in jax.tree.leaves(out.policy.params)} == {np.dtype("float32")}
