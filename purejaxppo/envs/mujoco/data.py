"""`Data`: the state of one simulation, which means the same on each engine."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.adapter import Simulation
from purejaxppo.types import Array

# In the order of `mj_getState`.
STATE = """
    time qpos qvel act history qacc_warmstart ctrl qfrc_applied xfrc_applied eq_active mocap_pos
    mocap_quat userdata plugin_state
""".split()  # noqa: SIM905
COMPUTED = """
    sensordata xpos xquat xmat site_xpos site_xmat geom_xpos subtree_com cvel actuator_force
    qfrc_actuator
""".split()  # noqa: SIM905
FIELDS = STATE + COMPUTED


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Data(Simulation):
    """It has the fields of MuJoCo's `MjData` that `FIELDS` names, with rotations as [3, 3].

    As after `mj_step`, what is computed describes the moment before the last substep. All lie in
    one array, since XLA would compile and launch kernels to move each of many.
    """

    values: Array
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(repr=False, metadata={"static": True})

    @classmethod
    def at_rest(cls, model: mujoco.MjModel, keyframe: int | None = None) -> Self:
        """The model's first state or a keyframe's, with nothing computed yet."""
        data = mujoco.MjData(model)
        if keyframe is not None:
            mujoco.mj_resetDataKeyframe(model, data, keyframe)
        each = {name: np.asarray(getattr(data, name)) for name in FIELDS}
        each |= {name: each[name].reshape(-1, 3, 3) for name in ("xmat", "site_xmat")}
        values = np.concatenate([x.ravel() for x in each.values()])
        return cls(jnp.asarray(values, float), tuple(x.shape for x in each.values()))

    def holding(self, fields: Mapping[str, Array]) -> Self:
        """With all new values, by name."""
        values = jnp.concatenate([fields[name].ravel() for name in FIELDS], dtype=self.values.dtype)
        return type(self)(values, self.shapes)

    def replace(self, **state: Any) -> Self:
        """With other values for parts of the state. A scalar fills a part."""
        values = self.values
        for name, value in state.items():
            if name not in STATE:
                raise unknown_name("part of the state", name, STATE)
            (place, shape), value = self._place(name), jnp.asarray(value, values.dtype)
            if value.shape not in ((), shape):
                raise ValueError(f"{name} has shape {value.shape}, but this model's has {shape}.")
            values = jnp.asarray(values).at[place].set(value.ravel())
        return type(self)(values, self.shapes)

    @property
    def state_size(self) -> int:
        return self._place(COMPUTED[0])[0].start

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(str(unknown_name("field of data", name, FIELDS)))
        place, shape = self._place(name)
        value = self.values[..., place].reshape(self.values.shape[:-1] + shape)
        return value != 0 if name == "eq_active" else value

    def _place(self, name: str) -> tuple[slice, tuple[int, ...]]:
        number = FIELDS.index(name)
        start, shape = sum(map(math.prod, self.shapes[:number])), self.shapes[number]
        return slice(start, start + math.prod(shape)), shape


def failed_where(failed: Array, tree: Any) -> Any:
    """NaN in every float, which is how a failed simulation shows."""

    def spoilt(x: Array) -> Array:
        return jnp.where(failed, jnp.nan, x) if jnp.issubdtype(x.dtype, jnp.floating) else x

    return jax.tree.map(spoilt, tree)
