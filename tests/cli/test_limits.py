"""Every number that a user can give has a stated limit, and is refused past it."""

import argparse
import inspect
import re
import resource
import signal

import jax
import pytest

import purejaxppo
from purejaxppo import Config, make_env, make_learner
from purejaxppo.cli.parser import make_parser
from purejaxppo.config.config import FIELDS
from purejaxppo.config.spelling import respelled
from tests.commands import SMALL, WALK, cli, environment, started
from tests.helpers import KEY, small
from tests.toys import Walk

HUGE = (10**39, 10**400, float("inf"), -(10**39), float("nan"))
NUMERIC = [name for name, field in FIELDS.items() if re.search("int|float", str(field.type))]


@pytest.mark.parametrize("name", NUMERIC)
def test_every_setting_states_its_limit(name):
    for value in HUGE:
        given = (value,) if "hidden" in name else value
        with pytest.raises(ValueError, match=rf"{name}=.* (to|each up to) [\d,.e+]+"):
            Config(**{name: given})


def test_the_limits_are_above_what_people_use():
    assert len(NUMERIC) > 30
    sizes = {"num_envs": 2**20, "num_steps": 64, "update_epochs": 30, "hidden": (8192,) * 64}
    assert Config(total_timesteps=10**13, eval_episodes=10**6, adam_eps=1e-30, **sizes)


def numeric_keywords():
    for function in purejaxppo.__all__:
        if inspect.isfunction(found := getattr(purejaxppo, function)):
            for name, parameter in inspect.signature(found).parameters.items():
                if parameter.annotation in (int, float, int | None, float | None):
                    yield function, name


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """A correct call of each public function that takes a number."""
    folder, own = tmp_path_factory.mktemp("run"), {"env": Walk()}
    policy = purejaxppo.run(small(), out=folder, progress=False, **own).policy
    search = {"lr": (1e-4, 1e-2)}
    return {
        "check_env": ([Walk()], {}),
        "clone": ([small(), [], [], KEY], own),
        "evaluate": ([policy, Walk(), KEY], {}),
        "load_policy": ([folder], {}),
        "make_pbt": ([small(20)], own | {"search": search}),
        "plot": ([folder], {}),
        "table": ([folder], {}),
        "render": ([policy], own),
        "resume": ([folder], own),
        "run": ([small()], own),
        "sweep": ([small()], own | {"random": search, "samples": 1}),
    }


@pytest.mark.slow
@pytest.mark.parametrize(("function", "name"), list(numeric_keywords()))
def test_every_keyword_is_refused_past_its_limit(calls, function, name):
    arguments, keywords = calls[function]
    for value in HUGE:
        with pytest.raises(ValueError, match=name):
            getattr(purejaxppo, function)(*arguments, **keywords | {name: value})


def test_every_numeric_flag_is_one_of_those_or_has_its_own_check():
    commands = next(x for x in make_parser()._actions if isinstance(x, argparse._SubParsersAction))
    flags = {x.dest for c in commands.choices.values() for x in c._actions if x.type is respelled}
    own = {"agent", "episodes", "episode_seed", "num_processes", "process_id"}
    assert flags - {name for _, name in numeric_keywords()} == own


@pytest.mark.parametrize(
    "change", [{"max_steps_in_episode": 10**12}, {"gravity": 1e39}, {"gravity": 10**400}]
)
def test_an_environments_parameter_must_fit_its_type(change):
    with pytest.raises(ValueError, match="whose limit is"):
        make_env("CartPole-v1", **change)


def test_a_policy_is_no_parameter():
    learner = make_learner(small(), env=Walk())
    state = jax.eval_shape(learner.init, KEY)
    with pytest.raises(ValueError, match=r"is a Policy, .* Give it to the environment object"):
        learner.set(state, env_params={"drift": jax.eval_shape(learner.policy, state)})


@pytest.mark.slow
def test_the_commands_refuse_at_once_and_leave_no_folder(calls, tmp_path):
    folder, out = calls["resume"][0][0], ["--out", tmp_path / "run"]
    for flag in ("--episodes", "--episode-seed"):
        assert " to " in cli("eval", folder, "--env", WALK, flag, "1e10", status=2).stderr
    assert "100,000" in cli("train", WALK, "--update-epochs", "1e10", *out, status=2).stderr
    for size in ("1e9", "1e7"):
        assert ".yaml" not in cli("train", "CartPole-v1", "--num-envs", size, status=2).stderr

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))

    sizes = ["--num-envs", 2**20, "--total-timesteps", "1e9"]
    assert "GiB is free" in cli("train", WALK, *sizes, *out, status=2, preexec_fn=limit).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_lone_slurm_task_says_what_it_waits_for_and_can_be_stopped(tmp_path):
    slurm = {"NTASKS": "8", "STEP_NODELIST": "localhost", "JOB_ID": "4321"}
    slurm |= {"PROCID": "0", "LOCALID": "0", "STEP_NUM_NODES": "1"}
    env = environment(**{f"SLURM_{name}": value for name, value in slurm.items()})
    with started("train", WALK, *SMALL, "--out", tmp_path / "run", env=env) as process:
        assert "--no-distributed" in process.stderr.readline()
        with pytest.raises(Exception, match="timed out"):
            process.wait(1)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == -signal.SIGTERM
