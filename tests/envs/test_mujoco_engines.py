"""Each engine computes what plain `mj_step` does, also in a model with other fields."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from flax import struct

from purejaxppo import TimeStep, make_env, make_learner
from purejaxppo.envs.mujoco import constants, fields
from purejaxppo.envs.mujoco.data import FIELDS
from purejaxppo.envs.mujoco.imports import mjx
from purejaxppo.envs.parameters import model_fields, replace, with_parameters
from purejaxppo.envs.registry import as_env
from tests.commands import ROOT
from tests.envs.robots import Hop, by_mj_step, with_fields
from tests.helpers import KEY, assert_close, assert_same, collected, small, trained

CTRL = np.array([0.5, -0.3])
ENGINES = [
    "c",
    pytest.param("mjx", marks=pytest.mark.slow),
    pytest.param("warp", marks=pytest.mark.slow),
]


def rolled(env, ctrl=CTRL, calls=4):
    step = lambda data, _: (env.simulate(data, ctrl), None)  # noqa: E731
    return jax.lax.scan(step, env.initial(keyframe="crouch"), length=calls)[0]


@pytest.mark.parametrize("engine", ENGINES)
def test_each_instance_of_each_run_steps_as_mj_step_does_with_its_own_physics(engine):
    """The outer axis changes only the model, which Warp by itself would deal out wrongly."""
    env = Hop(engine=engine)
    usual, scales = env.model, np.array([1.0, 1.7])
    ctrls, losses = np.array([CTRL, -CTRL, [0, 1e14]]), np.array([0, 0.4, 0])

    def one(scale, ctrl, loss):
        changes = {"mass": scale * usual.body_mass, "dof_frictionloss": loss * np.arange(5)}
        return rolled(replace(env, changes), ctrl)

    found = jax.jit(jax.vmap(jax.vmap(one, (None, 0, 0)), (0, None, None)))(scales, ctrls, losses)
    tolerance = 1e-4 if engine == "c" else 3e-3
    for run, instance in np.ndindex(2, 2):
        changes = {
            name: scales[run] * getattr(usual, name) for name in ("body_mass", "body_inertia")
        }
        model = with_fields(usual, changes | {"dof_frictionloss": losses[instance] * np.arange(5)})
        expected = by_mj_step(model, ctrls[instance], 12)
        assert expected.ncon
        for name in sorted(set(FIELDS) - {"qacc_warmstart"}):
            ours, theirs = getattr(found, name)[run, instance], np.asarray(getattr(expected, name))
            size = np.abs(theirs).max(initial=1)
            np.testing.assert_allclose(ours.ravel(), theirs.ravel(), 0, tolerance * size, name)
    assert np.isnan(found.values[:, 2]).all()  # the third instance became unstable, and alone


def test_every_field_that_is_offered_acts_on_the_c_engine_as_it_does_in_mujoco():
    env, generator = Hop(), np.random.default_rng(0)
    offered = {k: x for k, x in model_fields(env).items() if k not in fields.ALIASES}
    assert offered.keys() >= {"dof_armature", "geom_size", "opt.timestep", "actuator_dynprm"}
    changes = {k: x * generator.uniform(0.9, 1.0, x.shape) for k, x in offered.items()}
    changes |= {k: x for k, x in offered.items() if k.endswith(("quat", "axis", "solimp"))}
    expected = by_mj_step(with_fields(env.model, changes), CTRL, 12)
    assert not np.allclose(expected.qvel, by_mj_step(env.model, CTRL, 12).qvel, atol=0.01)
    traced = jax.jit(lambda changes: rolled(replace(env, changes)))(changes)
    for found in (traced, rolled(with_parameters(env, changes))):
        assert_close((found.qpos, found.qvel), (expected.qpos, expected.qvel), atol=1e-4)


def test_the_c_engine_remembers_nothing_of_its_earlier_calls():
    env = Hop()
    each = jax.jit(jax.vmap(lambda x: rolled(replace(env, {"mass": x * env.model.body_mass}))))
    first = each(jnp.array([1.0, 2.0, 3.0])).values
    with pytest.warns(RuntimeWarning, match="counts in env_errors"):
        spoilt = each(jnp.array([3.0, -1.0, jnp.nan])).values
    assert np.isnan(spoilt[1:]).all()
    assert_same(spoilt[0], first[2])
    assert_same(each(jnp.array([2.0, 1.0, 3.0])).values, first[np.array([1, 0, 2])])


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Only Linux can take cores away.")
def test_one_core_gives_the_same_bits_and_does_not_hang_on_a_large_batch():
    script = """if True:
        import jax, zlib, numpy as np
        from tests.envs.robots import Hop
        env = Hop()
        one = lambda key: env.step(key, env.reset(key)[0], np.ones(2))[0].values
        found = jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 4096))
        checksum = zlib.crc32(np.asarray(found))
    """
    alone = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n{script}"
    command = [sys.executable, "-c", f"{alone}\nprint(checksum)"]
    exec(script, here := {})
    assert int(subprocess.check_output(command, cwd=ROOT, timeout=300)) == here["checksum"]


LINKED = """<mujoco><default><geom contype="0"/></default><worldbody>
  <site name="hook" pos="0 0.1 1.2"/>
  <geom type="plane" size="0 0 1"/>
  <body name="base" pos="0 0 1" euler="10 20 30"><freejoint/>
    <geom type="box" size=".2 .1 .05" pos="0.02 0 0"/>
    <body name="arm" pos=".2 0 0"><joint type="ball" armature="0.02"/>
      <geom type="capsule" fromto="0 0 0 .3 0 0" size=".03"/>
      <body name="hand" pos=".3 0 0"><joint name="wrist" axis="0 1 1" pos="0.01 0 0"/>
        <geom type="cylinder" size=".03 .05" pos=".05 0 0"/>
        <geom type="ellipsoid" size=".01 .02 .03"/>
        <site name="tip" pos=".1 0 0"/></body></body></body>
  <body name="wheel" pos="1 0 1"><joint name="axle" armature="0.1"/><geom size=".1"/>
    <body pos="0 0.2 0"><joint type="slide"/><geom size=".05"/></body></body>
