"""The GRU, the LSTM and the minimal GRU, over whole sequences.

The first two have the parameters of Flax's `GRUCell` and `OptimizedLSTMCell`. Each layer maps its
carry [B, H], inputs [L, B, F] and `start` [L, B] to its carry after every step, [L, B, H]. Products
have the precision of the inputs, and the gates and the carry are always float32.

This has a twin in `kernels/cpp/cells.h`. Before you edit it, read `kernels/twins.py`.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.speed.recurrence import Inputs, State, Weights, gated_scan, linear_scan, shares
from purejaxppo.types import Array, PyTree

_LONGEST = 128  # steps that a minimal GRU's slowest unit remembers at first


class Memory(nn.Module):
    """A stack of layers of one kind: "gru", "lstm" or "mingru"."""

    kind: str
    size: int
    layers: int

    def initialize_carry(self, key: Array, input_shape: tuple[int, ...]) -> PyTree:
        zeros = jnp.zeros(self.size, jnp.float32)
        return ((zeros, zeros) if self.kind == "lstm" else zeros,) * self.layers

    @nn.compact
    def __call__(self, carry: PyTree, x: Array, start: Array) -> tuple[PyTree, Array]:
        """The carry after every step, and the last layer's outputs [L, B, H]."""
        layer, name = CELLS[self.kind]
        carries, dtype = [], x.dtype
        for i, state in enumerate(carry):
            carries.append(layer(self.size, name=f"{name}_{i}")(state, x.astype(dtype), start))
            x = jax.tree.leaves(carries[-1])[-1]
        return tuple(carries), x


class _Layer(nn.Module):
    size: int

    def weights(self, x: Array, inputs: int, **biases: np.ndarray | float | None) -> Weights:
        """The named gates' kernels side by side, and their biases, in the type of x.

        Each name comes with its first bias, or None if it has none. `Model.init` fills the kernels.
        """

        def first(bias: np.ndarray | float | None) -> dict[str, Array]:
            own = {} if bias is None else {"bias": jnp.full(self.size, bias, jnp.float32)}
            return own | {"kernel": jnp.zeros((inputs, self.size), jnp.float32)}

        gates = [self.variable("params", name, first, bias).value for name, bias in biases.items()]
        kernel = jnp.concatenate([gate["kernel"] for gate in gates], axis=1)
        bias = jnp.concatenate([gate.get("bias", np.zeros(self.size, "float32")) for gate in gates])
        return kernel.astype(x.dtype), bias.astype(x.dtype)


class _GRU(_Layer):
    """h = (1 - z) n + z h', where n = tanh(x Wn + bn + r (h' Un + cn)) and r and z are gates."""

    @nn.compact
    def __call__(self, state: Array, x: Array, start: Array) -> Array:
        direct = self.weights(x, x.shape[-1], **{"ir": 0, "iz": 0, "in": 0})
        recurrent = self.weights(x, self.size, hr=None, hz=None, hn=0)
        return gated_scan(_gru_gates, direct, recurrent, x, (state,), start)[0]


def _gru_gates(inputs: Inputs, product: Array, state: Array) -> State:
    (xr, xz, xn), (hr, hz, hn) = inputs, jnp.split(product, 3, -1)
    z = nn.sigmoid(xz + hz)
    return ((1 - z) * nn.tanh(xn + nn.sigmoid(xr + hr) * hn) + z * state,)


class _LSTM(_Layer):
    """c = f c' + i g and h = o tanh(c), where i, f, g and o read x and h'. The carry is (c, h)."""

    @nn.compact
    def __call__(self, state: State, x: Array, start: Array) -> State:
        direct = self.weights(x, x.shape[-1], **dict.fromkeys(("ii", "if", "ig", "io")))
        # The forget gate starts open, or it forgets before it learns.
        recurrent = self.weights(x, self.size, hi=0, hf=1, hg=0, ho=0)
        return gated_scan(_lstm_gates, direct, recurrent, x, tuple(state), start)


def _lstm_gates(inputs: Inputs, product: Array, cell: Array) -> State:
    i, f, g, o = map(jnp.add, inputs, jnp.split(product, 4, -1))
    cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * nn.tanh(g)
    return cell, nn.sigmoid(o) * nn.tanh(cell)


class _MinGRU(_Layer):
    """h = (1 - z) h' + z c, where z = σ(x Wz + bz) and c = x Wc + bc (arXiv 2410.01201)."""

    @nn.compact
    def __call__(self, state: Array, x: Array, start: Array) -> Array:
        # A unit remembers for about 1 / z steps. With no bias, all would forget half at each one.
        bias = -np.log(np.geomspace(1, _LONGEST, self.size))
        gate, candidate = shares(x, self.weights(x, x.shape[-1], gate=bias, candidate=0), 2)
        z = nn.sigmoid(gate)
        return linear_scan(1 - z, z * candidate, state, start)


# Each kind's layer, and the name of its parameters.
CELLS = {
    "gru": (_GRU, "GRUCell"),
    "lstm": (_LSTM, "OptimizedLSTMCell"),
    "mingru": (_MinGRU, "MinGRUCell"),
}
