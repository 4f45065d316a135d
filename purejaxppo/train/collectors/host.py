"""The collector for simulators on the host, which Python steps around the compiled actor.

It cannot step inside a compiled update. So a `Recorder` steps first, and what it has `Taken` comes
to `record` in the state's episodes.
"""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.envs.host.simulators import (
    INFO,
    LABEL,
    LENGTH,
    RETURN,
    REWARD,
    Before,
    Simulators,
    Step,
    widened,
)
from purejaxppo.envs.host.single import Status
from purejaxppo.envs.host.task import HostTask
from purejaxppo.networks.policy import Carry
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.train.collectors.actor import Actor
from purejaxppo.train.collectors.assemble import Record
from purejaxppo.train.collectors.base import DEFAULT_MAX_STEPS, Choose, Collector, Frame
from purejaxppo.train.collectors.host_actor import HostActor, as_seen, unpacked
from purejaxppo.train.state import Episodes
from purejaxppo.trees import add_axis, is_traced, take
from purejaxppo.types import Array, Evaluation, Scalars, TimeStep

_SEED_STREAM = 2**30  # of a key, whose lower streams give the actor's noise


class Taken(NamedTuple):
    """A rollout's steps as the simulators took them. Every array is [T, N, ...]."""

    before: Before
    decision: Any  # as `HostActor` packs it
    after: Step
    whole: dict[str, Any]  # those of `info` that are integers which float32 would round
    memory: Carry  # the actor's after them, with T = 1


class Host(Collector):
    task: HostTask
    compiles = False

    def instances(self, params: Scalars) -> None:
        """A simulator's state cannot be held in arrays."""

    def record(
        self, key: Array, actor: Actor, episodes: Episodes, params: Scalars, choose: Choose | None
    ) -> tuple:
        before, floats, step, whole, memory = episodes.taken or self._blank(episodes)
        seen, numbers, totals = jax.vmap(as_seen)(before), step.numbers, step.totals
        first = take(seen, 0)
        noise = actor.noise(key, (), first)
        like = jax.eval_shape(actor.act, first, episodes.memory, noise)[0]
        decision = unpacked(floats, like, len(numbers))
        finished = step.finished & ~step.idle
        after = TimeStep(
            jax.vmap(as_seen)(before._replace(obs=step.obs)).obs,
            reward=self._each_agent(numbers, REWARD),
            terminated=step.terminated,
            truncated=step.truncated,
            ending=jnp.where(finished & ~step.broken, numbers[..., LABEL], 0).astype(jnp.int32),
            info=self.info(numbers) | whole,
        )
        totals = totals[..., RETURN], totals[..., LENGTH], self.info(totals)
        record = Record(seen, decision, after, totals, finished, step.broken, step.idle)
        if (status := step.status) is not None:
            record = record._replace(left=(status == Status.TERMINATED, status == Status.TRUNCATED))
        return None, take(memory, 0), record

    def played(
        self, actor: Actor, params: Scalars, key: Array, episodes: int, max_steps: int | None
    ) -> Evaluation:
        """In rounds of one episode for each of up to `num_envs` simulators."""
        if is_traced((actor, key)):
            raise ValueError("A simulator runs in Python: evaluate outside jit and vmap.")
        found, stop_at = [], max_steps or max(DEFAULT_MAX_STEPS, self.task.limit({}) or 0)
        seats = self.task.num_seats  # which a policy takes in turn, so each round has them all
        count = min(max(self.cfg.num_envs // seats, 1) * seats, episodes)
        with self.task.opened(count, params) as simulators:
            for first in range(0, episodes, simulators.count):
                running, ends = first + np.arange(simulators.count) < episodes, {}
                steps = self._round(simulators, actor, derive(key, first), running.sum())
                while running.any():
                    ended, cut = _ends(step := next(steps), stop_at)
                    for row in np.flatnonzero(running & (ended | cut)):
                        ends[row] = step.totals[row], cut[row], step.broken[row]
                    simulators.rest(~(running := running & ~ended & ~cut))
                found += [ends[row] for row in sorted(ends)]
        found = [(widened(x, INFO + len(self.task.info_names)), *rest) for x, *rest in found]
        sums, cuts, broken = (jnp.array(np.array(x)) for x in zip(*found, strict=True))
        returns, lengths = sums[:, RETURN].astype(jnp.float32), sums[:, LENGTH].astype(jnp.int32)
        return Evaluation(
            returns, lengths, cuts, broken, self._each_agent(sums, RETURN), self.info(sums)
        )

    def frames(self, actor: Actor, params: Scalars, key: Array, max_steps: int) -> Iterator[Frame]:
        """The first picture, and the one after each action."""
        with self.task.opened(1, params, drawn=True) as simulators:
            steps = self._round(simulators, actor, derive(key, 0), 1)
            pictures = [simulators.picture(simulators.before.obs)]
            simulators.watch = lambda obs: pictures.append(simulators.picture(obs))
            yield Frame(SimpleNamespace(state=pictures.pop()), 0, 0.0, False, False)
            for step in steps:
                (ended,), (cut,) = (x[:1].tolist() for x in _ends(step, max_steps))
                shown, totals = SimpleNamespace(state=pictures.pop()), step.totals[0].tolist()
                yield Frame(shown, int(totals[LENGTH]), totals[RETURN], ended or cut, cut)
                if ended or cut:
                    return

    def info(self, numbers: Any) -> Scalars:
        return {name: numbers[..., INFO + i] for i, name in enumerate(self.task.info_names)}

    def _each_agent(self, numbers: Array, column: int) -> Array:
        """The rewards [..., A]. A single agent's are in `column`."""
        info, agents = self.info(numbers), range(self.task.agents_at_once or 0)
        return jnp.stack([info[f"return_{i}"] for i in agents] or [numbers[..., column]], -1)

    def _round(
        self, simulators: Simulators, actor: Actor, key: Array, count: int
    ) -> Iterator[Step]:
        """Starts an episode in so many simulators now, and steps them for as long as is asked."""
        simulators.reset(seed_of(key), playing=count)
        memory = actor.initial_memory(simulators.count)
        act = HostActor(self.task, actor, key, memory, simulators.before)
        return (simulators.step(act(simulators.before)[1]) for _ in itertools.count())

    def _blank(self, episodes: Episodes) -> Taken:
        """Zeros, for the shapes of a rollout before any step is taken."""

        def zeros(*shape: int, dtype: Any = jnp.float32) -> Array:
            return jnp.zeros((self.cfg.num_steps, self.cfg.num_envs, *shape), dtype)

        task, flags = self.task, zeros(dtype=bool)
        agents = (task.agents_at_once,) if task.agents_at_once else ()
        obs = jax.tree.map(lambda x: zeros(*agents, *x.shape, dtype=x.dtype), task.obs_spec)
        mask = (
            zeros(task.num_agents * task.actions.num_choices, dtype=bool) if task.masked else None
        )
        status = zeros(*agents) if agents else None
        numbers = zeros(INFO + len(task.info_names))
        after = Step(obs, numbers, numbers, flags, flags, flags, flags, flags, status)
        return Taken(Before(obs, mask, flags, status), None, after, {}, add_axis(episodes.memory))


def seed_of(key: Array) -> int:
    """For simulators, of which some take only 31 bits, and add their own number to it."""
    return int(jax.random.key_data(derive(as_key(key), _SEED_STREAM))[1]) >> 2


def _ends(step: Step, stop_at: int) -> tuple[np.ndarray, np.ndarray]:
    """Which episodes have ended, and which are cut."""
    return step.finished, step.broken | ((step.totals[:, LENGTH] >= stop_at) & ~step.finished)
