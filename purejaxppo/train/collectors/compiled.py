"""The collector for environments in JAX: a scan over instances that are stepped under `vmap`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.devices import own_key
from purejaxppo.envs.compiled import CompiledTask, Instance
from purejaxppo.networks.policy import Carry
from purejaxppo.speed.keys import derive, split, streams
from purejaxppo.speed.resets import ResetPool
from purejaxppo.train.collectors.actor import Actor, Seen
from purejaxppo.train.collectors.assemble import Record
from purejaxppo.train.collectors.base import DEFAULT_MAX_STEPS, Choose, Collector, Frame
from purejaxppo.train.state import Episodes
from purejaxppo.trees import select, take, zeros_like
from purejaxppo.types import Array, Evaluation, PyTree, Scalars, TimeStep

_CHOICE_STREAM = 2**30  # of a start's key, whose lower streams are the environment's
_NEVER = 2**31 - 1
_first = jax.jit(lambda tree: take(tree, 0))


class Instances(struct.PyTreeNode):
    """Every field is [N, ...]."""

    current: Instance
    done: Array  # `current` is over, and a new episode begins before the next step
    episode_return: Array  # so far
    episode_info: Scalars  # each summed so far
    deadline: Array | None  # where `stagger_starts` cuts the first episode


class Playout(NamedTuple):
    """One episode for each instance, played for a score or for pictures."""

    key: Array
    current: Instance
    memory: Carry
    result: Evaluation  # so far
    running: Array


class Compiled(Collector):
    task: CompiledTask
    compiles = True

    def instances(self, params: Scalars) -> Instances:
        """They wait for their first episode, so that only `record` compiles the reset."""
        task, count, deadline = self.task, self.cfg.num_envs, None
        one = jax.eval_shape(lambda: task.reset(jax.random.key(0, impl="threefry2x32"), params))
        current = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), one)
        if self.cfg.stagger_starts:
            share = jnp.arange(1, count + 1) / count
            deadline = jnp.ceil(share * task.limit(params)).astype(jnp.int32)
        zeros = jnp.zeros(count, jnp.float32)
        info = dict.fromkeys(task.info_names, zeros)
        return Instances(current, jnp.ones(count, bool), zeros, info, deadline)

    def record(
        self, key: Array, actor: Actor, episodes: Episodes, params: Scalars, choose: Choose | None
    ) -> tuple:
        def start(key: Array) -> Instance:
            level = self.task.level(key, params)
            if choose:
                level = jax.lax.stop_gradient(choose(level, derive(key, _CHOICE_STREAM)))
            return self.task.start(level, params)

        def step(instances: Instances, memory: Carry, fresh: Instance, chance: tuple) -> tuple:
            noise, keys = chance
            instances = self._restarted(instances, fresh, params)
            seen = _seen(instances.current)
            decision, memory = actor.act(seen, memory, noise)
            instances, *outcome = self._stepped(keys, instances, decision.action, params)
            record = Record(seen, decision._replace(action=None), *outcome)
            return instances, memory, record._replace(levels=instances.current.level)

        first, steps, count = episodes.instances, self.cfg.num_steps, len(episodes.instances.done)
        action_key, step_key, reset_key = streams(own_key(key), 3)
        noise = actor.noise(action_key, (steps,), _seen(first.current))
        starts = ResetPool(start, reset_key, count, steps)
        return starts.scan(step, first, episodes.memory, (noise, split(step_key, (steps, count))))

    def _restarted(self, instances: Instances, fresh: Instance, params: Scalars) -> Instances:
        """With a new episode, from `fresh`, in each instance that is done."""
        done, last = instances.done, instances.current
        current = select(done, jax.vmap(self.task.follow, (0, 0, None))(last, fresh, params), last)
        totals = instances.episode_return, instances.episode_info
        so_far, info = select(done, zeros_like(totals), totals)
        return instances.replace(current=current, episode_return=so_far, episode_info=info)

    def _stepped(self, keys: Array, instances: Instances, action: PyTree, params: Scalars) -> tuple:
        """The instances after one step each, and the fields of `Record` from `after` on."""
        step = jax.vmap(self.task.step, (0, 0, 0, None))
        last, now = step(keys, instances.current, action, params)
        ended = done = now.terminated | now.truncated
        if (deadline := instances.deadline) is not None:
            shortened = (last.time >= deadline) & ~ended
            now = now.replace(
                truncated=now.truncated | shortened, ending=jnp.where(shortened, 0, now.ending)
            )
            done = ended | shortened
            deadline = jnp.where(done, _NEVER, deadline)
        total = instances.episode_return + now.reward.mean(axis=1)
        info = jax.tree.map(jnp.add, instances.episode_info, now.info)
        after = now.replace(action_mask=None, active=None, player=None)
        instances = Instances(last, done, total, info, deadline)
        return instances, after, (total, last.time, info), ended, last.broken

    @jax.jit(static_argnums=(0, 4, 5))
    def played(
        self, actor: Actor, params: Scalars, key: Array, episodes: int, max_steps: int | None
    ) -> Evaluation:
        actor, params = jax.lax.stop_gradient((actor, params))
        limit = self.task.limit(params)
        stop_at = max_steps or jnp.maximum(DEFAULT_MAX_STEPS, 0 if limit is None else limit)
        return jax.lax.while_loop(
            lambda now: now.running.any(),
            lambda now: self._decided(actor, params, stop_at, now)[0],
            self._started(actor, params, key, episodes),
        ).result

    @jax.jit(static_argnums=(0, 3))
    def levels(self, params: Scalars, key: Array, episodes: int) -> Scalars:
        return jax.vmap(self.task.level, (0, None))(split(derive(key, 1), (episodes,)), params)

    def frames(self, actor: Actor, params: Scalars, key: Array, max_steps: int) -> Iterator[Frame]:
        """The first state, and that after each of the environment's steps. Only one is held."""
        now = self._started(actor, params, key, 1)
        yield (frame := Frame(_first(now.current), 0, 0.0, False, False))
        while True:
            now, each = self._moments(actor, params, max_steps, now)
            for instance, result, running in each:
                # What is not finite cannot be drawn, so the last good state stands in for it.
                shown, so_far = frame.instance if result.broken else instance, float(result.returns)
                yield (
                    frame := Frame(
                        shown, int(result.lengths), so_far, not running, bool(result.cut)
                    )
                )
                if frame.last:
                    return

    @jax.jit(static_argnums=0)
    def _moments(self, actor: Actor, params: Scalars, stop_at: int, now: Playout) -> tuple:
        last, after = self._decided(actor, params, stop_at, now)
        each = map(after, range(self.task.action_repeat))
        return last, [_first((x.current, x.result, x.running)) for x in each]

    @jax.jit(static_argnums=(0, 4))
    def _started(self, actor: Actor, params: Scalars, key: Array, count: int) -> Playout:
        first = jax.vmap(self.task.start, (0, None))(self.levels(params, key, count), params)
        key, result = derive(key, 0), self.no_evaluation((count,))
        return Playout(key, first, actor.initial_memory(count), result, jnp.ones(count, bool))

    def _decided(self, actor: Actor, params: Scalars, stop_at: Any, now: Playout) -> tuple:
        """The playout after one decision, and a function that gives it after one of its repeats."""
        (key, action_key, step_key), seen = streams(now.key, 3), _seen(now.current)
        decision, memory = actor.act(seen, now.memory, actor.noise(action_key, (), seen))
        step = jax.vmap(self.task.repeated, (0, 0, 0, None))
        last, each = step(split(step_key, now.running.shape), now.current, decision.action, params)

        def after(current: Instance, step: TimeStep) -> Playout:
            ended, returns = (
                step.terminated | step.truncated,
                now.result.agent_returns + step.reward,
            )
            cut = current.broken | ((current.time >= stop_at) & ~ended)
            info = jax.tree.map(jnp.add, now.result.info, step.info)
            result = Evaluation(returns.mean(1), current.time, cut, current.broken, returns, info)
            result = select(now.running, result, now.result)
            return Playout(key, current, memory, result, now.running & ~ended & ~cut)

        return after(*last), lambda repeat: after(*take(each, (slice(None), repeat)))


def _seen(current: Instance) -> Seen:
    return Seen(current.obs, current.action_mask, current.active, current.time == 0, current.player)
