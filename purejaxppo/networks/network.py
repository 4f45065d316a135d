"""A network is a torso, an optional memory and a head, run over [L, B] sequences.

This has a twin in `kernels/cpp/network.h`. Before you edit it, read `kernels/twins.py`.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from purejaxppo.networks.attention import Trace
from purejaxppo.networks.layers import Conv, Dense
from purejaxppo.networks.observations import is_image
from purejaxppo.speed import backend
from purejaxppo.speed.sums import largest_divisor
from purejaxppo.trees import add_axis, fold, select, take, unfold, zeros_like
from purejaxppo.types import Array, PyTree

# Features, window and stride: MinAtar's network for grids, and DQN's for images that can take it.
GRID_LAYERS = ((16, 3, 1),)
_IMAGE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALLEST_IMAGE = 36
LARGEST_SLICE = 2**22  # numbers


class Torso(nn.Module):
    """Convolutions on each image if `convolve`, then dense layers on everything."""

    hidden: tuple[int, ...]
    activation: str
    layer_norm: bool
    convolve: bool

    @nn.compact
    def __call__(self, inputs: PyTree) -> Array:
        parts = [
            self._convolved(x) if self.convolve and is_image(x.shape[1:]) else x
            for x in jax.tree.leaves(inputs)
        ]
        x = jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=-1)
        for width in self.hidden:
            x = self._activated(Dense(width)(x))
        return x

    def _convolved(self, x: Array) -> Array:
        x = x if x.ndim == 4 else x[..., None]
        layers = _IMAGE_LAYERS if min(x.shape[1:3]) >= SMALLEST_IMAGE else GRID_LAYERS
        for features, size, stride in layers:
            window = (min(size, x.shape[1]), min(size, x.shape[2]))
            x = self._activated(Conv(features, window, stride)(x))
        return x

    def _activated(self, x: Array) -> Array:
        x = nn.LayerNorm(dtype=x.dtype)(x) if self.layer_norm else x
        return getattr(nn, self.activation)(x)


def carry_after(carries: PyTree, time: Array | int) -> PyTree:
    """The memory [B, ...] after one step of the sequences, or after a step [B] of each."""
    if isinstance(carries, Trace):
        return carries.after(time)
    return take(carries, time if isinstance(time, int) else (time, jnp.arange(len(time))))


def is_better_at_once(obs: PyTree, carries: PyTree) -> bool:
    """Whether to go one step on from all L·B `carries`, rather than loop over the few that need it.

    An accelerator waits for each decision of such a loop. That is still the lesser cost for large
    observations, and for a transformer, whose every step would need a window of its own.
    """
    small = sum(x.size for x in jax.tree.leaves(obs)) <= LARGEST_SLICE
    return not backend.is_cpu() and small and not isinstance(carries, Trace)


def _in_slices(function: Callable, obs: PyTree) -> PyTree:
    """`function(obs)` for rows of observations, of which large images go a slice at a time.

    As floats, and then as a convolution's patches, they take twenty times the memory of bytes.
    """
    rows = len(jax.tree.leaves(obs)[0])
    size = sum(x.size for x in jax.tree.leaves(obs) if x.ndim > 2)
    if size <= LARGEST_SLICE:
        return function(obs)
    each = largest_divisor(rows, LARGEST_SLICE * rows // size)
    # The gradient computes each slice again, and gains more from the cache than that costs.
    return fold(jax.lax.map(jax.checkpoint(function), unfold(obs, rows // each)))


def further(returned: Any) -> dict[str, PyTree]:
    """A user's module may return `(output, {name: array})`. This is the dict, or an empty one."""
    return dict(returned[1]) if _has_further(returned) else {}


def main(returned: Any) -> Any:
    """And this is the output."""
    return returned[0] if _has_further(returned) else returned


def _has_further(returned: Any) -> bool:
    return isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping)


def as_linen(module: Any) -> Any:
    """A user's module, with the methods of a linen one."""
    if isinstance(module, nn.Module):
        return module
    from purejaxppo.networks.nnx import FromNNX  # few need NNX, which is slow to import

    return FromNNX(module)


def _flat(features: Any, axes: int) -> Array:
    """What a torso gives, as a vector for each sample of the first `axes`."""
    if not isinstance(features, jax.Array):
        raise ValueError(
            "The torso must return an array of features, or (features, {name: array}), "
            f"not {type(features).__name__}."
        )
    return features.reshape(*features.shape[:axes], -1)


