"""`ParallelRuns`: some runs of one learner that go on together, and their compiled programs.

States stay on the devices, with a first axis of runs. All else comes back as NumPy arrays.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from purejaxppo.arrays import Arrays, filled, flattened
from purejaxppo.experiments import memory
from purejaxppo.experiments.saving.scoring import Scoring
from purejaxppo.experiments.shelf import Shelf
from purejaxppo.networks.policy import Policy
from purejaxppo.train.chunks import LONGEST_CHUNK, advance
from purejaxppo.train.evaluator import Evaluator
from purejaxppo.train.learner import Learner
from purejaxppo.train.sharding import STATE, ShardedLearner
from purejaxppo.train.state import State
from purejaxppo.trees import add_axis
from purejaxppo.types import Evaluation, Metrics, PyTree

_RUNS = "runs"


class ParallelRuns:
    longest_chunk = LONGEST_CHUNK
    largest_batch: int | None = None  # of a sweep
    keeps_episodes = True  # in the state, so that they can be saved
    shelf: Shelf | None = None  # where the same command has left its programs

    def __init__(
        self,
        learner: Learner,
        evaluator: Evaluator,
        size: int,
        varying: Collection[str] = (),
        width: int | None = None,
    ) -> None:
        """`varying` names the settings and environment parameters that differ between the runs.

        Each device takes `width` runs, or else as few as it can.
        """
        self.learner, self.evaluator, self.size, self._varying = learner, evaluator, size, varying
        if isinstance(learner, ShardedLearner):  # every run is on every device
            self.width, self._rows, self._mesh = size, size, learner.mesh
            state_specs, spec = jax.tree.map(lambda spec: P(None, *spec), STATE), P()
        else:
            self.width = width or -(-size // jax.local_device_count())
            used = jax.local_devices()[: -(-size // self.width)]
            self._rows = self.width * len(used)  # spare ones repeat the last run
            self._mesh = Mesh(np.array(used), (_RUNS,))
            state_specs = spec = P(_RUNS)
        # A sweep may go on with one device, which rounds more like several under `shard_map`.
        self._is_spread = self._rows > self.width or bool(width and learner.cfg.num_devices == 1)
        self.devices = list(self._mesh.devices.flat)
        self._states, self._others = jax.tree.map(
            lambda spec: NamedSharding(self._mesh, spec), (state_specs, spec)
        )

        self._one_init = jax.jit(lambda seed, given: learner.init(jax.random.key(seed), **given))
        self.like = self._one_init.eval_shape(np.int32(0), {"init_policy": None})
        self._init = self._jitted(
            "init",
            lambda own, policy: self._one_init(own[0], own[1] | {"init_policy": policy}),
            self._states,
        )
        self._policies = self._jitted(
            "policies", lambda state: flattened(learner.policy(state)), self._others
        )
        self._saved = self._jitted("saved", flattened, self._others)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self.close(error)

    def close(self, error: BaseException | None = None) -> None:
        """Lets go of any simulators. `error` is what ended the runs."""

    # Bytes on each device

    def least_memory(self) -> int:
        """A floor, which is known at once."""
        return self.width * memory.least_needed(self.learner, self.like)

    def memory(self, evaluating: bool) -> int:
        """From the programs, which this compiles. The quick one is first, for its mistakes."""
        evaluation = memory.needed(self._evaluate) if evaluating else 0
        return max(evaluation, memory.needed(self._advance))

    # Training

    def init(
        self,
        seeds: Sequence[int],
        overrides: Mapping[str, Any] | None = None,
        init_policy: Policy | None = None,
    ) -> State:
        """Each array in `overrides` has a row for each seed."""
        own = self._padded((np.array(seeds, np.int32), overrides or {}))
        if overrides or init_policy is not None:  # which shape the program
            return self._init(own, jax.device_get(init_policy))
        return self._call(self._init, own, None)

    def advance(self, state: State, count: int) -> tuple[State, Metrics]:
        """`count` updates, and their metrics as [runs, count]."""
        state, rows = self._advance(state, np.int32(count))
        return state, jax.tree.map(lambda x: x[:, :count].copy(), self._fetched(rows)).open()

    def evaluate(self, state: State) -> Evaluation:
        return self._fetched(self._evaluate(state))

    def diverged(self, state: State) -> np.ndarray:
        """The rows of the runs that have."""
        return np.flatnonzero(self._fetched(state.diverged))

    # Saving

    def policies(self, state: State) -> Arrays:
        return self._fetched(self._call(self._policies, state))

    def saved(self, state: State) -> Arrays:
        return self._fetched(self._call(self._saved, state))

    def restored(self, arrays: Arrays) -> State:
        """The inverse of `saved`."""
        restore = self._jitted("restore", functools.partial(filled, self.like), self._states)
        return restore(self._padded(arrays))

    @functools.cached_property
    def policy_like(self) -> Policy:
        """The shapes of one run's policy."""
        return jax.eval_shape(self.learner.policy, self.like)

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.policy_like.manner, self.evaluator.opponent, self.evaluator.is_game)

    @functools.cached_property
    def for_user(self) -> Callable[[State], tuple[State, Policy]]:
        """The state and its policy as `make_train` gives them: under `vmap`, for several runs."""
        both = self._each(lambda state: (state, self.learner.policy(state)))
        wanted = slice(self.size) if self.size > 1 else 0
        return jax.jit(lambda state: jax.tree.map(lambda x: x[wanted], both(state)))

    # The programs

    @functools.cached_property
    def _advance(self) -> jax.stages.Compiled:
        function = functools.partial(advance, self.learner)
        return self._compiled(
            self._jitted("advance", function, (self._states, self._others)), np.int32(0)
        )

    @functools.cached_property
    def _evaluate(self) -> jax.stages.Compiled:
        return self._compiled(self._jitted("evaluate", self.evaluator, self._others))

    def _compiled(self, program: Any, *shared: Any) -> jax.stages.Compiled:
        def placed(x: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((self._rows, *x.shape), x.dtype, sharding=sharding)

        states = jax.tree.map(placed, self.like, jax.tree.broadcast(self._states, self.like))
        if self.shelf:
            return self.shelf.compiled(program, states, *shared)
        return program.lower(states, *shared).compile()

    def _call(self, program: Any, *args: Any) -> Any:
        return (self.shelf.compiled(program, *args) if self.shelf else program)(*args)

    def _jitted(self, name: str, function: Callable, shardings: PyTree) -> Any:
        """`name` is for profiles and the compilation cache."""
        program = self._each(function)
        program.__name__ = name
        return jax.jit(program, out_shardings=shardings)

    def _each(self, function: Callable) -> Callable:
        """`function(own, *shared)` for each run, where only `own` has an axis of runs."""

        def on_device(own: PyTree, shared: tuple) -> PyTree:
            if self.width == 1:  # vmap would turn every branch into a select
                return add_axis(function(jax.tree.map(lambda x: x[0], own), *shared))
            own, axes = self._unbatched(own) if isinstance(own, State) else (own, 0)
            return jax.vmap(lambda own: function(own, *shared), (axes,))(own)

        spread: Callable = on_device
        if self._is_spread:
            specs: dict[str, Any] = {"in_specs": (P(_RUNS), P()), "out_specs": P(_RUNS)}
            spread = jax.shard_map(on_device, mesh=self._mesh, **specs, check_vma=False)
        return lambda own, *shared: spread(own, shared)

    def _unbatched(self, state: State) -> tuple[State, State]:
        """`state` with one copy of what all runs share, as in `vmap(train)`, and its axes."""
        # An extension may change any setting, and differently in each run.
        changing = self.learner.hooks.having("on_start", "on_update")
        axes = jax.tree.map(lambda _: 0, state).replace(
            update=None,
            **{
                field: {
                    k: 0 if changing or k in self._varying else None for k in getattr(state, field)
                }
                for field in ("settings", "env_params")
            },
        )
        return jax.tree.map(lambda x, axis: x if axis == 0 else x[0], state, axes), axes

    def _padded(self, tree: PyTree) -> PyTree:
        """Also for fewer runs than `size`."""
        rows = np.arange(self._rows)
        return jax.tree.map(
            lambda x: x if len(x) == len(rows) else x[rows.clip(max=len(x) - 1)], tree
        )

    def _fetched(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[: self.size], jax.device_get(tree))
