"""Where the truly better policy is known, every ranking names it.

Each task holds a trap: some plausible way to score prefers the worse policy.
"""

import io
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import struct
from gymnasium.spaces import Box, Discrete

from purejaxppo import (
    Config,
    TimeStep,
    evaluate,
    load_config,
    load_policy,
    load_sweep,
    make_pbt,
    register_suite,
    run,
    sweep,
    table,
)
from purejaxppo.extensions import Curriculum
from tests.commands import cli
from tests.helpers import KEY, small
from tests.toys import Counter

pytestmark = pytest.mark.slow
UPDATES = 40


@struct.dataclass
class Steer:
    """Makes the policy take action 1 with the chance `first`, and from halfway on with `last`."""

    first: float = 0.5
    last: float = -1.0  # the same

    def init(self, key, rollout):
        return None, 0

    def on_batch(self, params, updates, batch):
        return updates + 1, batch.replace(advantage=jnp.zeros_like(batch.advantage)), {}

    def loss(self, params, updates, batch, outputs, key):
        chance = jnp.where((updates > UPDATES / 2) & (self.last >= 0), self.last, self.first)
        logs = outputs.dist.log_probs
        return -(chance * logs[..., 1] + (1 - chance) * logs[..., 0]).mean(), {}


class Corridor:
    """Three cells that look alike. The middle one swaps left and right, so only chance gets out."""

    action_space, max_episode_steps = Discrete(2), 100

    def reset(self, key):
        return 0, TimeStep(jnp.ones(1))

    def step(self, key, cell, action):
        cell = jnp.maximum(cell + jnp.where(cell == 1, -1, 1) * (2 * action - 1), 0)
        return cell, TimeStep(jnp.ones(1), reward=-1.0, terminated=cell == 3)


@struct.dataclass
class Choice:
    """Action 1 pays 1 and succeeds. Action 0 pays `lure`, and both pay `easy` on top."""

    lure: float = 0.0
    easy: float = 0.0
    action_space = Discrete(2)

    def reset(self, key):
        return 0, TimeStep(jnp.ones(1))

    def step(self, key, state, action):
        reward = self.easy + jnp.where(action == 1, 1.0, self.lure)
        return 0, TimeStep(jnp.ones(1), reward=reward, terminated=True, info={"success": action})


# For the first player. Action 1 beats both others, and action 0 takes the most from random play.
PAYOFF = jnp.array([[0.0, -1, 10], [1, 0, 1], [-10, -1, 0]])


class Duel:
    action_space, num_players = Discrete(3), 2

    def reset(self, key):
        return -1, TimeStep(jnp.ones(1), player=0)

    def step(self, key, hidden, action):
        over = hidden >= 0
        reward = over * PAYOFF[hidden, action] * jnp.array([1, -1])
        return action, TimeStep(jnp.ones(1), reward=reward, terminated=over, player=1)


class DuelAtOnce:
    action_space, num_agents = Discrete(3), 2

    def reset(self, key):
        return 0, TimeStep(jnp.ones((2, 1)))

    def step(self, key, state, action):
        reward = PAYOFF[action[0], action[1]] * jnp.array([1, -1])
        return 0, TimeStep(jnp.ones((2, 1)), reward=reward, terminated=True)


class Team(Duel):
    """Both get 1 if both take action 1. With a random partner, action 0 pays more."""

    def step(self, key, hidden, action):
        over, both = hidden >= 0, jnp.array([[0.0, 0, 9], [0, 1, 0], [9, 0, 0]])[hidden, action]
        return action, TimeStep(
            jnp.ones(1), reward=jnp.full(2, over * both), terminated=over, player=1
        )


