"""The wrappers of RL² (Duan et al., arXiv 1611.02779), in which a memory learns across episodes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from purejaxppo.envs.actions import read_action_space
from purejaxppo.envs.encoding import as_vector
from purejaxppo.envs.innermost import with_innermost
from purejaxppo.envs.parameters import changed
from purejaxppo.envs.sensing import EPISODE_ENDED, FIRST_RETURN, LAST, LAST_RETURN
from purejaxppo.envs.wrapper import BuiltIn, layers, static
from purejaxppo.trees import all_finite, select, zeros_like
from purejaxppo.types import Array, PyTree, TimeStep


class _Trial(NamedTuple):
    first: tuple[PyTree, dict]  # the state that each episode starts in, and what is seen there
    episode: Array
    time: Array  # in that episode


@dataclasses.dataclass(frozen=True, eq=False)
class Trials(BuiltIn):
    """So many `episodes` of one level as one, so that a memory lasts through them.

    Each starts from the same reset, and has the environment's time limit to itself. `info` gains
    "episode_ended", and the first and the last episode's rewards as "first_return" and
    "last_return". Only the last episode's ending is the trial's.
    """

    episodes: int = static(2)

    stateful = True
    _limit = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(isinstance(layer, Trials) for layer in layers(self.env)):
            raise ValueError("Trials cannot lie around Trials: raise its episodes instead.")

    def with_episode_limit(self, limit: Any) -> Self:
        """The task keeps no clock for the episodes inside a trial, so it leaves its limit here."""
        return changed(self, _limit=limit)

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, first = with_innermost(self.env, False).reset(key)
        return (state, _Trial((state, self._seen(first)), jnp.int32(0), jnp.int32(0))), first

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        inner, (first, episode, time) = state
        limit = getattr(self.env, "max_episode_steps", None) if self._limit is None else self._limit
        env = with_innermost(self.env, limit is not None and time + 1 >= limit)
        inner, now = env.step(key, inner, action)
        ended, is_last = jnp.logical_or(now.terminated, now.truncated), episode + 1 >= self.episodes
        # A fresh observation would hide that the simulator has failed.
        again = ended & ~is_last & all_finite(jax.tree.map(jnp.asarray, now.obs))
        inner, seen = select(again, first, (inner, self._seen(now)))
        reward = jnp.mean(jnp.asarray(now.reward))
        own = {FIRST_RETURN: reward * (episode == 0), LAST_RETURN: reward * is_last}
        now = now.replace(
            **seen,
            terminated=jnp.logical_and(now.terminated, ~again),
            truncated=jnp.logical_and(now.truncated, ~again),
            ending=now.ending * ~again,
            info={**now.info, **own, EPISODE_ENDED: ended},
        )
        return (inner, _Trial(first, episode + again, (time + 1) * ~again)), now

    @property
    def carry_over(self) -> Callable[[PyTree, PyTree], PyTree]:
        """From trial to trial. Each episode of one starts with the same."""
        inner = self.env.carry_over

        def carried(last: PyTree, fresh: PyTree) -> PyTree:
            state = inner(last[0], fresh[0])
            return state, fresh[1]._replace(first=(state, fresh[1].first[1]))

        return carried

    def _seen(self, now: TimeStep) -> dict[str, Any]:
        """A reset may leave out who is active, where a step says it."""
        everyone = jnp.ones(getattr(self, "num_agents", None) or (), bool)
        active = everyone if now.active is None else jnp.asarray(now.active) != 0
        return {
            "obs": now.obs,
            "action_mask": now.action_mask,
            "active": active,
            "player": now.player,
        }


@dataclasses.dataclass(frozen=True, eq=False)
class LastAction(BuiltIn):
    """Adds the last action, the last `reward`, and whether an episode of `Trials` has just ended.

    A vector gets them at its end, and a dict under the key "last". Any other observation becomes a
    dict, with itself under "obs". Choices are one-hot, and all is 0 at the start. In a game of
    turns, each player sees their own last move, and all that has happened to them since.
    """

    reward: bool = static(True)

    stateful = True

    @property
    def observation_space(self) -> Any:
        """Only as far as training reads it, to find what is Discrete."""
        inner = getattr(self.env, "observation_space", None)
        return inner if hasattr(inner, "spaces") or isinstance(inner, Mapping) else {"obs": inner}

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, first = self.env.reset(key)
        actions = read_action_space(self.action_space)
        size = as_vector(actions, zeros_like(actions.spec)).size + self.reward + 1
        seats = self._agents or (1 if first.player is None else self.num_players)
        return self._shown(state, jnp.zeros((seats, size), jnp.float32), first)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        inner, (last, mover) = state
        inner, now = self.env.step(key, inner, action)
        actions, seats = read_action_space(self.action_space), len(last)
        each = action if self._agents else jax.tree.map(lambda x: jnp.asarray(x)[None], action)
        taken = jax.vmap(lambda one: as_vector(actions, one))(each)
        ended = jnp.logical_and(now.info.get(EPISODE_ENDED, False), jnp.logical_not(now.truncated))
        columns = [jnp.broadcast_to(x, (seats,)) for x in [now.reward] * self.reward + [ended]]
        since = jnp.stack(columns, 1, dtype=jnp.float32)
        moved = jnp.full(seats, True) if mover is None else jnp.arange(seats) == mover
        last = select(moved, jnp.pad(taken, ((0, 0), (0, since.shape[1]))), last)
        return self._shown(inner, last.at[:, taken.shape[1] :].add(since), now)

    @property
    def _agents(self) -> int | None:
        return getattr(self.env, "num_agents", None)

    def _shown(self, inner: PyTree, last: Array, now: TimeStep) -> tuple[PyTree, TimeStep]:
        mover = None if now.player is None else jnp.int32(now.player)
        own = last if self._agents else last[0 if mover is None else mover]
        if isinstance(now.obs, Mapping):
            if LAST in now.obs:
                raise ValueError(f"LastAction needs the key {LAST!r}, which the observation has.")
            obs: PyTree = {**now.obs, LAST: own}
        elif (obs := jnp.asarray(now.obs)).ndim == own.ndim:
            obs = jnp.concatenate([obs, own], -1, dtype=jnp.float32)
        else:
            obs = {"obs": obs, LAST: own}
        return (inner, (last, mover)), now.replace(obs=obs)
