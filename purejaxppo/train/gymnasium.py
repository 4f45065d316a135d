"""Experience from Gymnasium's simulators: a loop in Python around the compiled actor.

It stands in for `learner.collect`. The rollout that it gives goes to the same `learner.update`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.envs.explosions import without_explosions
from purejaxppo.envs.gymnasium.simulators import (
    INFO,
    LABEL,
    LENGTH,
    RETURN,
    REWARD,
    Simulators,
    Step,
    widened,
)
from purejaxppo.envs.gymnasium.task import GymnasiumTask
from purejaxppo.envs.task import Task
from purejaxppo.envs.vector import summed
from purejaxppo.networks.policy import Carry, Policy
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.train.rollout import initial_carry, with_values
from purejaxppo.trees import add_axis, select, take, zeros_like
from purejaxppo.types import Array, Evaluation, PyTree, Report, Rollout, Scalars, TimeStep

_NOISE_BLOCK = 256  # steps whose randomness is drawn in one go
_SMALL = 2**14  # numbers in an array
_SEED_STREAM = 2**30  # of a key, whose lower streams give the blocks


class Record(NamedTuple):
    """A rollout as the simulators gave it. Every array is [T, N, ...]."""

    obs: PyTree
    mask: Any
    start: Any
    sample: Any
    after: Step
    whole: dict[str, Any]  # those of `info` that are integers which float32 would round


class Actor:
    """A policy that acts for some simulators, and keeps their memory."""

    def __init__(self, policy: Policy, key: Array, count: int, memory: PyTree) -> None:
        """It samples or takes the mode, as the policy's `eval_actions` says."""
        # For a small network, each array that goes in or out costs more than its arithmetic.
        arrays, structure = jax.tree.flatten(jax.device_get(policy))
        shapes = tuple(x.shape if _is_small(x) else None for x in arrays)
        small = np.concatenate([x.ravel() for x in arrays if _is_small(x)])
        self._arrays = jax.device_put([small, *(x for x in arrays if not _is_small(x))])
        self._act, self._memory = _acting(structure, shapes), memory
        specs = jax.tree.leaves(policy.model.actions.spec)
        self._structure: Any = jax.tree.structure(policy.model.actions.spec)
        self._shapes = [(count, *spec.shape) for spec in specs]
        self._ends = np.cumsum([0, *(spec.size for spec in specs)]).tolist()
        blocks = (jax.device_get(_noise(policy, key, i, count)) for i in itertools.count())
        self._noises = (row for block in blocks for row in zip(*block, strict=True))

    def __call__(self, simulators: Simulators) -> tuple[np.ndarray, PyTree]:
        """The samples as floats [N, D], and the actions that they stand for."""
        seen = simulators.obs, simulators.mask, simulators.start
        both, self._memory = self._act(self._arrays, *seen, self._memory, next(self._noises))
        both, ends = np.asarray(both), self._ends
        parts = [both[:, ends[i] : ends[i + 1]].reshape(x) for i, x in enumerate(self._shapes)]
        return both[:, ends[-1] :], self._structure.unflatten(parts)


def record(
    simulators: Simulators, policy: Policy, key: Array, memory: PyTree, steps: int
) -> Record:
    """So many steps of each simulator."""
    actor, rows = Actor(policy.replace(eval_actions="sample"), key, simulators.count, memory), []
    for _ in range(steps):
        seen = simulators.obs, simulators.mask, simulators.start
        sample, action = actor(simulators)
        rows.append((*seen, sample, *simulators.step(action)))
    obs, mask, start, sample, *after = map(_stacked, zip(*rows, strict=True))
    return Record(obs, mask, start, sample, Step(*after), {})


