"""`HostActor`: an actor that Python calls between the simulators' steps.

For a small network, each array that goes into a compiled call or out of it costs more than the
arithmetic. So the small weights go in as one array, and the whole decision comes out as one.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.envs.host.simulators import Before
from purejaxppo.envs.host.single import Status
from purejaxppo.envs.task import Task
from purejaxppo.networks.policy import Carry
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.train.collectors.actor import Actor, Seen
from purejaxppo.types import Array, PyTree

_NOISE_BLOCK = 256  # steps whose randomness is drawn in one go
_SMALL = 2**14  # numbers in an array


class HostActor:
    def __init__(self, task: Task, actor: Actor, key: Array, memory: Carry, first: Before) -> None:
        """`first` shows the shapes of what it will see."""
        arrays, structure = jax.tree.flatten(jax.device_get(actor))
        shapes = tuple(x.shape if _is_small(x) else None for x in arrays)
        small = np.concatenate([x.ravel() for x in arrays if _is_small(x)])
        self._arrays = jax.device_put([small, *(x for x in arrays if not _is_small(x))])
        self._act, self.memory = _acting(structure, shapes), memory
        specs, self._structure = jax.tree.flatten(task.actions.spec)
        self._agents = () if first.status is None else (task.num_agents,)
        self._shapes = [(len(first.start), *self._agents, *spec.shape) for spec in specs]
        self._ends = np.cumsum([0, *(task.num_agents * spec.size for spec in specs)]).tolist()
        blocks = (jax.device_get(_noise(actor, key, i, first)) for i in itertools.count())
        self._noises = (row for block in blocks for row in zip(*block, strict=True))

    def __call__(self, before: Before) -> tuple[np.ndarray, PyTree]:
        """The `Decision` as floats [N, D], for `unpacked`, and its action."""
        floats, self.memory = self._act(self._arrays, before, self.memory, next(self._noises))
        floats, ends = np.asarray(floats), self._ends
        parts = [floats[:, ends[i] : ends[i + 1]].reshape(x) for i, x in enumerate(self._shapes)]
        if not self._agents:
            return floats, jax.tree.unflatten(self._structure, parts)
        each = ([x[:, agent] for x in parts] for agent in range(*self._agents))
        return floats, tuple(jax.tree.unflatten(self._structure, own) for own in each)


def as_seen(before: Before) -> Seen:
    """With an axis of agents, even for one."""
    obs, mask, start, status = before
    if status is None:
        obs, status = jax.tree.map(lambda x: x[:, None], obs), jnp.zeros((len(start), 1))
    mask = None if mask is None else mask.reshape(*status.shape, -1)
    return Seen(obs, mask, status == Status.ACTIVE, start)


def unpacked(floats: Array | None, like: PyTree, steps: int) -> PyTree:
    """[T, N, ...] in the shapes and types of `like` [N, ...], from floats [T, N, D], or zeros."""
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([0, *(math.prod(x.shape[1:]) for x in leaves)])
    floats = jnp.zeros((steps, leaves[0].shape[0], ends[-1])) if floats is None else floats
    pairs = ((floats[..., ends[i] : ends[i + 1]], x) for i, x in enumerate(leaves))
    return jax.tree.unflatten(
        structure, [a.reshape(-1, *x.shape).astype(x.dtype) for a, x in pairs]
    )


@functools.lru_cache(maxsize=16)
def _acting(structure: Any, shapes: tuple) -> Callable:
    """`shapes` has those of the small arrays, which come first as one, and None for the others."""

    def act(arrays: list, before: Before, memory: Carry, noise: tuple) -> tuple:
        cuts = np.cumsum([math.prod(shape) for shape in shapes if shape is not None])
        small, large = iter(jnp.split(arrays[0], cuts)), iter(arrays[1:])
        leaves = [next(large) if x is None else next(small).reshape(x) for x in shapes]
        actor, seen = structure.unflatten(leaves), as_seen(before)
        like = jax.tree.structure(actor.noise(as_key(jax.random.key(0)), (), seen))
        typed = [as_key(x) if x.dtype == jnp.uint32 else x for x in noise]
        decision, memory = actor.act(seen, memory, jax.tree.unflatten(like, typed))
        parts = (x.reshape(len(x), -1).astype(jnp.float32) for x in jax.tree.leaves(decision))
        return jnp.hstack(list(parts)), memory

    return jax.jit(act)


@jax.jit
def _noise(actor: Actor, key: Array, block: Array, first: Before) -> list[Array]:
    """As plain arrays. A Beta's noise is a key."""
    noise = actor.noise(derive(as_key(key), block), (_NOISE_BLOCK,), as_seen(first))
    parts = jax.tree.leaves(noise)
    return [x if jnp.issubdtype(x.dtype, jnp.floating) else jax.random.key_data(x) for x in parts]


def _is_small(x: np.ndarray) -> bool:
    return bool(x.dtype == np.float32 and x.size <= _SMALL)
