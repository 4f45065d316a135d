"""A short form of each result that the manual reports for research."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from benchmarks.research import bandits, cloning, mazes, objectives
from purejaxppo.wrappers import LastAction, Trials

pytestmark = pytest.mark.optimised
KEYS = jax.random.split(jax.random.key(0), 2)


def test_evolution_compiles_once_and_beats_its_start_on_fresh_seeds():
    evolved, fitness = objectives.evolution()
    start, fresh = ravel_pytree(objectives.START)[0], jax.random.split(KEYS[1], 128)
    # About one search in eight gains nothing in so few generations. The others gain 30% to 55%.
    found = [fitness(evolved(key, 12), fresh) for key in jax.random.split(KEYS[0], 3)]
    assert np.mean(found) > 1.1 * fitness(start, fresh).mean()


def test_level_replay_solves_more_fresh_mazes():
    ((replayed, plain),) = mazes.levels(KEYS, budgets=(150_000,)).values()
    assert replayed.min() > plain.max() + 0.1


def test_later_episodes_of_a_trial_find_the_good_arm():
    env = LastAction(Trials(bandits.Bandit(), episodes=bandits.EPISODES))
    first, last, whole = bandits.scores(env, KEYS[:1], 60_000).values()
    assert first < 0.3
    assert last > 0.95
    assert whole > 8


def test_a_clone_keeps_its_teachers_return_and_does_not_collapse():
    kept, lowest, steps, _ = cloning.measured("CartPole-v1", KEYS[:1], steps=20_480).values()
    assert kept[0] > 0.9 * kept[1]
    assert lowest[0] > 0.9 * kept[1]
    assert steps[0] < steps[1]
