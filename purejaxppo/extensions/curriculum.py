"""A task that gets harder as the agent gets better."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo import Metrics, Rollout
from purejaxppo.extensions.common import named


class CurriculumState(NamedTuple):
    level: Any = 0
    total: Any = 0.0  # the scores of the episodes that have yet to be judged
    episodes: Any = 0


@struct.dataclass
class Curriculum:
    """Moves an environment parameter from `start` to `end`, in `levels` equal steps.

    Attributes:
        parameter: the name of one that can be traced.
        start: its first value. If both ends are whole numbers, every value is rounded to one.
        end: its last value.
        threshold: the mean score that passes a level.
        score: a name in `info` whose sum over an episode is the score. By default, the return.
        levels: how many steps lead from `start` to `end`.
        episodes: how many episodes are judged at a time, at least.
    """

    parameter: str = struct.field(pytree_node=False)
    start: Any = struct.field(kw_only=True)
    end: Any = struct.field(kw_only=True)
    threshold: float = struct.field(kw_only=True)
    score: str | None = struct.field(pytree_node=False, default=None)
    levels: int = 10
    episodes: int = 32

    def init(self, key: jax.Array, rollout: Rollout) -> tuple[None, CurriculumState]:
        if self.score is not None:
            named(rollout.info, self.score, "Curriculum")
        return None, CurriculumState()

    def on_start(self, state: CurriculumState) -> tuple[CurriculumState, dict]:
        return state, self._changes(state.level)

    def on_rollout(self, params: None, state: CurriculumState, rollout: Rollout) -> tuple:
        return state, rollout, {"level": state.level}

    def on_update(self, state: CurriculumState, metrics: Metrics) -> tuple[CurriculumState, dict]:
        sums = metrics.episode_info_sum[self.score] if self.score else metrics.episode_return_sum
        total, episodes = state.total + sums, state.episodes + metrics.episode_count
        judged = episodes >= self.episodes
        level = jnp.minimum(
            state.level + (judged & (total >= self.threshold * episodes)), self.levels
        )
        return CurriculumState(level, total * ~judged, episodes * ~judged), self._changes(level)

    def _changes(self, level: jax.Array) -> dict:
        start, end = jnp.asarray(self.start), jnp.asarray(self.end)
        value = start + (end - start) * level / jnp.maximum(self.levels, 1)
        if jnp.issubdtype(jnp.result_type(start, end), jnp.integer):
            value = jnp.round(value).astype(jnp.int32)
        return {"env_params": {self.parameter: value}}
