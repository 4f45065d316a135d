"""`Simulators`: a vector environment that behaves alike in each of Gymnasium's reset modes."""

import dataclasses
import queue
from collections.abc import Callable, Mapping
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from purejaxppo.envs.host import SimulatorError, described, lacking
from purejaxppo.envs.host.layers import each_has
from purejaxppo.envs.host.masks import (
    MASK,
    MASK_NAMES,
    METHOD,
    flat_mask,
    is_in_observation,
    masker_of,
    masks_of,
    num_choices,
)
from purejaxppo.envs.host.scores import GOES_ON, PAID, SO_FAR, Reader, is_ale
from purejaxppo.envs.host.single import ENDING, STATUS, STEPS
from purejaxppo.nesting import flat

# The columns of `Step.numbers`, after which `info` goes on. Training takes the reward, and the true
# return is the sum of the second.
REWARD, RETURN, LENGTH, LABEL, INFO = range(5)
_NO_METRICS = {*MASK_NAMES, SO_FAR, GOES_ON, "final_obs", "final_info"}
_SECONDS_TO_DIE = 5


class Before(NamedTuple):
    """What the agents act on. Every array is [N, ...]."""

    obs: Any
    mask: Any
    start: Any
    status: Any = None  # of each agent, where several act at once


class Step(NamedTuple):
    """What an action led to. Every array is [N, ...]."""

    obs: Any  # where an episode ended, its true last one
    numbers: Any
    totals: Any  # their sums over the game so far
    terminated: Any
    truncated: Any
    finished: Any  # a whole game has ended, and not only a life, or an episode cut by `deadline`
    broken: Any  # the simulator gave something not finite
    idle: Any  # it only reset, and ignored the action
    status: Any = None


@dataclasses.dataclass
class Shown:
    """What a task's simulators have shown so far. No step is taken just to find that out."""

    names: list[str] = dataclasses.field(default_factory=list)  # of the numbers in `info`
    given: set[str] = dataclasses.field(default_factory=set)  # the others are only expected
    masks: bool = False

    def column(self, name: str) -> int:
        if name not in self.names:
            self.names.append(name)
        return INFO + self.names.index(name)


class _Options(dict):
    """Once Gymnasium has taken `reset_mask` out of it, a worker gets None, as without options."""

    def __reduce__(self) -> tuple:
        return (dict, (dict(self),)) if self else (type(None), ())


