"""Randomisation by name."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from scipy import stats

from purejaxppo import Config, TimeStep, evaluate, load_config, make_env, make_learner, run
from purejaxppo.cli.flags import given_settings
from purejaxppo.cli.parser import parse
from purejaxppo.config.files import as_yaml
from tests.envs.robots import Hop
from tests.helpers import KEY, assert_close, assert_same, small


@struct.dataclass
class Knobs:
    pay: float = 2.0
    zero: float = 0.0
    count: int = 10
    row: np.ndarray = struct.field(default_factory=lambda: np.array([1.0, 10.0]))
    idle: float = 1.0
    width: int = 1
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, key):
        return (), TimeStep(jnp.zeros(self.width))

    def step(self, key, state, action):
        info = {"count": self.count, "row": self.row.sum() + self.zero}
        return (), TimeStep(jnp.zeros(self.width), reward=self.pay, terminated=True, info=info)


def draws(ranges, env=Knobs(), count=4000, **parts):  # noqa: B008
    task = make_learner(small(randomize=ranges), env=env, **parts).task
    reset = jax.vmap(lambda key: task.reset(key, task.params).drawn)
    return jax.device_get(jax.jit(reset)(jax.random.split(KEY, count)))


@pytest.mark.parametrize(
    ("kind", "distribution"),
    [
        ("uniform", stats.uniform(0.5, 7.5)),
        ("log_uniform", stats.loguniform(0.5, 8)),
        ("scale", stats.uniform(1, 15)),
        ("add", stats.uniform(2.5, 7.5)),
    ],
)
def test_each_kind_has_its_distribution(kind, distribution):
    assert stats.kstest(draws({"pay": {kind: (0.5, 8)}})["pay"], distribution.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("entry", "shares"),
    [
        ({"uniform": (1, 3)}, dict.fromkeys((1, 2, 3), 1 / 3)),
        ({"uniform": (2**31 - 2, 2**31 - 1)}, dict.fromkeys((2**31 - 2, 2**31 - 1), 0.5)),
        ({"add": (-1, 0)}, {9: 0.5, 10: 0.5}),
        ({"scale": (0.9, 1.1)}, {9: 0.25, 10: 0.5, 11: 0.25}),
        ({"log_uniform": (1, 3)}, {1: 0.5, 2: np.log2(1.5) / 2, 3: np.log2(4 / 3) / 2}),
    ],
)
def test_an_integer_gets_integers_with_both_ends(entry, shares):
    values, counts = np.unique(draws({"count": entry})["count"], return_counts=True)
    assert values.dtype == np.int32
    assert_same(values, list(shares))
    assert_close(counts / 4000, list(shares.values()), atol=0.03)


def test_each_element_is_drawn_on_its_own_and_may_have_its_own_range():
    found = draws({"row": {"scale": ([1, 2], 3)}, "pay": {"add": (0, 1)}})
    assert_close((found["row"].min(0), found["row"].max(0)), ([1, 20], [3, 30]), rtol=0.01)
    assert_close(np.corrcoef([*found["row"].T, found["pay"]]), np.eye(3), atol=0.05)


def test_a_function_draws_beside_the_names_as_it_does_alone_and_a_scalar_fills_an_array():
    def randomize(key):
        return {"row": jax.random.uniform(key)}

    both, alone = (draws(x, randomize=randomize) for x in ({"pay": {"add": (0, 1)}}, {}))
    assert_same(both["row"], alone["row"])
    assert_same(*both["row"].T)
    assert abs(np.corrcoef(both["pay"], both["row"][:, 0])[0, 1]) < 0.05
    with pytest.raises(ValueError, match=r"Both .* \['row'\]"):
        draws({"row": {"add": (0, 1)}}, randomize=randomize)


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("Pendulum-v1", "g"),
        ("inverted_pendulum", "gear"),
        ("playground/CartpoleBalance", "body_inertia"),
        ("craftax/Craftax-Classic-Symbolic-v1", "day_length"),
    ],
)
@pytest.mark.slow
def test_a_suites_parameter_is_drawn(env, name):
    task = make_learner(small(env=env, randomize={name: {"scale": (2, 3)}})).task
    found, usual = task.level(KEY, {})[name], {**task.model_fields, **task.params}[name]
    assert np.all((2 * usual <= found) & (found <= 3 * usual))
    assert np.any(found != usual)


def test_a_wrappers_parameter_is_drawn_and_evaluation_is_nominal_unless_asked():
    ranges = {"pay": {"uniform": (5, 6)}, "noise.scale": {"uniform": (1, 2)}}
    result = run(small(randomize=ranges, wrappers=["Noise"]), env=Knobs(), progress=False)
    assert 5 < result.metrics.episode_return.item() < 6
    assert_same(evaluate(result.policy, Knobs(), KEY).returns, np.full(128, 2))
    drawn = evaluate(result.policy, Knobs(), KEY, randomize=ranges).returns
    assert 5 <= drawn.min() < 5.1 < 5.9 < drawn.max() <= 6
    fixed = evaluate(result.policy, Knobs(), KEY, randomize=ranges, env_params={"pay": 3})
    assert_same(fixed.returns, np.full(128, 3))


@pytest.mark.parametrize(
    ("env", "ranges", "message"),
    [
        (Knobs, {"pay": {"scale": (1, 1)}}, "would change nothing"),
        (Knobs, {"pay": {"uniform": (2, 2)}}, "would change nothing"),
        (Knobs, {"zero": {"scale": (1, 2)}}, "nothing. It is 0, so use add"),
        (Knobs, {"count": {"scale": (0.99, 1.01)}}, "would change nothing"),
        (Knobs, {"idle": {"scale": (1, 2)}}, "never reads 'idle'"),
        (Knobs, {"count": {"add": (0, 0.5)}}, "needs whole numbers"),
        (Knobs, {"count": {"uniform": (0, 2**31)}}, "whose limit is"),
        (Knobs, {"width": {"add": (0, 1)}}, "fixes shapes"),
        (Knobs, {"row": {"add": ([0, 0, 0], 1)}}, r"does not fit .* \(2,\)"),
        (Knobs, {"pai": {"add": (0, 1)}}, "Did you mean 'pay'"),
        (Knobs, {"pay": (0, 1)}, "must have one kind"),
        (Knobs, {"pay": {"scaled": (0, 1)}}, "Did you mean 'scale'"),
        (Knobs, {"pay": {"add": 1}}, r"a pair \(low, high\)"),
        (Knobs, {"pay": {"add": (0, np.nan)}}, r"a pair \(low, high\)"),
        (Knobs, {"pay": {"add": (1, 0)}}, "not be above high"),
        (Knobs, {"pay": {"log_uniform": (0, 1)}}, "above 0"),
        (Knobs, lambda key: {}, "goes to the keyword"),
        (Hop, {"mass": {"add": (-1, 1)}}, "body_mass must not be negative"),
        (Hop, {"opt.timestep": {"uniform": (0, 1)}}, "must be above 0"),
        (Hop, {"kp": {"scale": (1, 2)}}, "no position servos"),
        (Hop, {"geom_rgba": {"scale": (0, 1)}}, "never reads it"),
        (Hop, {"dof_invweight0": {"scale": (1, 2)}}, "derives it"),
        (Hop, {"tendon_damping": {"add": (0, 1)}}, "has none"),
        (Hop, {"actuator_forcerange": {"add": (0, 1)}}, "forcelimited is off"),
        (Hop, {"dof_armatur": {"add": (0, 1)}}, "Did you mean 'dof_armature'"),
        (lambda: Hop(engine="mjx"), {"site_size": {"add": (0, 1)}}, "MJX keeps it constant"),
        (
            lambda: make_env("playground/CartpoleBalance"),
            {"dof_frictionloss": {"add": (0, 1)}},
            "must stay 0",
        ),
    ],
)
def test_a_draw_that_cannot_be_meant_is_refused(env, ranges, message):
    with pytest.raises(ValueError, match=message):
        make_learner(small(randomize=ranges), env=env())


def test_a_simulator_in_python_refuses_it():
    with pytest.raises(ValueError, match="cannot reach into a simulator"):
        run(small(env="gymnasium/Pendulum-v1", randomize={"g": {"add": (0, 1)}}))


def test_flags_and_files_spell_the_same_and_a_flag_changes_only_its_name(tmp_path):
    ranges = {"mass": {"scale": (1, 2)}, "opt.gravity": {"add": ((0, 0, -1e-3), 0)}}
    words = ["--randomize", "mass.scale=1:2", "opt.gravity.add=[0,0,-1e-3]:0"]

    def with_flags(source, *words):
        return load_config(source, **given_settings(parse(["train", "x", *words]))).randomize

    assert with_flags({}, *words) == ranges
    (path := tmp_path / "a.yaml").write_text(as_yaml(Config(randomize=ranges)))
    assert load_config(path) == Config(randomize=ranges)
    assert with_flags(path, "--randomize", "opt.gravity=none", "mass.add=-1:1") == {
        "mass": {"add": (-1, 1)}
    }
    assert with_flags(path, "--randomize", "none") == {}
    path.write_text("randomize:\n  mass: {scale: ['1', '2']}\n  gear.add: (0, 1e-3)\n")
    assert load_config(path).randomize == {"mass": {"scale": (1, 2)}, "gear": {"add": (0, 1e-3)}}