</worldbody>
<tendon><spatial name="rope" armature="0.3"><site site="hook"/><site site="tip"/></spatial>
  <fixed><joint joint="wrist" coef="2"/><joint joint="axle" coef="-1"/></fixed></tendon>
<equality><connect body1="hand" body2="wheel" anchor=".1 0 0"/></equality>
<actuator><muscle tendon="rope" lengthrange="0.2 1"/><motor joint="axle" gear="2"/></actuator>
</mujoco>"""


@pytest.mark.slow
def test_mjx_derives_from_any_field_what_mj_setconst_does():
    usual, generator = mujoco.MjModel.from_xml_string(LINKED), np.random.default_rng(0)
    model = mjx.put_model(usual, impl="jax")
    offered = set(fields.names(usual)) - {*constants.fixed(model, usual), *fields.ALIASES}
    changes = {k: np.array(fields.read(usual, k)) for k in sorted(offered)}
    changes = {k: x * generator.uniform(0.7, 1.3, x.shape) for k, x in changes.items()}
    changes["qpos0"] = usual.qpos0 + 0.2 * (np.arange(usual.nq) > 10)
    expected = with_fields(usual, fields.expanded(usual, usual, changes))
    derived = "body_subtreemass body_invweight0 dof_invweight0 tendon_invweight0 tendon_length0 "
    derived += "actuator_acc0 eq_data geom_rbound geom_size geom_aabb"

    def changed(changes):
        found = constants.changed_model(model, usual, changes)
        return {name: fields.read(found, name) for name in derived.split()}

    for name, found in jax.jit(changed)(changes).items():
        wanted = np.asarray(fields.read(expected, name))
        assert not np.allclose(wanted, fields.read(usual, name), rtol=0.01)
        np.testing.assert_allclose(found.ravel(), wanted.ravel(), 2e-3, 1e-5, err_msg=name)


@struct.dataclass
class Blind(Hop):
    """Each episode's second step blows up, and nothing that it reports shows that."""

    def step(self, key, data, action):
        data = self.simulate(data.replace(qvel=jnp.where(data.time > 0, 1e9, data.qvel)), action)
        return data, TimeStep(jnp.nan_to_num(jnp.concatenate([data.qpos, data.qvel])), reward=1.0)


def test_an_unstable_simulation_is_counted_and_named_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(RuntimeWarning, match="BADQACC"):
        rollout = jax.block_until_ready(collected(small(), env=Blind())[2])
    assert rollout.report.env_errors == 16
    assert_same(rollout.valid[:, 0], [True, False] * 4)
    assert not os.listdir()


def test_it_trains_in_64_bits():
    with jax.enable_x64():
        data = jax.jit(lambda: rolled(Hop()))()
        assert_close(data.qvel, by_mj_step(Hop().model, CTRL, 12).qvel, atol=1e-12, rtol=0)
        learner = make_learner(small(randomize={"mass": {"scale": (1, 2)}}), env=Hop())
        assert jax.eval_shape(lambda: learner.step(learner.init(KEY)))[1].lr.shape == ()


# Playground on Warp

CARTPOLE = "playground/CartpoleBalance"


@pytest.mark.slow
def test_playground_trains_on_warp_as_on_mjx_through_resets_draws_and_runs():
    cfg = small(env=CARTPOLE, max_episode_steps=3, randomize={"mass": {"scale": (0.5, 2)}})

    def rollouts(impl):
        learner = make_learner(cfg.replace(env_params={"impl": impl}))

        def one(pull):
            state = learner.init(KEY, env_params={"gravity": pull * np.array([0, 0, -1])})
            return learner.collect(state)[1]

        return jax.jit(jax.vmap(one))(jnp.array([2.0, 30.0]))

    on_warp, on_mjx = rollouts("warp"), rollouts("jax")
    assert on_warp.valid.all()
    assert on_warp.truncated.sum() == 2 * 4 * 2
    assert not np.allclose(*on_warp.next_obs, atol=1e-3)
    assert_close(on_warp.next_obs, on_mjx.next_obs, atol=1e-4)


@pytest.mark.slow
def test_playgrounds_own_object_trains_and_too_little_room_is_an_error():
    from mujoco_playground import registry

    env = registry.load("CartpoleBalance")
    assert env.mjx_model.impl.value == "warp"
    assert not trained(small(), env=env).metrics.env_errors.any()

    def beyond_its_limit(env):
        state = env.reset(KEY)[0]
        data = state.inner.data
        data = data._replace(public=data.public.replace(qpos=jnp.array([1.9, 0])))
        return env.step(KEY, state._replace(inner=state.inner.replace(data=data)), jnp.zeros(1))[
            1
        ].obs

    assert np.isfinite(jax.jit(lambda: beyond_its_limit(as_env(env, {})))()).all()
    cramped = make_env(CARTPOLE, impl="warp", njmax=0)
    assert np.isnan(jax.jit(lambda: beyond_its_limit(cramped))()).all()
