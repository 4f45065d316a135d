"""The collector for environments in JAX: a scan over instances that are stepped under `vmap`."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.devices import own_key
from purejaxppo.envs.compiled import CompiledTask, Instance
from purejaxppo.networks.policy import Carry
from purejaxppo.speed.keys import split, streams
from purejaxppo.speed.resets import ResetPool
from purejaxppo.train.collectors import playout
from purejaxppo.train.collectors.actor import Actor
from purejaxppo.train.collectors.assemble import Record
from purejaxppo.train.collectors.base import Collector, Frame
from purejaxppo.train.state import Episodes
from purejaxppo.trees import select, zeros_like
from purejaxppo.types import Array, Evaluation, PyTree, Scalars

_NEVER = 2**31 - 1


class Instances(struct.PyTreeNode):
    """Every field is [N, ...]."""

    current: Instance
    done: Array  # `current` is over, and a new episode begins before the next step
    episode_return: Array  # so far
    episode_info: Scalars  # each summed so far
    deadline: Array | None  # where `stagger_starts` cuts the first episode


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

    def record(self, key: Array, actor: Actor, episodes: Episodes, params: Scalars) -> tuple:
        def step(instances: Instances, memory: Carry, fresh: Instance, chance: tuple) -> tuple:
            noise, keys = chance
            instances = self._restarted(instances, fresh, params)
            seen = playout.seen(instances.current)
            decision, memory = actor.act(seen, memory, noise)
            instances, *outcome = self._stepped(keys, instances, decision.action, params)
            return instances, memory, Record(seen, decision._replace(action=None), *outcome)

        first, steps, count = episodes.instances, self.cfg.num_steps, len(episodes.instances.done)
        action_key, step_key, reset_key = streams(own_key(key), 3)
        noise = actor.noise(action_key, (steps,), playout.seen(first.current))
        starts = ResetPool(lambda key: self.task.reset(key, params), reset_key, count, steps)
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

    def played(
        self, actor: Actor, params: Scalars, key: Array, episodes: int, max_steps: int | None
    ) -> Evaluation:
        return playout.played(self.task, actor, params, key, episodes, max_steps)

    def frames(self, actor: Actor, params: Scalars, key: Array, max_steps: int) -> Iterator[Frame]:
        return playout.frames(self.task, actor, params, key, max_steps)