class Simulators:
    """After `reset` and each `step`, `before` is what the agents act on."""

    def __init__(
        self, envs: VectorEnv, spec: Any, shown: Shown, reader: Callable[[], Reader] | None
    ) -> None:
        """`spec` has the observations' types. `reader` is None where we made the single ones."""
        self.envs, self.count, self._shown, self._reader = envs, envs.num_envs, shown, reader
        self._spec, self._mode = spec, _reset_mode(envs)
        self._choices = num_choices(envs.single_action_space)
        self._columns: dict[Any, int | None] = dict.fromkeys(_NO_METRICS)
        self._columns |= {PAID: RETURN, STEPS: LENGTH, ENDING: LABEL}
        self._resting = self._never = np.zeros(self.count, bool)
        self.watch: Callable[[Any], None] | None = None  # hears of each step before a reset follows

    def reset(
        self, seed: int, deadline: np.ndarray | None = None, playing: int | None = None
    ) -> None:
        """Simulator i gets `seed + i`, and its first episode lasts at most `deadline[i]` steps.

        With `playing`, only so many play, one game each, and then they rest.
        """
        self._read = self._reader() if self._reader else None
        self._once, self._resting = playing is not None, self._never
        if playing is not None:
            self._rest_only(np.arange(self.count) >= playing)
        obs, info = self._call(self.envs.reset, seed=seed)
        self._ask_for_masks = _source_of_masks(self.envs) if self._read else None
        self._totals = np.zeros((self.count, INFO))
        self._deadline, self._idle, self._spoilt = deadline, self._never, self._never
        self._show(self._arrays(obs), self._mask(info), ~self._never, info.get(STATUS))

    def rest(self, rows: np.ndarray) -> None:
        """These take no more steps, unless they are part of the user's own vector environment."""
        if (rows & ~self._resting).any():
            self._rest_only(self._resting | rows)

    def step(self, actions: Any) -> Step:
        """One step each. An episode that ends is followed by the next."""
        result = self._call(self.envs.step, _typed(actions, self.envs.single_action_space))
        obs, reward, terminated, truncated, info = result
        if self._read:
            reward, terminated, info = self._read(reward, terminated, info)
        last = obs = self._arrays(obs)
        done, idle, mask = np.logical_or(terminated, truncated), self._idle, self._mask(info)
        if self._mode is AutoresetMode.SAME_STEP and done.any():
            last = self._final(obs, info["final_obs"], done)
            info = _with_final(info, done)
        numbers = self._numbers(reward, info)
        if self.watch:
            self.watch(last)

        totals, broken, shortened = self._totals + numbers, self._spoilt, self._never
        # One test settles the usual case, in which every step is a good one.
        if usual := idle is broken is self._never and _all_finite(last) and _all_finite(totals):
            over, terminated = done, np.array(terminated, bool)
        else:
            broken = (broken | _not_finite(last) | _not_finite(numbers[:, :LENGTH])) & ~idle
            numbers = _where(broken | idle, None, np.nan_to_num(numbers, posinf=0, neginf=0))
            last = _where(broken | idle, None, last)
            totals = self._totals + numbers
            over, terminated = done | broken, np.logical_or(terminated, broken | idle)
        if SO_FAR in info:
            given = info.get(f"_{SO_FAR}", True) & np.isfinite(info[SO_FAR])
            totals[:, RETURN] = np.where(given, info[SO_FAR], totals[:, RETURN])
        finished = done
        if self._deadline is not None:
            shortened = (totals[:, LENGTH] >= self._deadline) & ~over
            over = over | shortened
            self._deadline = np.where(over, np.inf, self._deadline)
        start, whole = idle if self._mode is AutoresetMode.NEXT_STEP else over, over
        if GOES_ON in info:  # for learning the episode ends, and for the score it does not
            goes_on = (info[GOES_ON] > 0) & ~np.logical_or(truncated, broken | idle | shortened)
            terminated, start = terminated | goes_on, start | (goes_on & ~done)
            finished, whole = done & ~goes_on, over & ~goes_on
        flags, status = (terminated, over & ~terminated, finished, broken, idle), info.get(STATUS)
        step = Step(last, numbers, totals, *flags, status)

        self._totals, self._spoilt = totals, self._never
        if self._mode is AutoresetMode.NEXT_STEP:
            self._idle = done
        if np.count_nonzero(over):
            self._totals = _where(whole, None, totals)
            if self._once:
                self.rest(whole)
            if self._mode is AutoresetMode.DISABLED:
                fresh, info = self._call(self.envs.reset, options=_Options(reset_mask=over.copy()))
                obs = _where(over, self._arrays(fresh), obs)
                mask = self._mask(info, over, mask)
                status = _where(over, info[STATUS], status) if STATUS in info else status
            else:  # which we cannot reset, so it stays broken until its episode ends
                self._spoilt = self._never if usual else broken & ~done
        self._show(obs, mask, start, status, checked=obs is last)
        return step

    def picture(self, obs: Any) -> np.ndarray:
        """The first simulator's, in RGB. ALE's vector cannot render, so it shows `obs`."""
        from PIL import Image  # which training does not wait for

        draws = type(self.envs.unwrapped).render is not VectorEnv.render
        frames = self._call(self.envs.render) if draws else None
        pixels = obs[0, -1] if is_ale(self.envs) else None if frames is None else frames[0]
        if pixels is None:
            raise ValueError("The environment has no picture: it must render as 'rgb_array'.")
        return np.array(Image.fromarray(np.asarray(pixels)).convert("RGB"))

    def _rest_only(self, rows: np.ndarray) -> None:
        self._resting = rows
        if self._read is None:
            self._call(self.envs.set_attr, "resting", rows.tolist())  # type: ignore[attr-defined]

    def _show(self, obs: Any, mask: Any, start: Any, status: Any, checked: bool = False) -> None:
        if not (checked or _all_finite(obs)):
            bad = _not_finite(obs)
            obs, self._spoilt = _where(bad, None, obs), self._spoilt | bad
        if mask is None and self._ask_for_masks:
            mask = self._mask({MASK: self._call(self._ask_for_masks, obs)})
        self.before = Before(obs, mask, start, status)

    def _call(self, method: Callable, *args: Any, **keywords: Any) -> Any:
        try:
            return method(*args, **keywords)
        except Exception as error:
            message = f"The simulator failed: {_death(self.envs, error) or described(error)}"
            raise lacking(error) or SimulatorError(message) from error

    def _arrays(self, obs: Any) -> Any:
        """A copy, in JAX's types."""
        if not isinstance(self._spec, dict):
            return np.array(obs, self._spec.dtype)
        parts = flat(obs, self.envs.single_observation_space) if self._read else obs
        return {name: np.array(parts[name], x.dtype) for name, x in self._spec.items()}

    def _final(self, obs: Any, final: Any, done: np.ndarray) -> Any:
        """`final` has an entry for each simulator, which is None where it is not `done`."""
        if not isinstance(obs, Mapping):
            last = obs.copy()
            last[done] = [final[row] for row in np.flatnonzero(done)]
            return last
        if isinstance(final, Mapping):
            parts = flat(final)
        else:
            each = [x and flat(x, self.envs.single_observation_space) for x in final]
            parts = {name: [x and x[name] for x in each] for name in obs}
        return {name: self._final(x, parts[name], done) for name, x in obs.items()}

    def _mask(
        self, info: Mapping[str, Any], rows: Any = None, before: Any = None
    ) -> np.ndarray | None:
        """That of `before`, with `rows` from `info`. Where it has none, every action is legal."""
        name = next((x for x in MASK_NAMES if x in info), "") if info else ""
        if not name and before is None:
            return None
        if not self._choices:
            raise ValueError("An action mask has no meaning for a Box of actions.")
        self._shown.masks, mask = True, np.ones((self.count, self._choices), bool)
        for row in np.flatnonzero(info.get(f"_{name}", ~self._never)) if name else ():
            each = info[name]  # a vector environment keeps a dict's parts apart
            own = {k: x[row] for k, x in each.items()} if isinstance(each, Mapping) else each[row]
            given = flat_mask(own, self.envs.single_action_space)
            if np.shape(given) != (self._choices,):
                raise SimulatorError(
                    f"The action mask has shape {np.shape(given)}; it must be {(self._choices,)}."
                )
            mask[row] = given
        return mask if before is None else _where(rows, mask, before)

    def _numbers(self, reward: Any, info: Mapping[str, Any]) -> np.ndarray:
        for name in info.keys() - self._columns.keys():
            self._columns[name] = None
            if _is_numeric(name, info[name]):
                self._columns[name] = self._shown.column(name)
                self._shown.given.add(name)
        self._totals = widened(self._totals, INFO + len(self._shown.names))
        numbers = np.zeros(self._totals.shape)
        numbers[:, REWARD] = numbers[:, RETURN] = reward
        numbers[:, LENGTH] = 1
        for name, values in info.items():
            if (column := self._columns[name]) is not None:
                # A vector environment holds NumPy's booleans as objects, with None for no value.
                numbers[:, column] = [x or 0 for x in values] if values.dtype == object else values
        return numbers


