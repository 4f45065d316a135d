"""`Fleet`: some runs of one learner that go on together, and the compiled programs that move them.

States stay on the devices, with a first axis of runs. All else comes back as NumPy arrays.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from purejaxppo.host import memory
from purejaxppo.host.saving.arrays import Arrays, filled, flattened
from purejaxppo.maths.trees import add_axis
from purejaxppo.parts.policy import Policy
from purejaxppo.train.canonical import from_canonical, to_canonical
from purejaxppo.train.chunks import advance
from purejaxppo.train.learner import Learner
from purejaxppo.train.loop import make_evaluator
from purejaxppo.train.state import State
from purejaxppo.types import Evaluation, Metrics, PyTree

_RUNS = "runs"


class Fleet:
    def __init__(
        self, learner: Learner, env: Any, size: int, *, varying: Collection[str] = ()
    ) -> None:
        """`varying` names the settings and environment parameters that differ between the runs."""
        self.learner, self.size, self._varying = learner, size, varying
        self.evaluator = make_evaluator(learner, env)
        self.width = -(-size // len(jax.local_devices()))  # runs on each device
        self.devices = jax.local_devices()[: -(-size // self.width)]
        self._mesh = Mesh(np.array(self.devices), (_RUNS,))
        self._rows = self.width * len(self.devices)  # spare ones repeat the last run
        self._state_sharding = self._sharding = NamedSharding(self._mesh, P(_RUNS))

        self._one_init = jax.jit(
            lambda key, overrides, policy: learner.init(key, **overrides, init_policy=policy)
        )
        self.like = self._one_init.eval_shape(jax.eval_shape(jax.random.key, 0), {}, None)
        self._init = jax.jit(self._each(self._started), out_shardings=self._state_sharding)
        self._evaluate = jax.jit(self._evaluated, static_argnums=1)
        self._policies = jax.jit(self._each(lambda state: flattened(learner.policy(state))))
        self._saved = jax.jit(self._each(lambda state: flattened(to_canonical(learner, state))))

    # Memory

    @property
    def least_memory(self) -> int:
        """Bytes on each device: a floor, known at once."""
        return self.width * memory.least_needed(self.learner, self.like)

    @property
    def memory(self) -> int:
        """Bytes on each device, from the compiled program. Asking compiles it."""
        return memory.needed(self._advance)

    # Training

    def init(
        self,
        seeds: Sequence[int],
        overrides: Mapping[str, Any] | None = None,
        init_policy: Policy | None = None,
    ) -> State:
        """Each array in `overrides` has a row for each seed."""
        own = self._padded((np.array(seeds, np.int32), overrides or {}))
        return self._init(own, jax.device_get(init_policy))

    def advance(self, state: State, count: int) -> tuple[State, Metrics]:
        """`count` updates, and their metrics as [runs, count]."""
        state, rows = self._advance(state, np.int32(count))
        return state, jax.tree.map(lambda x: x[:, :count].copy(), self._fetched(rows)).open()

    def evaluate(self, state: State, deterministic: bool = True) -> Evaluation:
        return self._fetched(self._evaluate(state, deterministic))

    def diverged(self, state: State) -> np.ndarray:
        """The rows of the runs that have."""
        return np.flatnonzero(self._fetched(state.diverged))

    # Saving

    def policies(self, state: State) -> Arrays:
        return self._fetched(self._policies(state))

    def saved(self, state: State) -> Arrays:
        return self._fetched(self._saved(state))

    def restored(self, arrays: Arrays) -> State:
        """The inverse of `saved`."""
        like = jax.eval_shape(functools.partial(to_canonical, self.learner), self.like)
        restore = self._each(lambda arrays: from_canonical(self.like, filled(like, arrays)))
        return jax.jit(restore, out_shardings=self._state_sharding)(self._padded(arrays))

    @functools.cached_property
    def for_user(self) -> Callable[[State], tuple[State, Policy]]:
        """The state and its policy as `make_train` gives them: under `vmap`, for several runs."""
        both = self._each(lambda state: (state, self.learner.policy(state)))
        wanted = slice(self.size) if self.size > 1 else 0
        return jax.jit(lambda state: jax.tree.map(lambda x: x[wanted], both(state)))

    # The programs

    def _started(self, own: tuple, init_policy: Policy | None) -> State:
        return self._one_init(jax.random.key(own[0]), own[1], init_policy)

    def _evaluated(self, state: State, deterministic: bool) -> Evaluation:
        return self._each(lambda state: self.evaluator(state, deterministic))(state)

    @functools.cached_property
    def _advance(self) -> jax.stages.Compiled:
        states = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self._rows, *x.shape), x.dtype), self.like
        )
        program = jax.jit(
            self._each(functools.partial(advance, self.learner)),
            in_shardings=(self._state_sharding, None),
            out_shardings=(self._state_sharding, self._sharding),
        )
        return program.lower(states, np.int32(0)).compile()

    def _each(self, function: Callable) -> Callable:
        """`function(own, *shared)` for each run, where only `own` has an axis of runs."""

        def on_device(own: PyTree, shared: tuple) -> PyTree:
            if self.width == 1:  # vmap would turn every branch into a select
                return add_axis(function(_first(own), *shared))
            own, axes = self._unbatched(own) if isinstance(own, State) else (own, 0)
            return jax.vmap(lambda own: function(own, *shared), (axes,))(own)

        spread: Callable = on_device
        if len(self.devices) > 1:
            specs: dict[str, Any] = {"in_specs": (P(_RUNS), P()), "out_specs": P(_RUNS)}
            spread = jax.shard_map(on_device, mesh=self._mesh, **specs, check_vma=False)
        return lambda own, *shared: spread(own, shared)

    def _unbatched(self, state: State) -> tuple[State, State]:
        """`state` with one copy of what all runs share, as in `vmap(train)`, and its axes."""
        axes = jax.tree.map(lambda _: 0, state).replace(
            update=None,
            **{
                field: {k: 0 if k in self._varying else None for k in getattr(state, field)}
                for field in ("settings", "env_params")
            },
        )
        return jax.tree.map(lambda x, axis: x if axis == 0 else x[0], state, axes), axes

    def _padded(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[np.minimum(np.arange(self._rows), len(x) - 1)], tree)

    def _fetched(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[: self.size], jax.device_get(tree))


def _first(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[0], tree)