@dataclasses.dataclass(frozen=True)
class Network:
    """The actor or the critic. A user's whole network is its torso or its memory, with no head."""

    torso: Any = None
    memory: Any = None
    head_hidden: Torso | None = None  # the head's layers, before its linear one
    head: nn.Module | None = None
    own: tuple[str, ...] = ()  # the user's parts, which take one observation. Ours take rows
    agents: int = 1  # if more, parameters have a first axis of them, and row b is agent b % agents

    @classmethod
    def from_module(cls, module: Any) -> Self:
        """A user's whole network. It is recurrent if it has `initialize_carry`, as Flax's cells."""
        module = as_linen(module)
        if hasattr(module, "initialize_carry"):
            return cls(memory=module, own=("memory",))
        return cls(torso=module, own=("torso",))

    @property
    def is_own(self) -> bool:
        """Whether all of it is the user's."""
        return self.head is None

    @property
    def has_sequence(self) -> bool:
        """Whether a user's memory has a method for whole sequences."""
        return inspect.ismethod(getattr(self.memory, "sequence", None))

    def initial_carry(self, inputs: PyTree) -> PyTree:
        """Zeros, for one sequence whose single inputs look like `inputs`."""
        if self.memory is None:
            return ()
        shape = jax.tree.map(jnp.shape, inputs)
        make = self.memory.initialize_carry
        return zeros_like(jax.eval_shape(lambda: make(jax.random.key(0), shape)))

    def init(self, key: Array, inputs: PyTree) -> tuple[PyTree, Array, Array]:
        """Parameters, and the features and output, for one sample's `inputs`.

        The kernels of our own modules are left for `Model.init` to fill.
        """
        params = {}

        def run(name: str, *args: PyTree) -> PyTree:
            init = getattr(self, name).init_with_output
            if name in self.own:
                # One run at a time: a user's initialiser may be a QR, which deadlocks under vmap.
                result, variables = sequential_vmap(init)(key, *args)
            else:
                result, variables = init(key, *add_axis(args))
            if set(variables) - {"params"}:
                raise ValueError(f"A network may hold only params, not {list(variables)}.")
            params[name] = variables.get("params", {})
            return result if name in self.own else jax.tree.map(lambda x: x[0], result)

        x = run("torso", inputs) if self.torso else inputs
        if self.is_own:
            x = run("memory", self.initial_carry(inputs), x)[1] if self.memory else x
            return params, x, main(x)
        x = _flat(main(x), 0).astype(jnp.float32)
        if self.memory:  # ours take a sequence
            x = run("memory", self.initial_carry(inputs), *add_axis((x, jnp.array(False))))[1][0]
        return params, x, run("head", run("head_hidden", x) if self.head_hidden else x)

    def features(
        self, params: PyTree, obs: PyTree, carry: PyTree, start: Array, inputs: Callable, dtype: str
    ) -> tuple[PyTree, PyTree]:
        """Features [L, B, F] of `inputs(obs)`, and what `carry_after` takes.

        `start` [L, B] empties the memory, and our own parts compute in `dtype`. The features come
        with any `further` results of a user's module.
        """
        if self.agents > 1:
            one = functools.partial(Network.features, inputs=inputs, dtype=dtype)
            return self._each_agent(one, params, (obs, 1), (carry, 0), (start, 1))

        def torso(obs: PyTree) -> PyTree:
            x = jax.tree.map(lambda x: x.astype("float32" if self.own else dtype), inputs(obs))
            return self._apply("torso", params, x) if self.torso else x

        x = unfold(_in_slices(torso, fold(obs)), len(start))
        if self.is_own:
            run = self.at_once if self.has_sequence and len(start) > 1 else self.stepwise
            return run(params, carry, x, start)[::-1] if self.memory else (x, ())
        features, carries = _flat(main(x), 2), ()
        if self.memory:
            carries, features = self._apply("memory", params, carry, features.astype(dtype), start)
        return (features, further(x)) if further(x) else features, carries

    def stepwise(self, params: PyTree, carry: PyTree, x: PyTree, start: Array) -> tuple:
        """The carries and outputs [L, B, ...] of a user's memory, one step at a time."""

        def remember(carry: PyTree, now: tuple[PyTree, Array]) -> tuple[PyTree, tuple]:
            x, start = now
            carry, y = self._apply("memory", params, select(start, zeros_like(carry), carry), x)
            return carry, (carry, y)

        return jax.lax.scan(remember, carry, (x, start))[1]

    def at_once(self, params: PyTree, carry: PyTree, x: PyTree, start: Array) -> tuple:
        """The same, by its `sequence` method."""
        one = functools.partial(self.memory.apply, {"params": params["memory"]}, method="sequence")
        return jax.vmap(one, (0, 1, 1), 1)(carry, x, start)

    def outputs(self, params: PyTree, features: PyTree) -> Array:
        """[L, B, outputs]."""
        if self.agents > 1:
            return self._each_agent(Network.outputs, params, (features, 1))
        features = main(features)
        if self.is_own:
            return features.reshape(*features.shape[:2], -1).astype(jnp.float32)
        rows = fold(features).astype(jnp.float32)  # ratios and values need its precision
        rows = self._apply("head_hidden", params, rows) if self.head_hidden else rows
        return unfold(self._apply("head", params, rows), len(features))

    def _each_agent(self, method: Callable, params: PyTree, *args: tuple[PyTree, int]) -> PyTree:
        """`method` for each agent's rows. Each argument comes with its axis of rows."""

        def apart(tree: PyTree, axis: int) -> PyTree:
            return jax.tree.map(
                lambda x: x.reshape(*x.shape[:axis], -1, self.agents, *x.shape[axis + 1 :]), tree
            )

        one = functools.partial(method, dataclasses.replace(self, agents=1))
        mapped = jax.vmap(one, (0, *(axis + 1 for _, axis in args)), 2)
        found = mapped(params, *(apart(*each) for each in args))
        return jax.tree.map(lambda x: x.reshape(len(x), -1, *x.shape[3:]), found)

    def _apply(self, name: str, params: PyTree, *args: PyTree) -> PyTree:
        apply = functools.partial(getattr(self, name).apply, {"params": params[name]})
        return jax.vmap(apply)(*args) if name in self.own else apply(*args)
