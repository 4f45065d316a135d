"""Every parameter that a suite offers changes what happens, and physics is a built model's."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from mujoco import mjx

from purejaxppo import evaluate, load_policy, make_env, make_learner, resume, run
from purejaxppo.config.mappings import BRAX_NAMES
from purejaxppo.envs.actions import random_action
from purejaxppo.envs.compiled import CompiledTask
from purejaxppo.envs.mujoco.constants import changed_model
from purejaxppo.envs.mujoco.fields import read
from purejaxppo.envs.registry import names
from tests.helpers import KEY, assert_close, assert_same, small

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Brax System")]


def without_effect(env, steps, episodes):
    """The parameters whose every change leaves the same random episodes as they were."""
    task = CompiledTask(env)

    def play(params, key):
        def step(instance, key):
            legal = instance.action_mask, task.bounds(params)
            action = random_action(
                task.actions, jax.random.fold_in(key, 1), task.num_agents, *legal
            )
            instance, now = task.step(key, instance, action, params)
            return instance, (now.obs, now.reward, now.terminated, now.truncated, now.info)

        return jax.lax.scan(step, task.reset(key, params), jax.random.split(key, steps))[1]

    batch = jax.jit(
        lambda params: jax.vmap(play, (None, 0))(params, jax.random.split(KEY, episodes))
    )
    plain = jax.tree.leaves(batch(task.params))

    def acts(name, value):
        for other in (value * 0.1, value * 10 + 1, value == 0, value * -1):
            played = jax.tree.leaves(batch(task.params | {name: jnp.asarray(other, value.dtype)}))
            if not all(np.allclose(a, b, 1e-5, 1e-6) for a, b in zip(played, plain, strict=True)):
                return True
        return False

    return [name for name, value in task.params.items() if not acts(name, value)]


def case(name, steps=40, episodes=1, long=False, **env_params):
    marks = [pytest.mark.long] * long
    label = "-".join([name, *map(str, env_params.values())])
    return pytest.param(name, steps, episodes, env_params, marks=marks, id=label)


IN_CI = [("hopper", "generalized"), ("hopper", "spring")]
PLAYGROUND = ["PendulumSwingup", "CartpoleBalance", "HopperHop", "CheetahRun", "BallInCup"]
# Random play never climbs the real hill.
WITHIN_REACH = {f"MountainCar{kind}-v0": {"goal_position": -0.4} for kind in ("", "Continuous")}
# Steps and episodes, where random play seldom makes a contact.
RARE = {"pusher": (150, 16), "BallInCup": (200, 8)}
CASES = [
    *(
        case(f"gymnax/{name}", 300, 16, long="Seaquest" in name, **WITHIN_REACH.get(name, {}))
        for name in names("gymnax")
        if "MNIST" not in name  # it downloads its images
    ),
    *(
        case(
            f"brax/{name}",
            *RARE.get(name, (40,)),
            long=(name, backend) not in IN_CI,
            backend=backend,
        )
        for name in BRAX_NAMES
        for backend in ("generalized", "spring")[: 1 if name == "swimmer" else 2]
    ),
    *(
        case(f"playground/{name}", *RARE.get(name, (120,)), long=name != PLAYGROUND[0])
        for name in PLAYGROUND
    ),
    case("jaxmarl/overcooked", 300, 8),
    case("craftax/Craftax-Classic-Symbolic-v1", 300, 8, long=True),
]


@pytest.mark.parametrize(("name", "steps", "episodes", "env_params"), CASES)
def test_every_parameter_changes_a_trajectory(name, steps, episodes, env_params):
    one_step = ["max_steps_in_episode"] if "SimpleBandit" in name else []  # no limit is shorter
    assert without_effect(make_env(name, **env_params), steps, episodes) == one_step


@pytest.mark.parametrize(
    ("name", "env_params", "reason"),
    [
        ("ant", {"contact_cost_weight": 1.0}, "brax never reads it"),
        ("swimmer", {"friction": 1.0}, "this model has no contacts"),
        ("hopper", {"pair_friction": 1.0}, "this model has no explicit contact pairs"),
        ("hopper", {"backend": "spring", "mass": 1.0}, "the spring backend"),
        ("hopper", {"backend": "spring", "damping": 1.0}, "the spring backend"),
        ("Acrobot-v1", {"link_length_2": 2.0}, "gymnax never acts on it"),
        ("playground/CartpoleBalance", {"friction": 1.0}, "this model has no contacts"),
    ],
)
def test_a_parameter_that_cannot_act_is_refused(name, env_params, reason):
    with pytest.raises(ValueError, match=f"does nothing: {reason}"):
        make_env(name, **env_params)


def test_a_run_that_was_saved_with_such_a_parameter_still_opens(tmp_path, monkeypatch):
    cfg = small(env="Acrobot-v1", env_params={"link_length_2": 2.0}, max_episode_steps=3)
    with monkeypatch.context() as released:
        released.setattr("purejaxppo.envs.suites.gymnax._UNREAD", {})
        run(cfg, out=tmp_path, progress=False)
    assert resume(tmp_path, total_timesteps=2 * cfg.total_timesteps, progress=False).updates == 2
    policy = load_policy(tmp_path)
    assert_same(evaluate(policy, cfg.env, KEY, num_episodes=2).lengths, 3)
    with pytest.raises(ValueError, match="does nothing"):
        evaluate(policy, cfg.env, KEY, env_params={"link_length_2": 3.0})


def test_cartpoles_derived_masses_follow_unless_they_are_given():
    found = make_env("CartPole-v1", masscart=2.0, masspole=0.5, length=2.0).parameters
    assert_close((found["total_mass"], found["polemass_length"]), (2.5, 1.0))
    assert make_env("CartPole-v1", masscart=2.0, total_mass=7.0).parameters["total_mass"] == 7


ROBOT = """
<mujoco>
  <worldbody>
    <geom name="floor" type="plane" size="9 9 1" friction="{friction}"/>
    <body pos="0 0 .1">
      <freejoint/>
      <geom name="foot" size=".1" mass="{masses[0]}" friction="{friction}"/>
      <body pos=".1 0 .3">
        <joint name="knee" axis="0 1 0" armature=".01" range="-9 9"/>
        <geom type="capsule" size=".04" fromto="0 0 0 .2 .1 0" mass="{masses[1]}" contype="0"/>
        <body pos=".2 .1 0">
          <joint name="hip" axis="1 0 0"/>
          <geom size=".05" pos="0 .1 0" mass="{masses[2]}" contype="0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <contact><pair geom1="floor" geom2="foot" friction="{friction} {friction}"/></contact>
  <tendon><fixed><joint joint="knee" coef="1"/><joint joint="hip" coef="2"/></fixed></tendon>