def together(task: GymnasiumTask, records: Sequence[Record]) -> Record:
    """Along a first axis of runs, with all the names and masks that any has seen by now."""

    def completed(one: Record) -> Record:
        mask = one.mask
        if task.masked and mask is None:
            mask = np.ones((*one.start.shape, task.actions.num_choices), bool)
        numbers, totals = (widened(x, INFO + len(task.info_names)) for x in one.after[1:3])
        return one._replace(mask=mask, after=one.after._replace(numbers=numbers, totals=totals))

    all_ = jax.tree.map(lambda *x: np.stack(x) if x[1:] else x[0][None], *map(completed, records))
    whole = {}
    for name, x in _info(task, all_.after.numbers).items():
        kind = np.int32 if x.max() < 2**31 else np.uint32
        if np.abs(x).max() > 2**24 and (x.clip(-(2**31), 2**32 - 1).astype(kind) == x).all():
            whole[name] = x.astype(kind)
    numbers, totals = (x.astype(np.float32) for x in all_.after[1:3])
    return all_._replace(after=all_.after._replace(numbers=numbers, totals=totals), whole=whole)


def as_rollout(task: Task, policy: Policy, carry: Carry, seen: Record) -> tuple[Carry, Rollout]:
    """The networks' memory after it, and the rollout, as `rollout.collect` gives them."""
    step, numbers = seen.after, seen.after.numbers
    counted = step.finished & ~step.broken & ~step.idle
    totals = select(counted, step.totals, jnp.zeros_like(step.totals))
    after = TimeStep(
        step.obs,
        reward=numbers[..., REWARD, None],
        terminated=step.terminated,
        truncated=step.truncated,
        ending=jnp.where(counted, numbers[..., LABEL], 0).astype(jnp.int32),
    )
    episodes = totals[..., RETURN], totals[..., LENGTH], _info(task, totals), counted
    reports = Report(*episodes, env_errors=step.broken, info=_info(task, numbers))
    obs, after, reports = without_explosions(seen.obs, after, reports)
    valid = ~reports.env_errors & ~step.idle

    dist, actor_carry = policy.dists(obs, carry["actor"], seen.start, seen.mask)
    like, reward = jax.eval_shape(dist.mode), after.reward[..., 0]
    action = seen.sample.reshape(like.shape).astype(like.dtype)
    rollout = Rollout(
        carry=carry,
        start=seen.start,
        obs=obs,
        action_mask=seen.mask,
        active=jnp.ones_like(valid),
        action=action,
        log_prob=dist.log_prob(action),
        dist=dist,
        reward=reward,
        next_obs=after.obs,
        terminated=after.terminated,
        truncated=after.truncated,
        ending=after.ending,
        info=reports.info | seen.whole,
        valid=valid,
        value=jnp.zeros_like(reward),
        next_value=jnp.zeros_like(reward),
        report=summed(reports, valid),
    )
    rollout, critic_carry = with_values(policy, rollout)
    return {"actor": actor_carry, "critic": critic_carry}, rollout


def blank_record(task: Task, steps: int, count: int) -> Record:
    """Zeros in the shapes of a record."""

    def zeros(*shape: int, dtype: Any = jnp.float32) -> Array:
        return jnp.zeros((steps, count, *shape), dtype)

    actions, flags = task.actions, zeros(dtype=bool)
    obs = jax.tree.map(lambda x: zeros(*x.shape, dtype=x.dtype), task.obs_spec)
    mask = zeros(actions.num_choices, dtype=bool) if task.masked else None
    sample = zeros(sum(spec.size for spec in jax.tree.leaves(actions.spec)))
    numbers = zeros(INFO + len(task.info_names))
    return Record(obs, mask, flags, sample, Step(obs, numbers, numbers, *[flags] * 5), {})


def episodes(simulators: Simulators, policy: Policy, key: Array, count: int) -> Iterator[Step]:
    """Starts a game in so many simulators now, and then steps them for as long as is asked."""
    simulators.reset(seed_of(key), playing=count)
    memory = initial_carry(policy, simulators.count)["actor"]
    actor = Actor(policy, key, simulators.count, memory)
    return (simulators.step(actor(simulators)[1]) for _ in itertools.count())


