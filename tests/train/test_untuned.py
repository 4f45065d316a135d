"""The defaults learn where plain PPO does not, give way to other options, and spare old work."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.untuned import measure
from benchmarks.untuned.settings import OURS, PEERS, WITHOUT, config, general
from benchmarks.untuned.tasks import TASKS, Arm
from purejaxppo import (
    Config,
    evaluate,
    load_config,
    load_policy,
    make_env,
    make_learner,
    make_train,
    run,
)
from purejaxppo.algorithms.kl_control import Schedule
from purejaxppo.algorithms.scaling import Spread
from purejaxppo.cli.flags import given_settings
from purejaxppo.cli.parser import parse
from purejaxppo.config.files import as_data
from purejaxppo.config.formats import EARLIER_DEFAULTS, as_when_saved, saved_config
from tests.commands import ROOT
from tests.helpers import KEY, assert_close, small, trained
from tests.toys import Walk
from tests.train.test_combinations import OWN_RULE

BEFORE = Config(**EARLIER_DEFAULTS)


@pytest.mark.optimised
@pytest.mark.parametrize(("number", "least"), [(0, 85), (1, 15), (2, -250)])
def test_the_cases_in_which_plain_ppo_fails_are_learned(number, least):
    make, changes = list(measure.HARD.values())[number]
    trainer = measure.Trainer(Config(**changes), make())
    assert np.median([trainer(seed, measure.LONG) for seed in range(3)]) > least


@pytest.mark.optimised
def test_the_first_agent_of_the_manual_gets_its_promised_score_on_nearly_any_seed():
    """One seed in 256 ends in a dip, and rounding picks which. At half the steps one in 7 does."""
    pages = [(ROOT / x).read_text(encoding="utf-8") for x in ("README.md", "docs/tutorial.md")]
    (steps,) = {re.findall(r'"CartPole-v1", total_timesteps=(\w+)', page)[0] for page in pages}
    train = make_train(Config(env="CartPole-v1", total_timesteps=int(steps)))
    score = jax.jit(lambda key: evaluate(train(key).policy, "CartPole-v1", key).returns.mean())
    assert sum(score(jax.random.key(seed)) < 475 for seed in range(48)) <= 2


@pytest.mark.slow
def test_the_benchmarks_short_run_is_a_run_of_that_length():
    sizes, env = {"num_envs": 4, "num_steps": 8, "hidden": (8,), "final_clip_eps": 0.0}, Arm()
    found = measure.Trainer(Config(total_timesteps=32 * 15, **sizes), env)(7, 32 * 3)
    policy = trained(Config(total_timesteps=32 * 3, **sizes), 7, env=env).policy
    played = evaluate(policy, env, jax.random.key(2007), num_episodes=64)
    assert_close(found, played.returns.mean(), atol=1e-3)


def test_the_benchmark_sets_a_third_aside_and_takes_out_every_ingredient():
    assert 3 * sum(task.set_aside for task in TASKS.values()) == len(TASKS) >= 16
    changed = {name for changes in WITHOUT.values() for name in changes}
    gained = {k for k, x in as_data(general()).items() if x != as_data(BEFORE)[k]}
    assert changed == gained - {"final_ent_coef", "normalize_value"}  # which only raw rewards meet
    env = make_env("Pendulum-v1")
    assert [config(x, env).init_std for x in (*OURS, *PEERS)] == [0.5, 0.5, 0.6, 0.5, 0.5]


@pytest.mark.parametrize(
    ("factor", "kl", "expected"),
    [
        (0.5, 0.0625, 0.4),
        (0.5, 9.0, 0.25),
        (0.5, 0.0, 0.625),
        (0.9, 0.001, 1.0),
        (0.04, 9.0, 0.03),
    ],
)
def test_the_limit_moves_the_rate_by_a_root_and_within_bounds(factor, kl, expected):
    schedule = Schedule.create().replace(factor=jnp.float32(factor))
    assert_close(schedule.limited(jnp.float32(kl), 0.04).factor, expected)


@pytest.mark.parametrize(
    ("settings", "parts", "idle"),
    [
        ({"algorithm": "trpo"}, {}, "kl_limit"),
        ({"target_kl": 0.1}, {}, "kl_limit"),
        ({"adaptive_kl": 0.1}, {}, "kl_limit"),
        ({}, {"update_rule": OWN_RULE}, "kl_limit"),
        ({}, {}, "noise_correlation"),
    ],
)
def test_an_option_steps_aside_and_then_cannot_be_varied(settings, parts, idle):
    train = make_train(general(total_timesteps=2048, **settings), env=Walk(), **parts)
    assert jax.eval_shape(train, KEY).metrics.lr.shape == (1,)
    with pytest.raises(ValueError, match=f"{idle} is off here"):
        train(KEY, **{idle: 0.5})


@pytest.mark.slow
def test_the_limit_leaves_the_rate_to_target_kl():
    cfg = small(3, kl_limit=1e-9, anneal_lr=False, lr=0.01)
    assert_close(trained(cfg, env=Walk()).metrics.lr, [0.01, 0.005, 0.0025])
    assert_close(trained(cfg.replace(target_kl=9.0), env=Walk()).metrics.lr, 0.01)


def test_a_saved_config_has_what_it_lacks_as_it_was():
    saved = {k: x for k, x in as_data(BEFORE).items() if k not in ("kl_limit", "noise_correlation")}
    assert saved_config(saved) == BEFORE
    assert saved_config(as_data(Config())) == Config()


def test_the_call_that_began_an_earlier_sweep_still_means_it():
    assert as_when_saved(Config(), BEFORE) == BEFORE
    assert as_when_saved(Config(ent_coef=0.5), BEFORE).ent_coef == 0.5
    assert as_when_saved(Config(), BEFORE.replace(ent_coef=0.5)).ent_coef == Config().ent_coef


def test_a_dict_of_purejaxrl_gains_nothing():
    cfg = load_config({"ENV_NAME": "Pendulum-v1", "ENT_COEF": 0.01})
    own = {name: getattr(cfg, name) for name in EARLIER_DEFAULTS}
    assert own == EARLIER_DEFAULTS | {"ent_coef": 0.01}


@pytest.mark.parametrize("page", ["CHANGELOG.md", "docs/migration.md"])
def test_the_manual_has_the_line_that_brings_the_earlier_defaults_back(page):
    line = ", ".join(f"{name}={x!r}" for name, x in EARLIER_DEFAULTS.items())
    assert line in " ".join((ROOT / page).read_text(encoding="utf-8").replace('"', "'").split())


@pytest.mark.filterwarnings("error")
def test_a_policy_of_the_earlier_defaults_starts_a_run_of_the_present_ones():
    before, now = (make_learner(cfg, env=Arm()) for cfg in (BEFORE, Config()))
    policy = jax.eval_shape(lambda: before.policy(before.init(KEY)))
    assert jax.eval_shape(now.init, KEY, init_policy=policy).params == policy.params


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], False),
        (["--no-normalize-reward"], True),
        (["--no-normalize-reward", "--no-normalize-value"], False),
        (["--no-normalize-reward", "--normalize-value", "Auto"], True),
        (["--normalize-value"], True),
    ],
)
def test_values_are_standardised_where_rewards_are_raw(flags, expected):
    cfg = Config(**given_settings(parse(["train", "x", *flags])))
    state = jax.eval_shape(make_learner(cfg, env=Walk()).init, KEY)
    assert (state.value_moments is not None) == expected


@pytest.mark.slow
def test_a_critic_of_raw_values_keeps_its_units_under_the_present_defaults(tmp_path):
    policy, obs = trained(small(2), env=Walk()).policy, jnp.ones(3)
    cfg = small(2, normalize_value="auto", lr=0)
    run(cfg, env=Walk(), init_policy=policy, out=tmp_path, progress=False)
    assert_close(load_policy(tmp_path).value(obs), policy.value(obs))


@pytest.mark.parametrize("name", ["Reacher-misc", "Swimmer-misc"])
def test_an_object_whose_bounds_are_made_by_jax_can_be_played_under_jit(name):
    learner = make_learner(small(), env=(env := make_env(name)))
    played = jax.eval_shape(lambda: evaluate(learner.policy(learner.init(KEY)), env, KEY))
    assert played.returns.shape == (128,)


def test_the_advantages_spread_outlasts_seven_calm_rollouts_but_not_eight():
    spread, found = Spread.create().updated(jnp.float32(1e6)), []
    for variance in [1.0] * 8 + [np.inf]:
        found.append((spread := spread.updated(jnp.float32(variance))).var)
    assert min(found[:7]) > 1e5
    assert_close(np.array(found[7:]), 1)