def widened(numbers: np.ndarray, columns: int) -> np.ndarray:
    """With zeros for the names that have been seen since."""
    if not (missing := columns - numbers.shape[-1]):
        return numbers
    return np.pad(numbers, [(0, 0)] * (numbers.ndim - 1) + [(0, missing)])


def _with_final(info: Mapping[str, Any], done: np.ndarray) -> dict[str, Any]:
    """In the mode SAME_STEP, the numbers of an episode's last step are apart from the others."""
    if (final := info.get("final_info")) is None:
        return dict(info)
    ours = {k: x for k, x in info.items() if k.startswith(("purejaxppo/", "_purejaxppo/"))}
    found = {}
    for name in {**info, **final}:
        sides = [side.get(name, np.zeros(len(done), bool)) for side in (final, info)]
        if all(isinstance(x, np.ndarray) and x.ndim == 1 for x in sides) and name != "final_obs":
            found[name] = np.where(done, *sides)
    return ours | {k: x for k, x in found.items() if k in final or k not in ours}


def _source_of_masks(envs: Any) -> Callable[[Any], Any] | None:
    """For a vector environment that gives its masks elsewhere than in `info`."""
    if is_in_observation(envs.single_observation_space, envs.single_action_space):
        return lambda obs: obs[MASK]
    if masker := masker_of(envs):
        return lambda _: masks_of(masker)
    return (lambda _: envs.unwrapped.call(METHOD)) if each_has(envs, METHOD) else None