def play(
    policy: Policy,
    params: Scalars,
    key: Array,
    task: GymnasiumTask,
    *,
    num_episodes: int,
    num_envs: int,
    stop_at: int,
) -> Evaluation:
    """In rounds of one episode for each simulator, so that short ones are not favoured."""
    found: list[tuple] = []
    with task.opened(min(num_envs, num_episodes), params) as simulators:
        for first in range(0, num_episodes, simulators.count):
            running = first + np.arange(simulators.count) < num_episodes
            ends = {}
            for step in episodes(simulators, policy, derive(key, first), running.sum()):
                ended = step.finished | step.broken
                for row in np.flatnonzero(running & (ended | (step.totals[:, LENGTH] >= stop_at))):
                    ends[row] = step.totals[row], ~ended[row], step.broken[row]
                    running[row] = False
                    simulators.rest(~running)
                if not running.any():
                    break
            found += [ends[row] for row in sorted(ends)]
    found = [(widened(totals, INFO + len(task.info_names)), *rest) for totals, *rest in found]
    totals, cut, broken = (jnp.array(np.array(x)) for x in zip(*found, strict=True))
    returns, lengths = totals[:, RETURN].astype(jnp.float32), totals[:, LENGTH].astype(jnp.int32)
    return Evaluation(returns, lengths, cut, broken, returns[:, None], _info(task, totals))


def seed_of(key: Array) -> int:
    """For simulators, of which some take only 31 bits, and add their own number to it."""
    return int(jax.random.key_data(derive(as_key(key), _SEED_STREAM))[1]) >> 2


def _stacked(column: tuple) -> PyTree:
    """Masks, and names of `info`, may have turned up along the way."""
    if isinstance(column[0], dict):
        return {name: np.array([row[name] for row in column]) for name in column[0]}
    if (last := next((x for x in reversed(column) if x is not None), None)) is None:
        return None
    return np.array(
        [np.ones_like(last) if x is None else widened(x, last.shape[-1]) for x in column]
    )


def _is_small(x: np.ndarray) -> bool:
    return bool(x.dtype == np.float32 and x.size <= _SMALL)


def _info(task: Task, numbers: Any) -> Scalars:
    return {name: numbers[..., INFO + i] for i, name in enumerate(task.info_names)}


def _decide(policy: Policy, obs: PyTree, mask: Any, start: Array, memory: PyTree) -> tuple:
    obs, mask, start = add_axis((obs, mask, start))
    dist, memory = policy.dists(obs, memory, start, mask)
    return take(dist, 0), memory


@functools.lru_cache(maxsize=16)
def _acting(structure: Any, shapes: tuple) -> Callable:
    """`shapes` has those of the small arrays, which come first as one, and None for the others."""

    def act(
        arrays: list, obs: PyTree, mask: Any, start: Array, memory: PyTree, noise: Any
    ) -> tuple:
        cuts = np.cumsum([math.prod(shape) for shape in shapes if shape is not None])
        small, large = iter(jnp.split(arrays[0], cuts)), iter(arrays[1:])
        leaves = [next(large) if x is None else next(small).reshape(x) for x in shapes]
        policy = structure.unflatten(leaves)
        dist, memory = _decide(policy, obs, mask, start, memory)
        sample = dist.pick(_as_noise(noise), policy.eval_actions)
        parts = *jax.tree.leaves(policy.for_env(dist, sample)), sample
        return jnp.hstack([x.reshape(len(x), -1).astype(jnp.float32) for x in parts]), memory

    return jax.jit(act)


@jax.jit(static_argnames="count")
def _noise(policy: Policy, key: Array, block: Array, count: int) -> list[Array]:
    """As plain arrays. A Beta's noise is a key, and a mixed action's is a pair."""
    obs = jax.tree.map(lambda x: jnp.zeros((count, *x.shape)), policy.example_obs())
    seen = obs, None, jnp.zeros(count, bool), initial_carry(policy, count)["actor"]
    like = zeros_like(jax.eval_shape(_decide, policy, *seen)[0])
    parts = jax.tree.leaves(like.noise(derive(as_key(key), block), (_NOISE_BLOCK,)))
    return [x if jnp.issubdtype(x.dtype, jnp.floating) else jax.random.key_data(x) for x in parts]


def _as_noise(parts: tuple[Array, ...]) -> Any:
    typed = [as_key(x) if x.dtype == jnp.uint32 else x for x in parts]
    return typed if len(typed) > 1 else typed[0]
