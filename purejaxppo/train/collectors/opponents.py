"""Actors for the other seats of a game, and `Versus`, which seats them."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.envs.actions import Actions, random_action
from purejaxppo.networks.policy import Carry
from purejaxppo.speed.keys import split, streams
from purejaxppo.train.collectors.actor import Actor, Decision, Seen
from purejaxppo.trees import fold, select, take, unfold, zeros_like
from purejaxppo.types import Array, PyTree


class Versus(struct.PyTreeNode):
    """In instance i, seat i modulo their number is ours, and all others are the opponent's."""

    ours: Actor
    theirs: Any
    seats: int = struct.field(pytree_node=False)
    count: int | None = struct.field(pytree_node=False)  # the instances that it has, or all

    def initial_memory(self, count: int) -> Carry:
        return self.ours.initial_memory(count) | {"opponent": self.theirs.initial_memory(count)}

    def noise(self, key: Array, steps: tuple[int, ...], seen: Seen) -> PyTree:
        ours, theirs = streams(key, 2)
        part = self._part(seen, seen)
        return self.ours.noise(ours, steps, seen), self.theirs.noise(theirs, steps, part)

    def act(self, seen: Seen, memory: Carry, noise: PyTree) -> tuple[Decision, Carry]:
        ours, memory = self.ours.act(seen, memory, noise[0])
        theirs, kept = self.theirs.act(*self._part((seen, memory["opponent"]), seen), noise[1])
        theirs, kept = jax.tree.map(_overlaid, (theirs, kept), (ours, memory["opponent"]))
        instance = jnp.arange(len(seen.start))[:, None]
        seat = jnp.arange(self.seats) if seen.player is None else seen.player[:, None]
        is_theirs = (seat != instance % self.seats) & (instance < (self.count or len(instance)))
        decision = select(is_theirs, theirs, ours)
        notes = decision.notes | {"theirs": is_theirs}
        return decision._replace(notes=notes), memory | {"opponent": kept}

    def _part(self, tree: PyTree, seen: Seen) -> PyTree:
        """The rows of the opponent's instances."""
        total = len(seen.start)
        return jax.tree.map(lambda x: x[: len(x) // total * (self.count or total)], tree)


class Snapshots(struct.PyTreeNode):
    """So many actors along a first axis. Each has an equal share of the instances."""

    each: Actor
    size: int = struct.field(pytree_node=False)

    def initial_memory(self, count: int) -> Carry:
        return take(self.each, 0).initial_memory(count)

    def noise(self, key: Array, steps: tuple[int, ...], seen: Seen) -> PyTree:
        noise = jax.vmap(lambda one, *own: one.noise(own[0], steps, own[1]), out_axes=len(steps))
        return noise(self.each, split(key, (self.size,)), unfold(seen, self.size))

    def act(self, seen: Seen, memory: Carry, noise: PyTree) -> tuple[Decision, Carry]:
        act = jax.vmap(lambda one, *own: one.act(*own))
        return fold(act(self.each, *unfold((seen, memory), self.size), noise))


class Random(struct.PyTreeNode):
    """An actor that takes any legal action."""

    bounds: Any
    actions: Actions = struct.field(pytree_node=False)

    def initial_memory(self, count: int) -> Carry:
        return {}

    def noise(self, key: Array, steps: tuple[int, ...], seen: Seen) -> Array:
        return split(key, steps)

    def act(self, seen: Seen, memory: Carry, key: Array) -> tuple[Decision, Carry]:
        rows, mask = seen.active.size, fold(seen.action_mask)
        action = random_action(self.actions, key, rows, mask, self.bounds)
        return Decision(unfold(action, len(seen.start))), memory


def forgetting(memory: Carry, due: Array, rows: int) -> Carry:
    """`Versus`'s memory, emptied for those of the `Snapshots` that are `due`. They have `rows`."""
    theirs = memory["opponent"]
    never = jnp.zeros(len(jax.tree.leaves(theirs)[0]), bool)
    emptied = _overlaid(jnp.repeat(due, rows // len(due)), never)
    return memory | {"opponent": select(emptied, zeros_like(theirs), theirs)}


def _overlaid(first: Array, whole: Array) -> Array:
    return jnp.concatenate([first, whole[len(first) :]])
