"""What an ONNX file tells a robot, and that plain MuJoCo then plays the same episode."""

import json

import jax
import numpy as np
import onnx
import pytest

from benchmarks.quadruped import driven
from examples.quadruped import Walk
from purejaxppo import Config, evaluate, export, make_learner
from purejaxppo.train.build import any_learner
from tests.envs.robots import Hop
from tests.helpers import KEY, small
from tests.networks.test_policy_files import any_policy

pytestmark = pytest.mark.slow


def facts(policy, folder):
    props = onnx.load(export(policy, folder / "p.onnx")).metadata_props
    return {x.key: json.loads(x.value) for x in props}


def test_the_metadata_has_the_layout_the_history_the_bounds_and_the_period(tmp_path):
    history = [{"History": {"length": 3, "keys": ["gyro"]}}]
    found = facts(any_policy(Walk(), wrappers=history, actor_obs=["up", "gyro"]), tmp_path)
    assert found["observation"] == {"obs_gyro": [3, 3], "obs_up": [3]}
    assert found["history"] == {"obs_gyro": 3}

    learner = make_learner(small(action_repeat=2), env=Hop())
    assert facts(learner.policy(learner.init(KEY)), tmp_path) == {
        "env": "Hop",
        "observation": {"obs": [10]},
        "history": {},
        "action_low": [-1, None],
        "action_high": [2, None],
        "control_period": 0.03,
        "substeps": 6,
        "actuators": ["hip", "knee"],
    }
    finer = learner.policy(learner.init(KEY, env_params={"opt.timestep": 0.002}))
    assert facts(finer, tmp_path)["control_period"] == 0.012


@pytest.mark.parametrize(
    ("env", "dt"),
    [("hopper", 0.008), ("playground/CartpoleBalance", 0.01), ("gymnasium/Pendulum-v1", 0.05)],
)
def test_a_suite_gives_its_period(env, dt):
    assert any_learner(Config(env=env)).origin.control["dt"] == dt


def test_the_file_earns_in_mj_step_what_the_policy_earns_in_training(tmp_path):
    command = np.array([0.3, -0.1, 0.5])

    class Told(Walk):
        def reset(self, key):
            return (data := self.initial(), command), super().reset(key)[1].replace(
                obs=self.observe(data, command)
            )

    learner = make_learner(small(), env=Told())
    policy = jax.jit(lambda: learner.policy(learner.init(KEY)))()
    lively = policy.params["actor"]["head"]["kernel"] * 20
    policy.params["actor"]["head"]["kernel"] = lively
    scored = evaluate(policy, Told(), KEY, num_episodes=1, max_steps=40)
    assert scored.info["jerk"] < -0.01
    plain = driven(export(policy, tmp_path / "p.onnx"), command, steps=40)
    assert plain["return"] == pytest.approx(scored.returns.item(), rel=1e-3)
