"""One run over several devices: each steps its share of the instances, and all learn as one."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from purejaxppo.devices import AXIS
from purejaxppo.train.learner import Learner
from purejaxppo.train.state import Episodes, State
from purejaxppo.types import Metrics, Rollout


def _specs(kind: type, default: P, **others: P) -> Any:
    return kind(**dict.fromkeys(kind.__dataclass_fields__, default) | others)  # type: ignore[attr-defined]


STATE = _specs(State, P(), episodes=_specs(Episodes, P(AXIS), taken=P(None, AXIS)))
_ROLLOUT = _specs(Rollout, P(None, AXIS), carry=P(AXIS), report=P())


class ShardedLearner(Learner):
    """The same two halves, each under `shard_map`. `devices` makes their sums global."""

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(jax.devices()[: self.cfg.num_devices]), (AXIS,))

    def collect(self, state: State) -> tuple[State, Rollout]:
        return self._on_each(super().collect, (STATE,), (STATE, _ROLLOUT))(state)

    def update(self, state: State, rollout: Rollout) -> tuple[State, Metrics]:
        return self._on_each(super().update, (STATE, _ROLLOUT), (STATE, P()))(state, rollout)

    def _on_each(self, function: Callable, given: Any, returned: Any) -> Callable:
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=given, out_specs=returned, check_vma=False
        )


def check_devices(wanted: int) -> None:
    if wanted > jax.device_count():
        raise ValueError(
            f"num_devices={wanted} is not allowed: JAX has {jax.device_count()}. Lower it, or on a "
            f"CPU set JAX_NUM_CPU_DEVICES={wanted} before Python starts."
        )
