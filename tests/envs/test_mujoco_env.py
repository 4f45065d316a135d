"""A robot of one's own: its file, its names, and its runs."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from purejaxppo import (
    MujocoEnv,
    check_env,
    evaluate,
    load_policy,
    make_learner,
    register_suite,
    render,
    resume,
    run,
    sweep,
)
from purejaxppo.cli import training
from purejaxppo.cli.main import main
from purejaxppo.config.trust import untrusted_config
from purejaxppo.cores import cores
from purejaxppo.envs.parameters import with_parameters
from purejaxppo.extensions import Curriculum
from tests.commands import assert_same_run, cli
from tests.envs.robots import Hop
from tests.helpers import KEY, assert_close, assert_same, collected, small, trained

MODELS = Path(__file__).parent / "models"
HOP = "tests.envs.robots:Hop"
MASS = Hop().model.body_mass.sum()
HEAVY = {"mass": {"scale": (2, 3)}}


@struct.dataclass
class AnyFile(Hop):
    xml: str = struct.field(pytree_node=False, default=str(MODELS / "hopper.xml"))


def test_the_file_gives_the_actions_the_clock_and_the_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the path starts at the class's file
    env = Hop()
    assert_same((env.action_space.low, env.action_space.high), ([-1, -np.inf], [2, np.inf]))
    assert env.dt == 0.015
    data = env.initial(keyframe="crouch", qvel=np.arange(5), mocap_pos=[[1, 2, 3]])
    assert_close(env.sensor(data, "bend", "gyro"), [-0.6, 0, 2, 0])
    assert_close(vars(env.joint(data, "knee")), {"qpos": np.array([-0.6]), "qvel": np.array([4])})
    assert_close(env.body(data, "target").xpos, [1, 2, 3])
    assert_close(env.site(data, "imu").xpos, [0.05, 0, 0.43])
    assert_close(env.initial().qpos, np.zeros(5))
    assert_close(env.simulate(data, 0.0, substeps=2).time, 0.01)
    check_env(env)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda env: env.initial(keyframe="couch"), "Unknown keyframe 'couch'.*'crouch'"),
        (lambda env: env.initial(qpos=np.zeros(4)), r"qpos has shape \(4,\).*\(5,\)"),
        (lambda env: env.initial(xpos=0), "Unknown part of the state 'xpos'"),
        (lambda env: env.simulate(env.initial(), np.zeros(3)), r"ctrl has shape \(3,\)"),
        (lambda env: env.sensor(env.initial(), "giro"), "Unknown sensor 'giro'.*'gyro'"),
        (lambda env: env.parameter("mas"), "Did you mean 'mass'"),
        (lambda env: Hop(engine="bullet"), "one of 'auto', 'c', 'mjx', 'warp'"),
        (lambda env: MujocoEnv(), "needs `xml`"),
        (lambda env: AnyFile(xml="none.xml"), "none.xml, which is no file"),
        (lambda env: AnyFile(xml="<mujoco>\n\n<lamp/></mujoco>"), "(?s)'lamp', line 3"),
        (lambda env: AnyFile(xml="<mujoco/>").action_space, "needs actuators"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(Hop())


def test_a_file_as_windows_saves_it_loads_and_a_broken_one_gives_mujocos_message(tmp_path):
    folder = Path(shutil.copytree(MODELS, tmp_path / "mes modèles"))
    text = (path := folder / "hopper.xml").read_text()
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_same(AnyFile(xml=path).model.body_mass, Hop().model.body_mass)
    path.write_text(text.replace('joint="hip"', 'joint="hop"'))
    with pytest.raises(ValueError, match=r"(?s)hopper\.xml.*'hop'.*line 22"):
        AnyFile(xml=path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('gear="3"', 'gear="3" armature="0.1"'), "it ignores actuator_armature"),
        (
            ('timestep="0.005"/>', 'cone="elliptic"/><default><geom condim="1"/></default>'),
            "condim",
        ),
    ],
)
def test_what_mjx_lacks_is_refused_and_not_left_out(tmp_path, change, message):
    path = shutil.copytree(MODELS, tmp_path / "models") / "hopper.xml"
    path.write_text(path.read_text().replace(*change))
    with pytest.raises(ValueError, match=f"{message}.*engine='c'"):
        make_learner(small(), env=AnyFile(xml=path, engine="mjx"))


def test_a_subclass_may_name_its_engine_edit_its_spec_and_have_its_own_init():
    class Own(Hop):
        engine = "mjx"

        def __init__(self):
            pass

        @staticmethod
        def edit_spec(spec):
            spec.actuator("hip").gear[0] = 7

    assert Own().parameter("gear")[0, 0] == 7
    assert "MJX keeps" in Own().inert["site_size"]
    assert with_parameters(Own(), {"mass": 2.0}).parameter("mass")[2] == 2
    with pytest.raises(ValueError, match="only the fields of a dataclass"):
        with_parameters(Own(), {"substeps": 2})


def test_an_edit_of_the_model_itself_is_refused():
    (env := Hop()).model.opt.gravity[2] = 0
    with pytest.raises(ValueError, match="this one was edited"):
        env.initial()


@pytest.mark.parametrize("traced", [False, True])
def test_a_free_body_starts_where_it_is_placed_and_a_stiffer_servo_is_that_of_its_file(traced):
    text = (MODELS.parents[2] / "examples" / "quadruped.xml").read_text()
    env = AnyFile(xml=text)
    text = text.replace('kp="25"', 'kp="40"').replace(
        'pos="0 0 0.262"', 'pos="1 0 2" euler="0 1 0"'
    )
    built = AnyFile(xml=text).model

    def found(changes):
        changed = with_parameters(env, changes)
        return changed.initial().qpos, changed.parameter("actuator_biasprm")

    changes = {
        "kp": built.actuator_gainprm,
        "body_pos": built.body_pos,
        "body_quat": built.body_quat,
    }
    assert_close(
        (jax.jit(found) if traced else found)(changes), (built.qpos0, built.actuator_biasprm)
    )


@pytest.mark.slow
def test_as_many_devices_as_cores_do_not_deadlock_on_large_batches(tmp_path):
    sizes = ["--num-envs", 2048, "--num-steps", 2, "--total-timesteps", 4096, "--hidden", 4]
    devices = ["--seeds", cores(), "--randomize", "mass.scale=1:2"]
    assert (
        "Evaluation" in cli("train", HOP, *sizes, *devices, "--out", tmp_path, timeout=300).stdout
    )


def test_a_field_that_nobody_names_is_not_in_the_state():
    learner = make_learner(small(), env=Hop())
    assert set(learner.init(KEY).env_params) == {"forward"}
    assert set(learner.init(KEY, env_params={"dof_armature": 0.1}).env_params) == {
        "forward",
        "dof_armature",
    }


def test_a_field_of_the_task_hides_a_short_name_of_the_models():
    @struct.dataclass
    class Weighted(Hop):
        mass: float = 1.0

    env = make_learner(small(env_params={"mass": 5.0, "body_mass": 2.0}), env=Weighted()).task.env
    assert env.mass == 5
    assert_same(env.model.body_mass, [0, 2, 2, 2, 2])


def test_a_folder_may_choose_the_engine_and_never_the_file():
    register_suite("robots", {"AnyFile": AnyFile})
    for where in ({"env": AnyFile()}, {}):
        cfg = small(env="robots/AnyFile", env_params={"engine": "c"})
        assert make_learner(untrusted_config(cfg), **where).task.env.engine == "c"
        cfg = cfg.replace(env_params={"xml": "other.xml"})
        with pytest.raises(ValueError, match=r"The folder sets .* xml="):
            make_learner(untrusted_config(cfg), **where)


def test_playgrounds_own_function_draws_the_fields_of_a_robot():
    from mujoco_playground._src.locomotion.go1.randomize import domain_randomize

    from examples.quadruped import Walk

    env = Walk()
    drawn = collected(small(), env=env, randomize=domain_randomize)[
        1
    ].episodes.instances.current.drawn
    assert set(drawn) >= {"body_mass", "body_ipos", "qpos0", "dof_armature", "geom_friction"}
    assert len(set(friction := drawn["geom_friction"][:, 0, 0].tolist())) == 4
    assert 0.4 <= min(friction) < max(friction) <= 1
    assert_same(drawn["geom_friction"][:, 1:, 0], np.ones((4, env.model.ngeom - 1)))


def test_a_curriculum_moves_a_field_and_a_scale_starts_from_there():
    masses = Curriculum("mass", start=1.0, end=10.0, threshold=-1e9, levels=1, episodes=1)
    cfg = small(3, randomize={"mass": {"scale": (1, 1.1)}})
    mass = trained(cfg, env=Hop(), extensions={"masses": masses}).metrics.info["mass"]
    assert 4 < mass[0] < 4.4
    assert 40 < mass[2] < 44


@pytest.mark.slow
def test_a_sweep_over_a_field_and_over_ranges_gives_each_run_its_own_physics():
    cfg = small(eval_episodes=2, score="mass")
    grid = {"env_params.mass": [1.0, 2.0], "randomize": [{}, HEAVY]}
    masses = sweep(cfg, grid=grid, seeds=2, env=Hop(), progress=False).runs()[
        "score"
    ].to_numpy().reshape(2, 2, 2) / (4 * 6)
    assert_close(masses[:, 0], [[1, 1], [2, 2]])
    assert_close(masses[1, 1], 2 * masses[0, 1])
    assert 2 < masses[0, 1, 0] != masses[0, 1, 1] < 3


@pytest.mark.slow
def test_a_randomised_run_resumes_from_the_shell_and_is_scored_both_ways(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(training, "start_devices", lambda *_: True)  # this process has its own

    def command(*words):
        capsys.readouterr()
        assert not main([*map(str, words)])
        return capsys.readouterr().out

    whole, parts = tmp_path / "whole", tmp_path / "parts"
    cfg = small(4, randomize=HEAVY, env_params={"mass": 1.5}, eval_episodes=4, rnn="gru")
    cfg = cfg.replace(wrappers=[{"History": {"length": 2}}], rnn_size=4)
    policy = run(cfg, env=Hop(), out=whole, progress=False).policy
    stop = [lambda state, metrics: True]
    run(cfg, env=Hop(), out=parts, progress=False, callbacks=stop, checkpoint_every=1)
    other = shutil.copytree(MODELS, tmp_path / "models") / "hopper.xml"
    other.write_text(other.read_text().replace('ctrlrange="-1 2"', 'ctrlrange="-1 3"'))
    with pytest.raises(ValueError, match="model's actuator_ctrlrange"):
        resume(parts, env=type("Hop", (Hop,), {"xml": other})())
    command("resume", parts, "--env", HOP)
    assert_same_run(whole, parts)

    file = policy.save(tmp_path / "hop.npz")
    for source in (parts, file):
        figures = json.loads(command("eval", source, "--env", HOP, "--episodes", 4, "--json"))
        assert figures["info"]["mass"] == pytest.approx(4 * 6 * 1.5)
        assert 2 < figures["randomised"]["info"]["mass"] / figures["info"]["mass"] < 3
    assert "With mass randomised" in command("eval", file, "--env", HOP, "--episodes", 4)
    assert "randomised" not in command("eval", file, "--env", HOP, "--env-params", "mass=1")
    assert "hop.gif: 6 steps" in command("render", file, "--env", HOP)
    assert_close(evaluate(load_policy(file), Hop(), KEY, num_episodes=1).info["mass"], [6 * MASS])


def test_it_is_drawn_with_the_sizes_that_it_was_given(tmp_path):
    learner = make_learner(small(), env=Hop())
    policy = jax.jit(lambda: learner.policy(learner.init(KEY)))()
    sizes = jnp.array(Hop().model.geom_size)
    pictures = [
        render(
            policy,
            tmp_path / f"{x}.png",
            env=Hop(),
            max_steps=1,
            env_params={"geom_size": x * sizes},
        )
        for x in (1, 2)
    ]
    assert pictures[0].path.read_bytes() != pictures[1].path.read_bytes()
