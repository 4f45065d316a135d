"""Every preset loads and traces, and the quick ones reach their targets."""

import statistics

import jax
import pytest
import yaml

from benchmarks import defaults, games, hosts
from benchmarks.gymnasium import TARGETS
from benchmarks.presets import GOALS, env_steps, scored
from benchmarks.robots import ROBOTS
from purejaxppo import Config, load_config, load_sweep, make_learner, make_train
from purejaxppo.cli.parser import parse
from purejaxppo.cli.training import settings_from
from purejaxppo.config.presets import GENERAL, presets
from purejaxppo.train.build import any_learner
from tests.commands import SMALL, WALK, cli
from tests.helpers import KEY
from tests.toys import Walk

ATARI, PONG = "gymnasium/ALE", "gymnasium/ALE/Pong-v5"
OWN = [name for name in presets() if name != GENERAL]


@pytest.mark.parametrize("name", OWN)
def test_it_is_found_by_its_environment_and_holds_no_default(name):
    cfg, written = load_config(name), yaml.safe_load(presets()[name].read_bytes())
    assert cfg.env == name.removeprefix("gymnax/").removeprefix("brax/")
    assert load_config(cfg.env) == cfg
    assert [field for field in written if getattr(cfg, field) == getattr(Config(), field)] == []


def test_the_general_one_is_for_any_environment_and_leaves_room_for_other_options():
    assert load_config(GENERAL).env is None
    for changes in ({"algorithm": "trpo"}, {"target_kl": 0.1}, {"adaptive_kl": 0.1}):
        assert make_learner(load_config(GENERAL, env="Pendulum-v1", **changes)).cfg.layer_norm


def test_the_command_line_takes_the_general_one_with_an_environment():
    cfg = settings_from(GENERAL, parse(["train", GENERAL, "--env", "CartPole-v1"]))[0]
    assert cfg == load_config(GENERAL, env="CartPole-v1")
    with pytest.raises(ValueError, match="give one with --env"):
        settings_from(GENERAL, parse(["train", GENERAL]))


@pytest.mark.slow
def test_a_sweep_of_the_general_one_needs_no_environment_but_its_list(tmp_path):
    sizes = *SMALL, "--total-timesteps", 32, "--seeds", 1
    cli("sweep", GENERAL, "--envs", WALK, *sizes, cwd=tmp_path)
    result = load_sweep(*tmp_path.glob("runs/sweep-envs-*"), envs=[Walk()])
    assert (result.envs, result.best.config.layer_norm) == (["Walk"], True)


def test_each_of_ataris_games_has_the_one_preset():
    pong, qbert = (load_config(f"gymnasium/ALE/{game}-v5") for game in ("Pong", "Qbert"))
    assert (pong.env, pong.torso, pong.env_params["episodic_life"]) == (PONG, "cnn", True)
    assert qbert == pong.replace(env="gymnasium/ALE/Qbert-v5")


def test_extensions_that_are_given_replace_the_presets():
    given = load_config("DeepSea-bsuite", extensions={"rnd": {"width": 32}})
    assert given.extensions == ({"RND": {"width": 32}},)
    assert load_config("DeepSea-bsuite", extensions={}).extensions == ()


@pytest.mark.parametrize("name", ["Asterix-MinAtar", "Breakout-MinAtar", "MetaMaze-misc"])
def test_it_leaves_room_for_trpo_and_for_another_critic(name):
    assert make_learner(load_config(name, algorithm="trpo")).cfg.algorithm == "trpo"
    assert make_learner(load_config(name, critic_hidden=(8,))).model.critic.torso.hidden == (8,)


def test_none_shares_its_torso_but_the_papers_for_atari():
    """That would refuse TRPO, `critic_hidden` and `agent=` to a user who never asked for it."""
    assert [x for x in presets() if load_config(x).share_torso] == [ATARI]


def test_a_benchmark_trains_each():
    measured = {goal.preset for goal in GOALS.values()} | {f"pgx/{x}" for x in games.NAMES}
    assert {load_config(name).env for name in OWN} <= {
        *measured,
        *TARGETS,
        *(name.replace(PONG, ATARI) for name in hosts.NAMES),
        *ROBOTS,
        *defaults.BEST,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.long] * x.endswith(ROBOTS)) for x in OWN],
)
def test_it_traces(name):
    cfg = load_config(PONG if name == ATARI else name)
    if name.startswith(("gymnasium/", "pettingzoo/")):
        assert jax.eval_shape(any_learner(cfg).init, KEY).update.shape == ()
        return
    assert jax.eval_shape(make_train(cfg), KEY).metrics.value_loss.shape == (cfg.num_updates,)


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "MountainCarContinuous-v0"])
def test_it_reaches_its_target(name):
    goal = GOALS[name]
    assert env_steps(goal.cfg) <= goal.within
    assert statistics.median(seed["score"] for seed in scored(goal)["seeds"]) >= goal.target
