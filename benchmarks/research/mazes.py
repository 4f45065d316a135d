"""`LevelReplay` on mazes that each episode draws anew."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium.spaces import Discrete

from benchmarks.research import Found
from purejaxppo import Config, TimeStep, evaluate, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS
from purejaxppo.extensions import LevelReplay

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
SIGHT = 2  # cells to each side


@struct.dataclass
class Maze:
    """Walls, a start and a goal lie at random. It shows a few cells and the goal's bearing."""

    walls: float = 0.3
    size: int = struct.field(pytree_node=False, default=31)
    max_episode_steps: int = 64
    action_space = Discrete(4)

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        first, second = jax.random.split(key)
        place, goal = jax.random.randint(first, (2, 2), 0, self.size) + SIGHT
        walls = jax.random.bernoulli(second, self.walls, (self.size, self.size))
        walls = (
            jnp.pad(walls, SIGHT, constant_values=True).at[*place].set(False).at[*goal].set(False)
        )
        return (walls, place, goal), TimeStep(self._seen(walls, place, goal))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        walls, place, goal = state
        ahead = place + jnp.asarray(MOVES)[action]
        place = jnp.where(walls[*ahead], place, ahead)
        found, obs = (place == goal).all(), self._seen(walls, place, goal)
        return (walls, place, goal), TimeStep(obs, reward=found, terminated=found)

    def _seen(self, walls: jax.Array, place: jax.Array, goal: jax.Array) -> jax.Array:
        near = jax.lax.dynamic_slice(walls, place - SIGHT, (2 * SIGHT + 1,) * 2)
        return jnp.append(near, jnp.tanh((goal - place) / 3))


def solved(cfg: Config, keys: jax.Array, replay: LevelReplay | None) -> np.ndarray:
    """For each seed, the share of fresh mazes that it solves."""
    train = make_train(cfg, env=Maze(), extensions=replay and {"replay": replay})

    def one(key: jax.Array) -> jax.Array:
        how = {"num_episodes": 2048, "randomize": cfg.randomize}
        return evaluate(train(key).policy, Maze(), jax.random.key(1000), **how).returns.mean()

    return np.asarray(jax.jit(jax.vmap(one))(keys))


def levels(keys: jax.Array, budgets: tuple[int, ...] = (200_000, 1_000_000)) -> Found:
    found = {}
    for steps in budgets:
        walls = {"walls": {"uniform": (0.1, 0.4)}}
        cfg = Config(total_timesteps=steps, randomize=walls, **EARLIER_DEFAULTS)
        sides = (solved(cfg, keys, replay) for replay in (LevelReplay(), None))
        found[f"fresh mazes solved after {steps:,} steps"] = tuple(sides)
    return found