class Gamble(gymnasium.Env):
    """Action 1 pays 0 or 4, and action 0 a sure 1, which is far more in units of its deviation."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        reward = 4.0 * self.np_random.integers(2) if action else 1.0
        return np.ones(1, np.float32), reward, self.time == 20, False, {}


def scaled():
    return gymnasium.wrappers.NormalizeReward(Gamble(), gamma=0.0)


register_suite("duels", {"Duel": Duel, "DuelAtOnce": DuelAtOnce, "Team": Team})


class Case(NamedTuple):
    settings: dict[str, Any]
    parts: dict[str, Any]
    good: float = 1.0  # the chance of action 1. The bad policy's is 0

    @property
    def cfg(self):
        return small(UPDATES, lr=0.05, anneal_lr=False, eval_episodes=32, **self.settings)

    def steered(self, *chances):
        extensions = self.parts.get("extensions", {}) | {"steer": Steer(*chances)}
        return self.parts | {"extensions": extensions}

    def is_good(self, policy):
        chance = policy.distribution(jnp.ones(1))[0].probs[1]
        return abs(chance - self.good) < 0.3


LEVELS = Curriculum("easy", start=10, end=0, threshold=10.8, levels=1)
CASES = {
    "a stochastic optimum": Case({}, {"env": Corridor()}, good=0.59),
    "a curriculum": Case({}, {"env": Choice(), "extensions": {"levels": LEVELS}}),
    "self-play in turns": Case({"env": "duels/Duel"}, {}),
    "self-play at once": Case({"env": "duels/DuelAtOnce"}, {}),
    "a team in turns": Case({"env": "duels/Team"}, {}),
    "randomize": Case({}, {"env": Choice(lure=2.0), "randomize": lambda key: {"lure": 0.0}}),
    "score": Case({"score": "success"}, {"env": Choice(lure=2.0)}),
    "scaled rewards": Case({}, {"env": scaled}),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def figures(*sources):
    return pd.read_csv(io.StringIO(table(*sources, format="csv"))).iloc[:, 1].tolist()


@each_case
def test_the_best_policy_and_the_table_of_runs(case, tmp_path):
    for name, chances in {"rose": (0.0, case.good), "fell": (case.good, 0.0)}.items():
        cfg = case.cfg.replace(eval_every=UPDATES // 2)
        out = run(cfg, out=tmp_path / name, progress=False, **case.steered(*chances))
        assert case.is_good(out.policy) == (name == "rose")
        assert case.is_good(load_policy(tmp_path / name, best=True))
    rose, fell = figures(tmp_path / "rose", tmp_path / "fell")
    assert rose > fell


@each_case
def test_the_best_of_a_sweep_and_its_table(case, tmp_path):
    grid = {"steer.first": [0.0, case.good]}
    result = sweep(case.cfg, grid=grid, seeds=2, out=tmp_path, progress=False, **case.steered())
    assert result.best.setting == 1
    assert case.is_good(result.best.policy)
    assert load_sweep(tmp_path).summary().equals(result.summary())
    bad, good = figures(tmp_path)
    assert good > bad


@pytest.mark.parametrize("name", [name for name in CASES if name != "scaled rewards"])
def test_a_population_copies_the_better_and_names_the_best(name):
    case, search = CASES[name], {"steer.first": (0.0, CASES[name].good)}
    how = {"population": 6, "every": UPDATES - 1, "replace": 0.2}
    cfg = case.cfg.replace(eval_episodes=256)
    population = jax.jit(make_pbt(cfg, search=search, **how, **case.steered()))(KEY)
    chances = population.settings["steer.first"][:, 0]
    assert np.ptp(chances) > 0.5 * case.good
    (copier,) = np.flatnonzero(population.parents[:, -2] != np.arange(6))
    assert chances[population.parents[copier, -2]] > chances[copier] + 0.3 * case.good
    assert chances[population.parents[population.best, -2]] > 0.8 * chances.max()


def test_eval_actions_decides_how_a_policy_is_scored_and_says_so(capsys):
    cfg = Config(total_timesteps=20_000)
    result = sweep(cfg, env=Corridor(), grid={"ent_coef": [-1.0, 0.0]})
    useless, useful = result.summary().iqm
    assert useless < -90 < -20 < useful
    assert "Corridor, sampled actions" in table(result)

    policy = result.best.policy
    assert evaluate(policy, Corridor(), KEY).returns.mean() > -20
    assert evaluate(policy, Corridor(), KEY, deterministic=True).returns.mean() == -100
    assert evaluate(policy.replace(eval_actions="mode"), Corridor(), KEY).returns.mean() == -100
    run(cfg.replace(eval_actions="mode"), env=Corridor())
    last = capsys.readouterr().out.splitlines()[-1]
    assert last == "Evaluation: return -100 over 128 episodes, with most likely actions."


def test_evaluation_under_a_curriculum_is_at_its_end_unless_the_config_says_otherwise():
    stuck = Curriculum("easy", start=10, end=2, threshold=99)
    for fixed, wanted in (({}, 3), ({"easy": 5}, 6)):
        cfg = small(eval_env_params=fixed)
        out = run(cfg, env=Choice(lure=1.0), extensions={"stuck": stuck}, progress=False)
        assert (out.metrics.episode_return, out.evaluation.returns.mean()) == (11, wanted)
        assert out.policy.env_params["easy"] == 2


@pytest.mark.long
@pytest.mark.optimised
def test_the_best_policy_of_kuhn_poker_is_as_sound_as_the_last(tmp_path):
    from benchmarks.games import judged

    run(load_config("pgx/kuhn_poker"), out=tmp_path, progress=False)
    texts = (judged("kuhn_poker", load_policy(tmp_path, best=x)) for x in (False, True))
    last, best = (float(text.split()[-1]) for text in texts)
    assert best < last + 0.02


def test_the_command_plays_an_environment_of_ones_own_at_the_curriculums_end(tmp_path):
    stuck = Curriculum("pay", start=1, end=5, threshold=99)
    run(small(), env=Counter(), extensions={"stuck": stuck}, out=tmp_path, progress=False)
    assert "Mean return 20 " in cli("eval", tmp_path, "--env", "tests.toys:Counter").stdout
