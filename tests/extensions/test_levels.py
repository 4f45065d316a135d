"""Levels can be seen and chosen, and `LevelReplay` chooses as its paper says."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.spaces import Discrete

from purejaxppo import TimeStep, evaluate, make_learner, run
from purejaxppo.extensions import LevelReplay
from purejaxppo.extensions.level_replay import Buffer
from tests.helpers import KEY, assert_close, assert_same, collected, small, trained

RANGES = {"task": {"uniform": (1, 3)}}


@struct.dataclass
class Shows:
    """It shows what its reset drew, and pays its task's number for two steps."""

    task: int = 0
    action_space, max_episode_steps = Discrete(2), 2

    def reset(self, key):
        return (drawn := jax.random.uniform(key, (1,))), TimeStep(drawn)

    def step(self, key, drawn, action):
        return drawn, TimeStep(drawn, reward=self.task)


class Always:
    def choose_level(self, state, level, key):
        return level | {"task": 7, "reset_key": jnp.array([1, 2], jnp.uint32)}


def drawn_by(keys):
    return jax.vmap(lambda x: jax.random.uniform(jax.random.wrap_key_data(x), (1,)))(keys)


def test_a_rollout_has_the_draws_in_their_own_types_and_nothing_without_them():
    _, state, rollout = collected(small(randomize=RANGES), env=Shows())
    assert rollout.levels.keys() == {"task"}
    assert rollout.levels["task"].dtype == jnp.int32
    assert_same(rollout.levels["task"], rollout.reward)
    assert state.episodes.instances.current.reset_key is None
    plain = make_learner(small(), env=Shows())
    assert plain.rollout_like(jax.eval_shape(plain.init, KEY)).levels == {}


def test_an_extension_chooses_what_training_plays_and_evaluation_draws_afresh():
    cfg = small(randomize=RANGES, eval_every=1, eval_episodes=32)
    parts = {"env": Shows(), "extensions": {"always": Always()}}
    rollout = collected(cfg, **parts)[2]
    assert_same(rollout.reward, np.full((8, 4), 7))
    assert_same(rollout.levels["reset_key"], np.tile([1, 2], (8, 4, 1)))
    assert_same(rollout.obs, np.tile(drawn_by(np.uint32([[1, 2]])), (8, 4, 1)))

    out = trained(cfg, **parts)
    assert set(out.evals.returns[0].tolist()) == {2, 4, 6}
    result = evaluate(out.policy, Shows(), KEY, randomize=RANGES)
    assert_same(result.returns, 2 * result.levels["task"])
    assert len(np.unique(result.levels["reset_key"], axis=0)) == 128


def test_an_evaluations_key_is_that_of_its_reset():
    @struct.dataclass
    class Pays(Shows):
        def step(self, key, drawn, action):
            return drawn, TimeStep(drawn, reward=drawn[0], terminated=True)

    learner = make_learner(small(), env=Pays())
    result = evaluate(learner.policy(learner.init(KEY)), Pays(), KEY, num_episodes=8)
    assert_same(result.returns, drawn_by(result.levels["reset_key"])[:, 0])


def test_a_simulator_in_python_refuses_it():
    with pytest.raises(ValueError, match="cannot choose the levels"):
        run(small(env="gymnasium/CartPole-v1", extensions=["LevelReplay"]))


def buffer_of(numbers, scores, ages, rows=1):
    levels = {"reset_key": jnp.uint32([[x, 9] for x in numbers])}
    return Buffer(levels, jnp.float32(scores), jnp.float32(ages), jnp.zeros((rows, 2)))


def test_levels_are_replayed_by_rank_and_by_age_once_half_are_there():
    replay = LevelReplay(size=4, replay=0.8, temperature=0.5, staleness=0.25)
    fresh, keys = {"reset_key": jnp.uint32([0, 9])}, jax.random.split(KEY, 20_000)

    def shares(buffer):
        chosen = jax.vmap(lambda key: replay.choose_level(buffer, fresh, key))(keys)
        return np.bincount(chosen["reset_key"][:, 0], minlength=5) / len(keys)

    by_rank, by_age = np.array([1, 1 / 4, 1 / 9, 0]), np.array([1, 2, 7, 0])
    chances = 0.75 * by_rank / by_rank.sum() + 0.25 * by_age / by_age.sum()
    found = shares(buffer_of([1, 2, 3, 4], [5, 4, 3, -np.inf], [0, 1, 6, 50]))
    assert_close(found, [0.2, *(0.8 * chances)], atol=0.01)
    assert found[4] == 0
    assert shares(buffer_of([1, 2, 3, 4], [5, *[-np.inf] * 3], [0] * 4))[0] == 1


def test_a_levels_score_is_that_of_its_last_whole_episode_and_the_best_are_kept():
    """Row 0 ends level 1 twice. Row 1 ends level 5, which began before, and then begins level 6."""
    ended = jnp.array([[0, 0], [1, 1], [0, 0], [1, 0]], bool)
    numbers = jnp.uint32([[1, 5], [1, 5], [1, 6], [1, 6]])
    batch = SimpleNamespace(
        advantage=jnp.array([[9.0, -4], [9, 2], [-1, 7], [2, 8]]),
        levels={"reset_key": jnp.stack([numbers, 0 * numbers + 9], -1)},
        terminated=ended,
        truncated=jnp.zeros_like(ended),
        mask=jnp.ones_like(ended),
        valid=jnp.ones_like(ended),
    )
    before = buffer_of([1, 2, 3], [8, 3, 1], [0, 4, 0], rows=2)
    before = before._replace(so_far=jnp.array([[0.0, 0], [6, 1]]))
    after, _, metrics = LevelReplay(size=3).on_batch(None, before, batch)
    assert_same(after.levels["reset_key"][:, 0], [5, 2, 1])
    assert_same(
        (after.scores, after.ages, after.so_far), ([4, 3, 1.5], [1, 7, 0], [[0, 0], [15, 2]])
    )
    assert metrics["levels"] == 3
