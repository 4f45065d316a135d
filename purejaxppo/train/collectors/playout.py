"""One episode for each of some instances in JAX: at once for a score, or by steps for pictures."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from purejaxppo.envs.compiled import CompiledTask, Instance
from purejaxppo.envs.task import Task
from purejaxppo.networks.policy import Carry
from purejaxppo.speed.keys import split, streams
from purejaxppo.train.collectors.actor import Actor, Seen
from purejaxppo.train.collectors.base import DEFAULT_MAX_STEPS, Frame
from purejaxppo.trees import select, take
from purejaxppo.types import Array, Evaluation, Scalars, TimeStep


class Playout(NamedTuple):
    key: Array
    current: Instance
    memory: Carry
    result: Evaluation  # so far
    running: Array


def seen(current: Instance) -> Seen:
    return Seen(current.obs, current.action_mask, current.active, current.time == 0, current.player)


@jax.jit(static_argnames=("task", "episodes", "max_steps"))
def played(
    task: CompiledTask,
    actor: Actor,
    params: Scalars,
    key: Array,
    episodes: int,
    max_steps: int | None,
) -> Evaluation:
    actor, params = jax.lax.stop_gradient((actor, params))
    limit = task.limit(params)
    stop_at = max_steps or jnp.maximum(DEFAULT_MAX_STEPS, 0 if limit is None else limit)
    return jax.lax.while_loop(
        lambda now: now.running.any(),
        lambda now: _step(task, actor, params, stop_at, now)[0],
        _start(task, actor, params, key, episodes),
    ).result


def frames(
    task: CompiledTask, actor: Actor, params: Scalars, key: Array, max_steps: int
) -> Iterator[Frame]:
    """The first state, and the one after each of the environment's steps. Only one is held."""
    now = jax.jit(_start, static_argnums=(0, 4))(task, actor, params, key, 1)
    frame = Frame.of(_first(now.current), 0, 0, False, False)
    yield frame
    while True:
        now, moments = _moments(task, actor, params, max_steps, now)
        for instance, result, running in moments:
            # What is not finite cannot be drawn, so the last good state stands in for it.
            shown = frame.instance if result.broken else instance
            frame = Frame.of(shown, result.lengths, result.returns, not running, result.cut)
            yield frame
            if frame.last:
                return


def no_evaluation(task: Task, shape: tuple[int, ...]) -> Evaluation:
    zeros, never = jnp.zeros(shape, jnp.float32), jnp.zeros(shape, bool)
    agents = jnp.zeros((*shape, task.num_seats), jnp.float32)
    info = dict.fromkeys(task.info_names, zeros)
    return Evaluation(zeros, jnp.zeros(shape, jnp.int32), never, never, agents, info)


def _start(task: CompiledTask, actor: Actor, params: Scalars, key: Array, count: int) -> Playout:
    key, reset_key = streams(key, 2)
    first = jax.vmap(task.reset, (0, None))(split(reset_key, (count,)), params)
    result = no_evaluation(task, (count,))
    return Playout(key, first, actor.initial_memory(count), result, jnp.ones(count, bool))


def _step(task: CompiledTask, actor: Actor, params: Scalars, stop_at: Any, now: Playout) -> tuple:
    """The playout after one decision, and a function that gives it after so many of its repeats."""
    key, action_key, step_key = streams(now.key, 3)
    before = seen(now.current)
    decision, memory = actor.act(before, now.memory, actor.noise(action_key, (), before))
    step, keys = jax.vmap(task.repeated, (0, 0, 0, None)), split(step_key, now.running.shape)
    last, each = step(keys, now.current, decision.action, params)

    def after(current: Instance, step: TimeStep) -> Playout:
        ended, returns = step.terminated | step.truncated, now.result.agent_returns + step.reward
        cut = current.broken | ((current.time >= stop_at) & ~ended)
        info = jax.tree.map(jnp.add, now.result.info, step.info)
        result = Evaluation(returns.mean(1), current.time, cut, current.broken, returns, info)
        result = select(now.running, result, now.result)
        return Playout(key, current, memory, result, now.running & ~ended & ~cut)

    return after(*last), lambda repeat: after(*take(each, (slice(None), repeat)))


@jax.jit(static_argnames="task")
def _moments(task: CompiledTask, *args: object) -> tuple[Playout, list]:
    last, after = _step(task, *args)  # type: ignore[arg-type]
    each = map(after, range(task.action_repeat))
    return last, [take((x.current, x.result, x.running), 0) for x in each]


_first = jax.jit(lambda tree: take(tree, 0))