def _reset_mode(envs: VectorEnv) -> AutoresetMode:
    """DISABLED wherever we can reset single simulators, so that no step is spent on that."""
    # `metadata` is often a dict that all environments of a class share, and the newest overwrites.
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
    # A wrapper may not expect it. Without shared memory, a worker would reset a second time.
    able = type(envs) is SyncVectorEnv or (is_ale(envs) and envs is envs.unwrapped)
    able |= type(envs) is AsyncVectorEnv and envs.shared_memory
    return AutoresetMode.DISABLED if able and mode is AutoresetMode.NEXT_STEP else mode


def _death(envs: VectorEnv, error: Exception) -> str | None:
    """If a worker's pipe broke because it died. One that raised an error ends with status 0."""
    if isinstance(error, queue.Empty):
        return "a worker raised an error that cannot be pickled."
    if isinstance(core := envs.unwrapped, AsyncVectorEnv) and isinstance(error, EOFError | OSError):
        wait([process.sentinel for process in core.processes], _SECONDS_TO_DIE)
        for process in core.processes:
            process.join(0.01)
            if process.exitcode:
                return f"its process died, with status {process.exitcode}."
    return None


def _is_numeric(name: Any, values: Any) -> bool:
    """Whether it is one number for each simulator, and not the flags of which have one."""
    if not isinstance(name, str) or name.startswith("_"):
        return False
    if not isinstance(values, np.ndarray) or values.ndim != 1:
        return False
    return values.dtype.kind in "biuf" or any(isinstance(x, np.bool_) for x in values)


def _typed(actions: Any, space: Any) -> Any:
    """As NumPy's arrays, of the types that the space declares."""
    if isinstance(actions, dict):
        return {name: _typed(actions[name], part) for name, part in space.items()}
    if isinstance(actions, tuple):
        return tuple(map(_typed, actions, space))
    typed = np.array(actions, space.dtype)
    # No float32 may lie between the bounds of a narrow Box of another type.
    return (
        typed.clip(space.low, space.high)
        if typed.dtype == np.float64 and isinstance(space, Box)
        else typed
    )


def _all_finite(tree: Any) -> bool:
    if isinstance(tree, dict):
        return all(map(_all_finite, tree.values()))
    return bool(tree.dtype.kind != "f" or np.count_nonzero(np.isfinite(tree)) == tree.size)


def _not_finite(tree: Any) -> np.ndarray:
    """For each simulator."""
    if isinstance(tree, Mapping):
        return np.any([_not_finite(x) for x in tree.values()], axis=0)
    if tree.dtype.kind != "f":
        return np.zeros(len(tree), bool)
    return ~np.isfinite(tree).reshape(len(tree), -1).all(1)


def _where(rows: np.ndarray, chosen: Any, other: Any) -> Any:
    """Without `chosen`, those rows are zeros."""
    if isinstance(other, Mapping):
        return {name: _where(rows, chosen and chosen[name], x) for name, x in other.items()}
    result = other.copy()
    result[rows] = 0 if chosen is None else chosen[rows]
    return result