</mujoco>
"""


def built(masses=(1, 0.5, 0.2), friction=1.0):
    return mujoco.MjModel.from_xml_string(ROBOT.format(masses=masses, friction=friction))


@pytest.mark.parametrize("traced", [True, False])
def test_a_changed_mjx_model_is_the_one_that_mujoco_builds(traced):
    usual, wanted = built(), built((2, 0.3, 0.9), 0.01)
    model, expected = mjx.put_model(usual), mjx.put_model(wanted)
    fields = "body_mass body_inertia body_subtreemass body_invweight0 dof_invweight0 "
    fields += "tendon_invweight0 stat.meaninertia pair_friction"

    def changed(changes):
        return {x: read(changed_model(model, usual, changes), x) for x in fields.split()}

    changes = {"mass": expected.body_mass, "friction": expected.geom_friction}
    found = (jax.jit(changed) if traced else changed)(changes)
    assert_close(found, {x: read(expected, x) for x in found}, rtol=1e-3)
    assert_same(jax.jit(changed)({"mass": model.body_mass}), {x: read(model, x) for x in found})


def test_braxs_own_backends_get_the_system_that_brax_builds():
    from brax.io import mjcf

    env = make_env("hopper")
    factors = np.array([1, 2, 0.5, 3, 1.5])
    wanted = env.env.sys.mj_model.__copy__()
    wanted.body_mass *= factors
    wanted.body_inertia *= factors[:, None]
    mujoco.mj_setConst(wanted, mujoco.MjData(wanted))
    expected = mjcf.load_model(wanted)

    def inertial(system):
        return system.link.inertia.i, system.link.invweight, system.dof.invweight

    found = jax.jit(lambda x: inertial(env.replace(mass=x).env.sys))(expected.link.inertia.mass)
    assert_close(found, inertial(expected), rtol=1e-3)


def test_a_playground_task_sees_its_limit_and_has_its_own_repeat():
    name = "playground/PendulumSwingup"
    assert make_env(name, episode_length=300).env._config.episode_length == 300
    assert make_env(name).env._config.episode_length == 1000
    repeating = small(env=name, env_params={"action_repeat": 2})
    assert make_learner(repeating).origin.action_repeat == 2
    assert make_learner(repeating.replace(action_repeat=3)).origin.action_repeat == 3


@pytest.mark.parametrize(
    ("name", "env_params"),
    [("playground/CartpoleBalance", {}), ("inverted_pendulum", {"backend": "mjx"})],
)
def test_mjx_trains_in_64_bits(name, env_params):
    with jax.enable_x64():
        learner = make_learner(small(env=name, env_params=env_params))
        assert jax.eval_shape(lambda: learner.step(learner.init(KEY)))[1].lr.shape == ()


@pytest.mark.filterwarnings("ignore:max_dist_to_goal", "ignore:scatter inputs")
def test_all_of_jaxnavs_discrete_actions_are_legal():
    env = make_env("jaxmarl/jaxnav", act_type="Discrete", num_agents=2)
    assert env.action_space.n == 15
    assert jax.eval_shape(env.reset, KEY)[1].action_mask is None


def test_the_last_day_of_the_switch_riddle_terminates_and_an_earlier_limit_truncates():
    def endings(**limit):
        task = CompiledTask(make_env("jaxmarl/switch_riddle"), **limit)
        wait = jnp.zeros(3, jnp.int32)
        first = task.reset(KEY, {})
        now = jax.lax.scan(lambda x, _: task.step(KEY, x, wait, {}), first, length=6)[1]
        return now.terminated.tolist(), now.truncated.tolist()

    assert endings() == ([False] * 5 + [True], [False] * 6)
    assert endings(max_episode_steps=5) == ([False] * 5 + [True], [False] * 4 + [True, False])


def test_overcookeds_shaped_reward_is_reported():
    assert CompiledTask(make_env("jaxmarl/overcooked")).info_names == ["shaped_reward"]
