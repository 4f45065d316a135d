"""A task that gets harder as the agent gets better."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.config.built_ins import check_fields
from purejaxppo.extensions.common import named
from purejaxppo.types import Metrics, Rollout


class CurriculumState(NamedTuple):
    level: Any = 0
    total: Any = 0.0  # the scores of the episodes that have yet to be judged
    episodes: Any = 0


@struct.dataclass
class Curriculum:
    """Moves an environment parameter from `start` to `end`, in `levels` equal steps.

    Whatever level training has reached, the policy is scored at `end`.

    Attributes:
        parameter: the name of one that can be traced.
        start: its first value. For a parameter that is a whole number, every value is rounded.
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

    def __post_init__(self) -> None:
        check_fields(self)

    def init(self, key: jax.Array, rollout: Rollout) -> tuple[None, CurriculumState]:
        if self.score is not None:
            named(rollout.info, self.score, "Curriculum")
        return None, CurriculumState()

    def on_start(self, state: CurriculumState, env_params: dict) -> tuple:
        return state, self._changes(state.level, self.levels, env_params)

    def on_evaluation(self, state: CurriculumState, env_params: dict) -> tuple:
        return state, self._changes(1, 1, env_params)

    def on_rollout(self, params: None, state: CurriculumState, rollout: Rollout) -> tuple:
        return state, rollout, {"level": state.level}

    def on_update(self, state: CurriculumState, metrics: Metrics, env_params: dict) -> tuple:
        sums = metrics.episode_info_sum[self.score] if self.score else metrics.episode_return_sum
        total, episodes = state.total + sums, state.episodes + metrics.episode_count
        judged = episodes >= self.episodes
        level = jnp.minimum(
            state.level + (judged & (total >= self.threshold * episodes)), self.levels
        )
        changes = self._changes(level, self.levels, env_params)
        return CurriculumState(level, total * ~judged, episodes * ~judged), changes

    def _changes(self, level: Any, levels: Any, env_params: dict) -> dict:
        start, end = jnp.asarray(self.start), jnp.asarray(self.end)
        value = start + (end - start) * level / jnp.maximum(levels, 1)
        if not jnp.issubdtype(jnp.result_type(env_params.get(self.parameter, 0.0)), jnp.floating):
            value = jnp.round(value).astype(jnp.int32)
        return {"env_params": {self.parameter: value}}
