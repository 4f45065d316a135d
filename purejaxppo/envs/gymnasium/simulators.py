"""`Simulators`: a vector environment that behaves alike in each of Gymnasium's reset modes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from purejaxppo.envs.gymnasium import SimulatorError
from purejaxppo.envs.gymnasium.source import described, lacking
from purejaxppo.envs.gymnasium.wrappers import ENDING, MASK, STEPS, flat_mask

REWARD, LENGTH, LABEL, INFO = 0, 1, 2, 3  # the columns of `Step.numbers`. `info` goes on from there
_SECONDS_TO_DIE = 5


class Step(NamedTuple):
    """What an action led to. Every array is [N, ...]."""

    obs: Any  # where an episode ended, its true last one
    numbers: Any
    totals: Any  # their sums over the episode so far
    terminated: Any
    truncated: Any
    shortened: Any  # by `deadline`, so that the episode does not count
    broken: Any  # the simulator gave something not finite
    idle: Any  # it only reset, and ignored the action


class Simulators:
    """After `reset` and each `step`, `obs`, `mask` and `start` are what the agents act on."""

    def __init__(self, envs: VectorEnv, spec: Any, names: Sequence[str], choices: int) -> None:
        """`spec` has the observations' types, `names` are of `info`, and `choices` of a mask."""
        self.envs, self.count = envs, envs.num_envs
        self._spec, self._choices, self._mode = spec, choices, _reset_mode(envs)
        self._columns = {STEPS: LENGTH, ENDING: LABEL} | {k: INFO + i for i, k in enumerate(names)}
        self._passed_over = {MASK, "final_obs", "final_info"}
        self._never = np.zeros(self.count, bool)
        self.unknown: set[str] = set()  # the other names in `info` that have held numbers
        self.gave_masks = False
        self.watch: Callable[[Any], None] | None = None  # hears of each step before a reset follows

    def reset(self, seed: int, deadline: np.ndarray | None = None) -> None:
        """Simulator i gets `seed + i`, and its first episode lasts at most `deadline[i]` steps."""
        obs, info = self._call(self.envs.reset, seed=seed)
        self._totals = np.zeros((self.count, len(self._columns) + 1))
        self._deadline, self._idle, self._spoilt = deadline, self._never, self._never
        self._show(self._arrays(obs), self._mask(info), ~self._never)

    def step(self, actions: Any) -> Step:
        """One step each. An episode that ends is followed by the next."""
        result = self._call(self.envs.step, _typed(actions, self.envs.single_action_space))
        obs, reward, terminated, truncated, info = result
        last = obs = self._arrays(obs)
        done, idle, mask = np.logical_or(terminated, truncated), self._idle, self._mask(info)
        numbers = self._numbers(reward, info)
        if self._mode is AutoresetMode.SAME_STEP and done.any():
            last = self._final(obs, info["final_obs"], done)
            numbers[done] = self._numbers(reward, info.get("final_info", info))[done]
        if self.watch:
            self.watch(last)

        totals, broken, shortened = self._totals + numbers, self._spoilt, self._never
        # One test settles the usual case, in which every step is a good one.
        if usual := idle is broken is self._never and _all_finite(last) and _all_finite(totals):
            over, terminated = done, np.array(terminated, bool)
        else:
            broken = (broken | _not_finite(last) | _not_finite(numbers[:, REWARD])) & ~idle
            numbers = _zeroed(np.nan_to_num(numbers, posinf=0, neginf=0), broken | idle)
            last = _zeroed(last, broken | idle)
            totals = self._totals + numbers
            over, terminated = done | broken, np.logical_or(terminated, broken | idle)
        if self._deadline is not None:
            shortened = (totals[:, LENGTH] >= self._deadline) & ~over
            over = over | shortened
            self._deadline = np.where(over, np.inf, self._deadline)
        step = Step(last, numbers, totals, terminated, over & ~terminated, shortened, broken, idle)

        self._totals, self._spoilt, start = totals, self._never, over
        if self._mode is AutoresetMode.NEXT_STEP:
            self._idle, start = done, idle
        if np.count_nonzero(over):
            self._totals = _zeroed(totals, over)
            if self._mode is AutoresetMode.DISABLED:
                fresh, info = self._call(self.envs.reset, options={"reset_mask": over.copy()})
                obs = _where(over, self._arrays(fresh), obs)
                mask = mask if mask is None else _where(over, self._mask(info), mask)
            else:  # which we cannot reset, so it stays broken until its episode ends
                self._spoilt = self._never if usual else broken & ~done
        self._show(obs, mask, start, checked=obs is last)
        return step

    def frame(self) -> np.ndarray | None:
        """The first simulator's picture."""
        draws = type(self.envs.unwrapped).render is not VectorEnv.render
        frames = self._call(self.envs.render) if draws else None
        return None if frames is None else frames[0]

    def warn_of_unknown_info(self) -> None:
        if self.unknown:
            warnings.warn(
                f"info has {sorted(self.unknown)}, which the first episode did not have, and so "
                "the metrics leave that out. Give it at every step, as 0 where it does not apply.",
                stacklevel=1,
            )
            self.unknown.clear()

    def _show(self, obs: Any, mask: Any, start: Any, checked: bool = False) -> None:
        if not (checked or _all_finite(obs)):
            bad = _not_finite(obs)
            obs, self._spoilt = _zeroed(obs, bad), self._spoilt | bad
        self.obs, self.mask, self.start = obs, mask, start

    def _call(self, method: Callable, *args: Any, **keywords: Any) -> Any:
        try:
            return method(*args, **keywords)
        except Exception as error:
            message = f"The simulator failed: {_death(self.envs, error) or described(error)}"
            raise lacking(error) or SimulatorError(message) from error

    def _arrays(self, obs: Any) -> Any:
        """A copy, in JAX's types."""
        if isinstance(self._spec, dict):
            return {name: np.array(obs[name], x.dtype) for name, x in self._spec.items()}
        return np.array(obs, self._spec.dtype)

    def _final(self, obs: Any, final: Any, done: np.ndarray) -> Any:
        """`final` has an entry for each simulator, which is None where it is not `done`."""
        if isinstance(obs, Mapping):
            if not isinstance(final, Mapping):
                final = {name: [x and x[name] for x in final] for name in obs}
            return {name: self._final(x, final[name], done) for name, x in obs.items()}
        last = obs.copy()
        last[done] = [final[row] for row in np.flatnonzero(done)]
        return last

    def _mask(self, info: Mapping[str, Any]) -> np.ndarray | None:
        """Where a simulator gives none, every action is legal."""
        self.gave_masks |= MASK in info
        if not self._choices:
            return None
        mask = np.ones((self.count, self._choices), bool)
        for row in np.flatnonzero(info.get(f"_{MASK}", ~self._never)) if MASK in info else ():
            each = info[MASK]  # a vector environment keeps a dict's parts apart
            own = {k: x[row] for k, x in each.items()} if isinstance(each, Mapping) else each[row]
            given = flat_mask(own, self.envs.single_action_space)
            if np.shape(given) != (self._choices,):
                raise SimulatorError(
                    f"info[{MASK!r}] has shape {np.shape(given)}; it must be {(self._choices,)}."
                )
            mask[row] = given
        return mask

    def _numbers(self, reward: Any, info: Mapping[str, Any]) -> np.ndarray:
        numbers = np.zeros(self._totals.shape, np.float32)
        numbers[:, REWARD], numbers[:, LENGTH] = reward, 1
        for name, values in info.items():
            if name in self._columns:
                # A vector environment holds NumPy's booleans as objects, with None for no value.
                plain = [x or 0 for x in values] if values.dtype == object else values
                numbers[:, self._columns[name]] = plain
            elif name not in self._passed_over:
                self._passed_over.add(name)
                if _is_numeric(name, values, info):
                    self.unknown.add(name)
        return numbers


