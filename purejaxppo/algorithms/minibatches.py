"""Minibatches are [L, B] sequences: whole ones with a memory, and of length 1 without."""

import dataclasses

import jax
import jax.numpy as jnp

from purejaxppo.devices import own_key
from purejaxppo.speed.shuffle import permutations
from purejaxppo.trees import add_axis, fold, take
from purejaxppo.types import Array, Batch


@dataclasses.dataclass(frozen=True)
class Minibatches:
    """How a batch is divided."""

    count: int
    sequences: bool
    together: int = 1  # so many neighbouring rows stay so, as agents with their own parameters must

    def orders(self, key: Array, epochs: int, batch: Batch) -> Array:
        """Indices [epochs, count, size]. Every epoch holds each sample once, in a fresh order."""
        total = batch.mask.shape[1] if self.sequences else batch.mask.size
        order = permutations(own_key(key), epochs, total // self.together)
        if self.together > 1:
            order = order[..., None] * self.together + jnp.arange(self.together)
        return order.reshape(epochs, self.count, -1)

    def __call__(self, key: Array, batch: Batch) -> Batch:
        """One epoch's minibatches, stacked along a first axis to scan over."""
        order = self.orders(key, 1, batch)[0]
        return jax.vmap(lambda index: take_minibatch(batch, index, self.sequences))(order)


def take_minibatch(batch: Batch, index: Array, sequences: bool) -> Batch:
    """Gathered when needed, which spares a shuffled copy of the rollout."""
    steps = batch.replace(carry=None)
    if sequences:
        return take(steps, (slice(None), index)).replace(carry=take(batch.carry, index))
    return add_axis(take(fold(steps), index)).replace(carry=batch.carry)
