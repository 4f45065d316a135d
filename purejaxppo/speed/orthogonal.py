"""Random orthogonal matrices, all of a model's at once and without a QR decomposition.

Under vmap, jaxlib 0.10's QR waits for other threads of the pool that it runs in. Two at once, such
as the actor's and the critic's, deadlock a machine with two cores. One draw and one loop for many
matrices also compile several times faster than a draw and a QR for each.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.types import Array

_STEPS = 40  # each multiplies a small singular value by 1.5
_PADDED = 64  # sides up to this are padded to it, so that small matrices share one loop


def orthogonal_matrices(key: Array, shapes: Sequence[tuple[int, int]]) -> list[Array]:
    """Uniform among the matrices with orthonormal rows, or columns where those are fewer.

    Newton-Schulz iteration takes a Gaussian matrix to its polar factor, which is so distributed.
    """
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        groups[max(*shape, _PADDED), max(min(shape), _PADDED)].append(index)

    def step(_: Array, x: Array) -> Array:
        # With the transpose folded into it, a CPU's product would round by the number of cores.
        with jax.default_matmul_precision("highest"):
            return 1.5 * x - 0.5 * x @ (jax.lax.optimization_barrier(x.mT) @ x)

    total = sum(long * short * len(members) for (long, short), members in groups.items())
    unused, found = jax.random.normal(key, (total,), jnp.float32), {}
    for (long, short), members in groups.items():
        sides = np.array([sorted(shapes[index], reverse=True) for index in members])
        rows, columns = sides.T[..., None, None]
        inside = (jnp.arange(long)[:, None] < rows) & (jnp.arange(short) < columns)
        noise, unused = unused[: inside.size].reshape(inside.shape), unused[inside.size :]
        # Scaled to well under the largest singular value at which the iteration converges, √3.
        x = jnp.where(inside, noise, 0.0) / (math.sqrt(long) + math.sqrt(short) + 4)
        x = jax.lax.fori_loop(0, _STEPS, step, x)
        for place, (index, (rows, columns)) in enumerate(zip(members, sides, strict=True)):
            tall = x[place, :rows, :columns]
            found[index] = tall if tall.shape == shapes[index] else tall.T
    return [found[index] for index in range(len(shapes))]
