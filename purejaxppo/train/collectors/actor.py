"""`Actor`: a policy that acts for some instances, a step at a time, whoever steps them.

N is the instances, and A the agents of each. The networks see them as B = N·A rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.networks.policy import Carry, Policy
from purejaxppo.trees import add_axis, fold, take, unfold
from purejaxppo.types import Array, PyTree


class Seen(NamedTuple):
    """What the agents have before them."""

    obs: PyTree  # [N, A, ...]
    action_mask: Array | None  # [N, A, choices]
    active: Array  # [N, A]
    start: Array  # [N]
    player: Array | None = None  # [N], as in `TimeStep`


class Decision(NamedTuple):
    """Every array is [N, A, ...]. Only training records more than the action."""

    action: PyTree  # as the environment takes it
    sample: Array | None = None
    dist: Any = None  # that it was drawn from
    notes: dict[str, Array] = {}  # noqa: RUF012  # of the actors around this one


class Actor(struct.PyTreeNode):
    """It samples or takes the mode, as the policy's `eval_actions` says."""

    policy: Policy
    seats: int = struct.field(pytree_node=False)  # memories for each instance
    records: bool = struct.field(pytree_node=False)
    noise_correlation: Array | None = None  # only in training

    def initial_memory(self, count: int) -> Carry:
        """For so many instances."""
        return {"actor": initial_carry(self.policy, count * self.seats)["actor"]}

    def noise(self, key: Array, steps: tuple[int, ...], seen: Seen) -> PyTree:
        """For `steps` decisions at once: at each, the generator would cost more than the step."""
        carry = initial_carry(self.policy, seen.active.size)["actor"]
        dist = jax.eval_shape(self.dist, seen, carry)[0]
        noise = dist.noise(key, steps)
        if self.noise_correlation is None or not steps:
            return noise
        return dist.correlated(noise, self.noise_correlation)

    def act(self, seen: Seen, memory: Carry, noise: PyTree) -> tuple[Decision, Carry]:
        dist, carry = self.dist(seen, memory["actor"])
        sample = dist.pick(noise, self.policy.eval_actions)
        decision = Decision(self.policy.for_env(dist, sample), *(sample, dist) * self.records)
        return unfold(decision, len(seen.start)), memory | {"actor": carry}

    def dist(self, seen: Seen, carry: PyTree) -> tuple[Any, PyTree]:
        """The action distributions [B], and the actor's carry after them."""
        start = jnp.broadcast_to(seen.start[:, None], seen.active.shape)
        obs, start, mask = add_axis(fold((seen.obs, start, seen.action_mask)))  # sequences of 1
        dist, carry = self.policy.dists(obs, carry, start, mask)
        return take(dist, 0), carry


def initial_carry(policy: Policy, rows: int) -> Carry:
    """Both networks' memory at an episode's start, for so many rows."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (rows, *x.shape)), policy.initial_carry())
