"""Suites of users and of other packages, and `check_env`."""

import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from purejaxppo import Config, TimeStep, check_env, evaluate, make_env, make_learner, register_suite
from purejaxppo.envs import registry
from tests.helpers import KEY, assert_same, small, trained

pytestmark = pytest.mark.slow


@struct.dataclass
class Line:
    limit: int = 6
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, key):
        return (jnp.int32(0), jnp.float32(0)), self.seen(TimeStep(jnp.zeros(1)))

    def step(self, key, state, action):
        time, place = state[0] + 1, state[1] + action
        now = TimeStep(place[None], reward=action, truncated=time >= self.limit)
        return (time, place), self.seen(now)

    def seen(self, now):
        return now


@pytest.fixture(autouse=True)
def _no_suites(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def test_a_registered_name_trains_and_recalls_its_parameters():
    register_suite("mine", {"Line-v0": Line, "Short": lambda: Line(limit=2)})
    out = trained(small(env="mine/Line-v0", env_params={"limit": 3}))
    assert_same(evaluate(out.policy, "mine/Line-v0", KEY, num_episodes=2).lengths, 3)
    assert (make_env("mine/Short").limit, make_env("mine/Short", limit=4).limit) == (2, 4)
    with pytest.raises(ValueError, match="Did you mean 'limit'"):
        make_env("mine/Line-v0", limt=3)
    with pytest.raises(ValueError, match="Did you mean 'mine'"):
        make_env("mone/Line-v0")


@pytest.mark.parametrize(
    ("prefix", "environments", "reason"),
    [("brax", {}, "built-in"), ("a/b", {}, "without /"), ("a", {"Line": Line()}, "classes")],
)
def test_a_bad_suite_is_refused(prefix, environments, reason):
    with pytest.raises(ValueError, match=reason):
        register_suite(prefix, environments)


def test_an_installed_package_offers_a_suite(tmp_path, monkeypatch):
    (info := tmp_path / "lines-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lines\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[purejaxppo.suites]\nlines = lines:SUITE\n")
    (tmp_path / "lines.py").write_text(f"from {__name__} import Line\nSUITE = {{'Line': Line}}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "lines" in registry.prefixes()
    assert make_env("lines/Line", limit=9) == Line(9)


def test_a_missing_suite_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "navix", None)
    monkeypatch.delitem(sys.modules, "purejaxppo.envs.suites.navix", raising=False)
    with pytest.raises(ValueError, match=r"navix is not installed.*\[navix\]"):
        make_env("navix/Navix-Empty-5x5-v0")


def test_a_gymnasium_environment_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="runs in Python"):
        check_env(gymnasium.make("CartPole-v1"))


def showing(change):
    return type("Changed", (Line,), {"seen": lambda self, now: now.replace(**change(now))})()


class Branches(Line):
    def seen(self, now):
        return now if now.obs[0] > 0 else now.replace(reward=0)


class ResetsItself(Line):
    def step(self, key, state, action):
        state, now = super().step(key, state, action)
        return jax.tree.map(lambda x: x * ~now.truncated, state), now


class Bounded(Line):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))


@pytest.mark.parametrize(
    ("env", "fault"),
    [
        (Branches(), "jnp.where"),
        (ResetsItself(), "resets itself"),
        (Bounded(), "leaves the bounds"),
        (showing(lambda now: {"obs": 1 / (now.obs - 1)}), "infinite, first after 1 steps"),
        (showing(lambda now: {"obs": now.obs + np.random.default_rng().random()}), "same keys"),
        (showing(lambda now: {"action_mask": jnp.full(2, now.obs[0] < 2)}), "no legal action"),
        (showing(lambda now: {"action_mask": jnp.array([0, -1e9])}), "not added to the logits"),
        (showing(lambda now: {"reward": now.obs}), "TimeStep.reward"),
    ],
)
def test_check_env_names_a_fault(env, fault):
    with pytest.raises(ValueError, match=fault):
        check_env(env, num_steps=10)


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (lambda now: {"truncated": False}, "No episode ended"),
        (lambda now: {"terminated": now.truncated}, "terminated after 6 steps"),
        (lambda now: {"reward": 0}, "Every reward was 0"),
        (lambda now: {"obs": jnp.zeros(1)}, "never changed"),
        (lambda now: {"obs": {"x": now.obs, "action_mask": jnp.ones(3)}}, "masks nothing"),
    ],
)
def test_check_env_warns_of_a_doubt(change, doubt):
    with pytest.warns(UserWarning, match=doubt) as caught:
        check_env(showing(change), num_steps=10)
    assert len(caught) == 1


def test_a_misspelt_privileged_key_is_refused_and_a_lone_one_needs_no_tuple():
    env = showing(lambda now: {"obs": {"goal": now.obs, "x": now.obs}})
    env.privileged_obs = ("gaol",)
    with pytest.raises(ValueError, match=r"privileged_obs.*Did you mean 'goal'"):
        make_learner(Config(), env=env)
    env.privileged_obs = "goal"
    assert make_learner(Config(), env=env).model.actor_view.names == ("x",)
    env.privileged_obs = None
    assert make_learner(Config(), env=env).model.actor_view.names == ("goal", "x")


def test_check_env_notices_actions_that_do_nothing():
    class Deaf(Line):
        def step(self, key, state, action):
            return super().step(key, state, 1)

    with pytest.warns(UserWarning, match="Other actions"):
        check_env(Deaf(), num_steps=10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env", [Line(), "CartPole-v1", "Pendulum-v1"])
def test_check_env_passes_a_sound_environment(env):
    assert check_env(env) is None
