"""The built-in wrappers, and how a saved run remembers them."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.config.built_ins import ARGUMENTS, WRAPPERS, built
from purejaxppo.envs.actions import bounds_of, idle_action, read_action_space
from purejaxppo.envs.parameters import with_parameters
from purejaxppo.envs.registry import as_env
from purejaxppo.envs.sensing import on_keys, sensed
from purejaxppo.envs.trials import LastAction, Trials
from purejaxppo.envs.wrapper import BuiltIn, Wrapper, static
from purejaxppo.speed.keys import derive, draw
from purejaxppo.trees import add_axis, is_traced, select, take
from purejaxppo.types import Array, PyTree, TimeStep

_NOISE_STREAM = 2**20  # of a step's key, which the inner environment gets as it is


@dataclasses.dataclass(frozen=True, eq=False)
class History(BuiltIn):
    """The last `length` observations along a new first axis, oldest first.

    An episode starts filled with its first observation. Of a dict, `keys` chooses those to stack.
    In a game of turns, each player has a history of their own, of what they saw at their moves.
    """

    length: int = static(4)
    keys: Sequence[str] | None = static(None)

    stateful = True
    observation_space = None

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, first = self.env.reset(key)
        past = self._filled(first.obs)
        if first.player is None:
            return (state, past), first.replace(obs=past)
        each = jax.tree.map(lambda x: jnp.stack([jnp.asarray(x)] * self.num_players), past)
        return (state, (each, self._moves(first))), first.replace(obs=past)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        inner, now = self.env.step(key, state[0], action)
        if now.player is None:
            past = self._extended(state[1], now.obs)
            return (inner, past), now.replace(obs=past)
        (each, moved), player = state[1], jnp.int32(now.player)
        past = select(
            moved[player], self._extended(take(each, player), now.obs), self._filled(now.obs)
        )
        each = select(self._moves(now), add_axis(past), each)
        return (inner, (each, moved | self._moves(now))), now.replace(obs=past)

    def _filled(self, obs: PyTree) -> PyTree:
        return _on_keys(lambda x: jnp.stack([x] * self.length, _time_axis(self)), self.keys, obs)

    def _extended(self, past: PyTree, obs: PyTree) -> PyTree:
        return _on_keys(lambda x, past: _pushed(past, x, _time_axis(self)), self.keys, obs, past)

    def _moves(self, now: TimeStep) -> Array:
        return jnp.arange(self.num_players) == now.player


@dataclasses.dataclass(frozen=True, eq=False)
class Noise(BuiltIn):
    """Gaussian noise of deviation `scale`, a number or an array, on observations that are floats.

    Of a dict, `keys` chooses those to disturb. By default they are all but the privileged ones.
    """

    scale: float = dataclasses.field(default=0.01, kw_only=True)
    keys: Sequence[str] | None = static(None)

    observation_space = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_traced(self.scale):
            scale = np.array(ARGUMENTS["Noise"]["scale"].apply("Noise's scale", self.scale), float)
            object.__setattr__(self, "scale", scale if scale.ndim else scale.item())

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        return self._disturbed(key, *self.env.reset(key))

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        return self._disturbed(key, *self.env.step(key, state, action))

    def _disturbed(self, key: Array, state: PyTree, now: TimeStep) -> tuple[PyTree, TimeStep]:
        streams = iter(range(_NOISE_STREAM, 2 * _NOISE_STREAM))

        def noisy(x: Array) -> Array:
            if not jnp.issubdtype(x.dtype, jnp.floating):
                return x
            noise = draw(jax.random.normal, derive(key, next(streams)), x.shape)
            return x + (self.scale * noise).astype(x.dtype)

        obs = _on_keys(noisy, _sensed(self, now.obs), now.obs)
        if next(streams) == _NOISE_STREAM:
            raise ValueError("Noise would do nothing: no observation that it disturbs is a float.")
        return state, now.replace(obs=obs)


@dataclasses.dataclass(frozen=True, eq=False)
class Delay(BuiltIn):
    """Each action takes effect `steps` steps late, or with `of="obs"` each observation arrives so.

    Until then, the action is the middle of a Box or the first choice, and the observation is the
    episode's first. Privileged observations are never late.
    """

    steps: int = static(1)
    of: str = static("action")

    stateful = True

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, first = self.env.reset(key)
        if self.of == "action" and first.action_mask is not None:
            raise ValueError("A late action may no longer be legal: use Delay(env, of='obs').")
        waiting = self._idle() if self.of == "action" else first.obs
        queue = jax.tree.map(lambda x: jnp.stack([jnp.asarray(x)] * (self.steps + 1)), waiting)
        return (state, queue), first

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        inner, queue = state
        if self.of == "action":
            queue = jax.tree.map(_pushed, queue, action)
            inner, now = self.env.step(key, inner, jax.tree.map(lambda x: x[0], queue))
            return (inner, queue), now
        inner, now = self.env.step(key, inner, action)
        queue = jax.tree.map(_pushed, queue, now.obs)
        obs = _on_keys(lambda _, late: late[0], _sensed(self, now.obs), now.obs, queue)
        return (inner, queue), now.replace(obs=obs)

    def _idle(self) -> Array:
        space: Any = getattr(self, "traced_action_space", None) or self.action_space
        agents = (self.num_agents,) if _time_axis(self) else ()
        return idle_action(read_action_space(self.action_space), agents, bounds_of(space))


_KINDS = {kind.__name__: kind for kind in (History, Noise, Delay, LastAction, Trials)}


def wrapped(env: Any, env_params: Mapping[str, Any], wrappers: Sequence[Mapping]) -> Any:
    """`as_env` inside the wrappers of `Config.wrappers`, of which the first is the innermost."""
    own, theirs = _parted(env_params, wrappers)
    env = as_env(env, own)
    for one in wrappers:
        env = built(_KINDS, one, env)
    return with_parameters(env, theirs) if wrappers else env


def peeled(env: Any) -> tuple[Any, tuple]:
    """The inverse of `wrapped`, for the built-in wrappers that lie outermost."""
    found: list[dict] = []
    while is_built_in(env):
        own = {x.name: getattr(env, x.name) for x in dataclasses.fields(env) if x.name != "env"}
        found.insert(0, {type(env).__name__: own})
        env = env.env
    return env, WRAPPERS.apply("wrappers", found)


def completed(wrappers: Sequence[Mapping], env_params: Mapping[str, Any]) -> tuple[tuple, dict]:
    """`wrappers` with all arguments checked and given, and the `env_params` that are not theirs."""
    own, theirs = _parted(env_params, wrappers)
    nothing = SimpleNamespace(action_space=None, reset=None, step=None)  # for a simulator
    return peeled(wrapped(nothing, theirs, wrappers))[1], own


def _parted(env_params: Mapping[str, Any], wrappers: Sequence[Mapping]) -> tuple[dict, dict]:
    """The environment's own, and those of the wrappers."""
    prefixes = tuple(f"{name.lower()}." for wrapper in wrappers for name in wrapper)
    theirs = {k: v for k, v in env_params.items() if k.startswith(prefixes)}
    return {k: v for k, v in env_params.items() if k not in theirs}, theirs


def is_built_in(env: Any) -> bool:
    return type(env) in _KINDS.values()


def _time_axis(env: Wrapper) -> int:
    """After any axis of agents."""
    return int(getattr(env, "num_agents", None) is not None)


def _pushed(queue: Array, newest: Any, axis: int = 0) -> Array:
    rest = jax.lax.slice_in_dim(queue, 1, None, axis=axis)
    return jnp.concatenate([rest, jnp.expand_dims(jnp.asarray(newest), axis)], axis)


def _sensed(wrapper: Any, obs: PyTree) -> Collection[str] | None:
    """The keys that the wrapper was given, or else all but the privileged ones."""
    return vars(wrapper).get("keys") or sensed(obs, getattr(wrapper, "privileged_obs", None))


def _on_keys(function: Callable, keys: Collection[str] | None, *trees: PyTree) -> PyTree:
    """An environment may give a list or a number, which `function` gets as an array."""
    return on_keys(lambda x, *rest: function(jnp.asarray(x), *rest), keys, *trees)
