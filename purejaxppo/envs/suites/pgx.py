"""pgx's board and card games. Players are numbered in the order of their first moves."""

import functools
from typing import Any

import gymnasium
import jax.numpy as jnp
import pgx

from purejaxppo.config.validators import FLAG
from purejaxppo.envs.suites.built import Built
from purejaxppo.types import Array, PyTree, TimeStep

_LEFT_OUT = "bridge"  # which needs a download


class PgxEnv(Built):
    limit_parameter = "max_episode_steps"  # of which it has none: its games end by their rules

    @property
    def num_players(self) -> int:
        return self.env.num_players

    @functools.cached_property
    def action_space(self) -> Any:
        return gymnasium.spaces.Discrete(self.env.num_actions)

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        game = self.env.init(key)
        return (state := (game, game.current_player)), self._seen(*state)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        state = self.env.step(state[0], action, key), state[1]
        return state, self._seen(*state)

    def _seen(self, game: Any, first: Array) -> TimeStep:
        alone = self.num_players == 1
        # pgx's number for each of ours. Sparrow mahjong seats its players in any order.
        seats = getattr(game, "_shuffled_players", jnp.arange(self.num_players))
        order = jnp.roll(seats, -(seats == first).argmax())
        is_clock = hasattr(game, "_terminate_timer")  # Freeway ends by its time limit alone
        player, obs = (order == game.current_player).argmax(), game.observation
        if self.arguments.get("show_player"):
            obs = {"obs": obs, "player": jnp.arange(self.num_players) == player}
        return TimeStep(
            obs,
            reward=game.rewards[0] if alone else game.rewards[order],
            terminated=game.terminated & (not is_clock),
            truncated=game.truncated | (game.terminated & is_clock),
            action_mask=game.legal_action_mask,
            player=None if alone else player,
        )


def names() -> list[str]:
    return [name for name in pgx.available_envs() if not name.startswith(_LEFT_OUT)]


def make(name: str, parameters: dict[str, Any]) -> PgxEnv:
    return PgxEnv.named(f"pgx/{name}", functools.partial(_build, name), parameters)


def _build(name: str, show_player: bool = False) -> Any:
    FLAG.apply("show_player", show_player)
    return pgx.make(name)


def adapt(env: Any) -> PgxEnv:
    return PgxEnv(env, type(env).__name__, {})