def _reset_mode(envs: VectorEnv) -> AutoresetMode:
    """DISABLED wherever we can reset single simulators, so that no step is spent on that."""
    # `metadata` is often a dict that all environments of a class share, and the newest overwrites.
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
    # A wrapper may not expect it. Without shared memory, a worker would reset a second time.
    able = type(envs) is SyncVectorEnv or type(envs).__module__ == "ale_py.vector_env"
    able |= type(envs) is AsyncVectorEnv and envs.shared_memory
    return AutoresetMode.DISABLED if able and mode is AutoresetMode.NEXT_STEP else mode


def _death(envs: VectorEnv, error: Exception) -> str | None:
    """If a worker's pipe broke because it died. One that raised an error ends with status 0."""
    if isinstance(core := envs.unwrapped, AsyncVectorEnv) and isinstance(error, EOFError | OSError):
        wait([process.sentinel for process in core.processes], _SECONDS_TO_DIE)
        for process in core.processes:
            process.join(0.01)
            if process.exitcode:
                return f"its process died, with status {process.exitcode}."
    return None


def _is_numeric(name: Any, values: Any, info: Mapping[str, Any]) -> bool:
    """Whether it is one number for each simulator, and not the flags of which have one."""
    if not isinstance(name, str) or (name.startswith("_") and name[1:] in info):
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
    return np.array(actions, space.dtype)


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
    if isinstance(other, Mapping):
        return {name: _where(rows, chosen[name], x) for name, x in other.items()}
    result = other.copy()
    result[rows] = chosen[rows]
    return result


def _zeroed(tree: Any, rows: np.ndarray) -> Any:
    if isinstance(tree, Mapping):
        return {name: _zeroed(x, rows) for name, x in tree.items()}
    result = tree.copy()
    result[rows] = 0
    return result
