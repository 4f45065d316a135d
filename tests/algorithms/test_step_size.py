import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from purejaxppo import make_learner, make_train
from purejaxppo.algorithms.kl_control import Schedule
from purejaxppo.algorithms.optimizer import Optimizer, learning_rates
from tests.helpers import KEY, assert_close, assert_same, distance, run_of, small, trained
from tests.toys import Walk

pytestmark = pytest.mark.slow


def steps_taken(state):
    return optax.tree.get(state.rule_state, "count")


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({"lr": ("actor", "critic")}, [0.3, 0.4]),
        ({"lr": ("actor",), "critic_lr": ("critic",)}, [0.5, 5.0]),
    ],
)
def test_gradients_are_clipped_by_the_norm_of_their_group(groups, expected):
    optimizer, zeros = (
        Optimizer(groups, optax.sgd),
        dict.fromkeys(("actor", "critic"), jnp.zeros(())),
    )
    grads, rates = {"actor": 3.0, "critic": 4.0}, {"lr": 1.0, "critic_lr": 10.0}
    params, _, norms = optimizer.step(
        zeros, optimizer.init(zeros), grads, rates | {"max_grad_norm": 0.5}, 1.0
    )
    assert_close(-jnp.array(list(params.values())), expected)
    assert_close(norms, {"grad_norm": 5, "actor_grad_norm": 3, "critic_grad_norm": 4})


def test_each_run_stops_on_its_own_and_then_nothing_moves():
    cfg = small(update_epochs=6, lr=0.01)
    train = make_train(cfg.replace(target_kl=1.0), env=Walk())
    outs = jax.jit(jax.vmap(lambda kl: train(KEY, target_kl=kl)))(jnp.array([1e-9, 1e3]))
    assert_same(steps_taken(outs.state), [2, 12])
    for run, epochs in enumerate([1, 6]):
        plain = trained(cfg.replace(update_epochs=epochs), env=Walk())
        assert_close(run_of(outs.state.params, run), plain.state.params)
        assert_close(run_of(outs.state.rule_state, run), plain.state.rule_state)
        for name in ("value_loss", "actor_grad_norm", "critic_grad_norm"):
            assert_close(getattr(outs.metrics, name)[run], getattr(plain.metrics, name))


def test_the_stop_comes_at_one_and_a_half_times_the_target():
    train = jax.jit(make_train(small(update_epochs=2, lr=0.01, target_kl=1.0), env=Walk()))
    first_epoch = float(train(KEY, target_kl=1e-9).metrics.info["kl"][0])
    assert steps_taken(train(KEY, target_kl=first_epoch / 1.51).state) == 2
    assert steps_taken(train(KEY, target_kl=first_epoch / 1.49).state) == 4


def test_the_rate_halves_after_every_second_stop_in_a_row_or_not():
    cfg = small(7, update_epochs=1, target_kl=1.0, lr_halve_after=2, anneal_lr=False, lr=0.01)
    learner = make_learner(cfg, env=Walk())
    targets = jnp.where(jnp.array([1, 0, 1, 0, 1, 1, 0]), 1e-10, 1e3)
    _, metrics = jax.lax.scan(
        lambda state, kl: learner.step(learner.set(state, target_kl=kl)), learner.init(KEY), targets
    )
    assert_close(metrics.lr / 0.01, [1, 1, 1, 0.5, 0.5, 0.5, 0.25])


@pytest.mark.parametrize(
    ("lr", "kl", "expected"),
    [
        (3e-3, 0.021, 2e-3),
        (3e-3, 0.019, 3e-3),
        (3e-3, 0.0051, 3e-3),
        (3e-3, 0.0049, 4.5e-3),
        (3e-3, 1e-9, 3e-3),
        (9e-3, 0.001, 1e-2),
        (1.2e-5, 1.0, 1e-5),
        (0.0, 0.001, 0.0),
    ],
)
def test_the_adaptive_rate(lr, kl, expected):
    settings = {"lr": jnp.float32(lr), "adaptive_kl": 0.01}
    factor = Schedule.create().adapted(kl, settings).factor
    assert_close(learning_rates(settings, 1.0, factor)["lr"], expected, atol=0)


def test_adaptive_kl_holds_the_kl_near_its_target_and_replaces_annealing():
    cfg = small(30, num_envs=16, update_epochs=4, adaptive_kl=1.0)
    train = make_train(cfg, env=Walk())
    metrics = jax.jit(jax.vmap(lambda kl: train(KEY, adaptive_kl=kl).metrics))(jnp.array([1e-4, 9]))
    assert 2e-5 < np.median(metrics.info["kl"][0]) < 2e-4
    assert_close(metrics.lr[1, -1], 1e-2)


def test_the_critics_rate_is_its_own_and_critic_l2_shrinks_only_the_critic():
    cfg = small(4, critic_lr=0.01, critic_l2=0.0)
    train, first = jax.jit(make_train(cfg, env=Walk())), make_learner(cfg, env=Walk()).init(KEY)
    for frozen, moving, rates in [("actor", "critic", (0, 0.01)), ("critic", "actor", (0.01, 0))]:
        params = train(KEY, lr=float(rates[0]), critic_lr=float(rates[1])).policy.params
        assert distance(params[frozen], first.params[frozen]) < 1e-6
        assert distance(params[moving], first.params[moving]) > 0.01
    plain, decayed = (train(KEY, lr=0.0, critic_l2=l2).policy.params for l2 in (0.0, 10.0))
    assert optax.tree.norm(decayed["critic"]) < 0.85 * optax.tree.norm(plain["critic"])
    assert_same(decayed["actor"], plain["actor"])


def test_the_entropys_weight_moves_to_its_final_value():
    def update(params, state, batch, context):
        return params, state, {"weight": context.settings["ent_coef"]}

    cfg = small(4, ent_coef=0.5, final_ent_coef=0.1)
    out = trained(cfg, env=Walk(), update_rule=(lambda params: (), update))
    assert_close(out.metrics.info["weight"], [0.5, 0.4, 0.3, 0.2])
