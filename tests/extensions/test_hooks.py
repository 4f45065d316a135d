"""The interface: what an extension is given, what comes of it, and how its mistakes are named."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

from purejaxppo import (
    Agent,
    load_config,
    load_sweep,
    make_learner,
    make_pbt,
    make_train,
    resume,
    run,
    sweep,
)
from purejaxppo.extensions import RND, Curriculum, Lagrangian, Mirror
from tests.commands import SMALL, WALK, assert_same_run, cli, table
from tests.helpers import (
    KEY,
    assert_close,
    assert_same,
    distance,
    first_batch,
    is_finite,
    run_of,
    small,
    trained,
)
from tests.toys import Counter, Everything, Tally, Walk

pytestmark = pytest.mark.slow


@struct.dataclass
class Bonus:
    coef: float = 1.0

    def on_rollout(self, params, state, rollout):
        reward = rollout.reward + self.coef * rollout.info["steps"]
        return state, rollout.replace(reward=reward), {"coef": self.coef}


def test_a_bonus_changes_what_is_learned_from_and_not_what_is_reported():
    parts = {"env": Counter(), "extensions": {"a": Bonus(2.0), "b": Bonus(0.5)}}
    assert_same(first_batch(small(), **parts).reward, 3.5)
    assert make_learner(small(), **parts).kernels.library
    train = make_train(small(), **parts)
    outs = jax.jit(jax.vmap(lambda x: train(KEY, **{"a.coef": x})))(jnp.array([0.0, 3.0]))
    assert_same(outs.metrics.info["a/coef"], [[0], [3]])
    assert_same(outs.metrics.episode_return, 4)
    assert outs.metrics.value_loss[1] > outs.metrics.value_loss[0]


def test_no_extension_and_one_that_does_nothing_give_the_same_program():
    class Idle:
        def on_batch(self, params, state, batch):
            return state, batch, {}

    def operations(**parts):
        step = make_learner(small(), env=Walk(), **parts)
        text = jax.jit(step.step).lower(jax.eval_shape(step.init, KEY)).as_text()
        return text.count("stablehlo.")

    assert operations() == operations(extensions={}) == operations(extensions={"idle": Idle()})


@pytest.mark.parametrize(
    ("settings", "env"),
    [
        ({}, Walk()),
        ({"algorithm": "trpo"}, Walk()),
        ({"rnn": "gru", "recompute_advantages": True}, Everything(num_agents=2)),
    ],
    ids=["ppo", "trpo", "memory and agents"],
)
def test_parameters_are_trained_state_is_kept_and_settings_are_changed(settings, env):
    extensions = {"low": Tally(goal=-1.0), "high": Tally(goal=2.0)}
    train = make_train(small(30, lr=0.1, **settings), env=env, extensions=extensions)
    outs = jax.jit(jax.vmap(train))(jax.random.split(KEY, 2))
    found = outs.state.params["extensions"]
    assert_close((found["low"], found["high"]), (-np.ones((2, 3)), np.full((2, 3), 2)), 0.1)
    state = outs.state.extensions["low"]
    assert_same((state["rollouts"], state["batches"]), (np.full(2, 30), np.full(2, 30)))
    assert state["drawn"][0] != state["drawn"][1] != outs.state.extensions["high"]["drawn"][1]
    assert_close(outs.state.settings["ent_coef"], 0.03)
    assert set(outs.policy.params) == {"actor", "critic"}


def test_every_method_is_given_a_policy_of_the_two_networks_alone():
    seen = []

    class Looking:
        def init(self, key, rollout):
            return jnp.zeros(2), None

        def on_batch(self, params, state, batch, policy):
            seen.append(set(policy.params))
            return state, batch, {}

        def loss(self, params, state, minibatch, outputs, key, policy):
            seen.append(set(policy.params))
            return params.sum(), {}

    cfg = small(recompute_advantages=True, update_epochs=2)
    jax.eval_shape(make_train(cfg, env=Walk(), extensions={"look": Looking()}), KEY)
    assert len(seen) >= 3
    assert all(keys == {"actor", "critic"} for keys in seen)


def test_a_field_that_sets_a_shape_stays_plain():
    learner = make_learner(small(), env=Walk(), extensions={"tally": Tally(size=5)})
    assert jax.eval_shape(learner.init, KEY).params["extensions"]["tally"].shape == (5,)
    with pytest.raises(ValueError, match=r"tally\.size cannot be traced"):
        learner.init(KEY, **{"tally.size": 3})
    with pytest.raises(ValueError, match=r"Did you mean 'tally\.goal'"):
        learner.init(KEY, **{"tally.gaol": 3})


def test_a_loss_sees_further_outputs_and_runs_the_networks_on_other_observations():
    class Actor(nn.Module):
        @nn.compact
        def __call__(self, obs):
            return nn.Dense(3)(obs), {"guess": nn.Dense(1, name="aside")(obs)[0]}

    class Auxiliary:
        def loss(self, params, state, minibatch, outputs, key):
            error = jnp.square(outputs.extras["guess"] - minibatch.obs[..., 0]).mean()
            at_zero = outputs.on(jnp.zeros_like(minibatch.obs)).value.mean()
            return error + 100 * jnp.square(at_zero - 7), {"error": error}

    parts = {"env": Walk(), "agent": Agent(actor=Actor()), "extensions": {"aux": Auxiliary()}}
    out = trained(small(320, lr=0.05, max_grad_norm=None), **parts)
    assert out.metrics.info["aux/error"][-1] < 0.01 < out.metrics.info["aux/error"][0]
    assert_close(out.policy.value(np.zeros(3))[0], 7, 0.2)
    assert out.policy.act(np.zeros(3))[0] in range(3)


def test_an_own_update_rule_trains_an_extension_through_the_contexts_loss():
    def update(params, state, batch, context):
        grads = jax.grad(lambda x: context.loss(x, batch, context.key)[0])(params)
        return optax.tree.add_scale(params, -0.01, grads), state, {}

    parts = {"update_rule": (lambda _: (), update), "extensions": {"tally": Tally(goal=1.0)}}
    assert_close(trained(small(), env=Walk(), **parts).state.params["extensions"]["tally"], 0.02)


def test_the_built_in_ones_combine_and_resume_bit_for_bit(tmp_path):
    cfg = small(6, rnn="gru", normalize_obs=True, extensions={"RND": {"width": 4}})
    extensions = {
        "limit": Lagrangian(cost="x", limit=0.1, width=4),
        "mirror": Mirror(obs=lambda obs: obs, action=lambda action: 2 - action),
        "harder": Curriculum("wind", start=0.0, end=0.2, threshold=-9.0, episodes=1),
    }
    parts = {"env": Everything(num_agents=2), "extensions": extensions, "progress": False}
    whole = run(cfg, out=tmp_path / "whole", seeds=2, **parts)
    stop = {"checkpoint_every": 3, "callbacks": [lambda state, _: state.update[0] == 3]}
    run(cfg, out=tmp_path / "half", seeds=2, **stop, **parts)
    with pytest.raises(ValueError, match="its own extensions"):
        resume(tmp_path / "half", env=parts["env"])
    resume(tmp_path / "half", **parts)
    assert_same_run(tmp_path / "half", tmp_path / "whole")
    assert is_finite(whole.state)
    assert table(tmp_path / "half")["info/harder/level"].tolist()[::2] == list(range(6))
    assert_close(whole.state.env_params["wind"], 0.12)


@pytest.mark.newest
def test_runs_side_by_side_each_follow_their_own_curriculum_and_settings_are_swept(tmp_path):
    extensions = {"up": Curriculum("pay", start=1.0, end=11.0, threshold=0.0, episodes=1)}
    grid = {"up.threshold": [0.0, 1e3]}
    result = sweep(small(3), env=Counter(), extensions=extensions, grid=grid, out=tmp_path)
    assert result.summary().iqm.tolist() == [44, 44]  # both at the end of it
    assert result.curves()["return"].tolist() == [4, 8, 12, 4, 4, 4]
    again = load_sweep(tmp_path, env=Counter(), extensions=extensions)
    assert again.best.changes == {"up.threshold": 0.0}
    with pytest.raises(ValueError, match="Unknown extension or wrapper 'upp'"):
        sweep(small(), env=Counter(), extensions=extensions, grid={"upp.threshold": [1.0]})


def test_a_population_searches_an_extensions_setting():
    parts = {"env": Counter(), "extensions": {"bonus": Bonus()}, "population": 4, "every": 2}
    out = jax.jit(make_pbt(small(3, score="steps"), search={"bonus.coef": (1, 2)}, **parts))(KEY)
    assert_same(out.metrics.info["bonus/coef"], out.settings["bonus.coef"])
    assert distance(*(run_of(out.settings, i) for i in (0, 1))) > 0


def test_the_command_line_names_and_sweeps_them(tmp_path):
    flags = ["--extensions", "RND.width=4", "--wrappers", "history.length=2", "Noise"]
    flags += [*SMALL, "--total-timesteps", 64, "--eval-episodes", 2, "--out", tmp_path]
    assert "2 runs in 1 program" in cli("sweep", WALK, *flags, "--grid", "rnd.coef=0.25,0.5").stdout
    cfg = load_config(tmp_path / "best" / "config.yaml")
    assert cfg.extensions[0]["RND"] in ({"width": 4, "coef": x} for x in (0.25, 0.5))
    assert cfg.wrappers == ({"History": {"length": 2}}, {"Noise": {}})


def with_method(name, function):
    return type("Faulty", (), {"init": lambda self, key, rollout: (None, 0), name: function})()


@pytest.mark.parametrize(
    ("method", "function", "said"),
    [
        ("init", lambda self, key, rollout: None, r" must return \(params, state\)"),
        ("on_rollout", lambda self, p, s, r: (s, r), r" must return \(state, rollout, metrics\)"),
        ("on_rollout", lambda self, p, s, r: (s, r.reward, {}), " must return the Rollout second"),
        ("on_rollout", lambda self, p, s, r: (s, r.replace(reward=0.0), {}), r" .* in \.reward"),
        ("on_rollout", lambda self, p, s, r: (jnp.zeros(2, int), r, {}), " returns a state that"),
        ("on_rollout", lambda self, p, s, r: (s + 0.5, r, {}), " returns a state .*float32"),
        ("on_batch", lambda self, p, s, b: ((s, s), b, {}), " returns a state of another"),
        ("on_batch", lambda self, p, s, b: (s, b, {"x": b.mask}), "'s x has shape"),
        ("on_batch", lambda self, p, s, b: (s, b.replace(extras={"x": s}), {}), r": extras\['x'\]"),
        ("on_batch", lambda self, batch: batch, r" must take \(self, params, state, batch\)"),
        ("loss", lambda self, p, s, b, o, k: (o.value, {}), "'s loss has shape"),
        ("on_update", lambda self, s, m: (s, {"num_envs": 2}), ": num_envs fixes shapes"),
    ],
)
def test_a_mistake_is_named_with_its_class_and_method_when_built(method, function, said):
    with pytest.raises(ValueError, match=rf"Faulty\.{method}{said}"):
        make_learner(small(), env=Counter(), extensions={"own": with_method(method, function)})


@pytest.mark.parametrize(
    ("settings", "extensions", "said"),
    [
        ({}, [Bonus()], "must be a dict by name"),
        ({}, {"a": Bonus}, r"pass Bonus\(\)"),
        ({}, {"a.b": Bonus()}, "name must be text without"),
        ({}, {"a": object()}, "has none of the methods"),
        ({}, {"a": with_method("on_rolout", print)}, "Did you mean 'on_rollout'"),
        ({}, {"a": Lagrangian(limit=1.0)}, "needs 'cost' in the environment's info"),
        ({"extensions": "RND"}, {"rnd": RND()}, "the same name"),
        ({"extensions": {"RND": {"cof": 1}}}, None, "Did you mean 'coef'"),
        ({"extensions": "Lagrangian"}, None, "missing a required.* 'limit'"),
        ({"extensions": "os.system"}, None, "any of RND"),
    ],
)
def test_what_is_no_extension_is_refused(settings, extensions, said):
    with pytest.raises(ValueError, match=said):
        make_learner(small(**settings), env=Counter(), extensions=extensions)
