"""Learning from a teacher on the student's own rollouts (Schmitt et al., arXiv 1803.03835)."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.config.built_ins import check_fields
from purejaxppo.envs.actions import unit_ends
from purejaxppo.extensions.common import mean
from purejaxppo.networks.policy import Policy
from purejaxppo.types import Batch, Outputs, Rollout


@struct.dataclass
class Distill:
    """The loss gains coef · KL(teacher‖student).

    The teacher takes its own keys of the observation, so it may see what the student cannot. Where
    the student has a `History` of a key and the teacher had none, it takes the newest entry. Where
    their bounds differ, it teaches the same action in the environment's units.

    Attributes:
        teacher: a trained policy, with the student's kind of action distribution.
        coef: the term's weight.
    """

    teacher: Policy = struct.field(kw_only=True)
    coef: float = 1.0

    def __post_init__(self) -> None:
        check_fields(self)

    def init(self, key: jax.Array, rollout: Rollout) -> tuple[None, Any]:
        """The state is the teacher's memory, if it has one."""
        if not isinstance(self.teacher, Policy):
            raise ValueError(f"Distill's teacher must be a policy, not {type(self.teacher)}.")
        rows, memory = rollout.reward.shape[1], self.teacher.initial_carry()["actor"]
        return None, jax.tree.map(lambda x: jnp.broadcast_to(x, (rows, *x.shape)), memory)

    def on_batch(self, params: None, memory: Any, batch: Batch, policy: Policy) -> tuple:
        obs = _as_seen(self.teacher.example_obs(), batch.obs)
        dist, memory = self.teacher.dists(
            obs, memory, batch.start, batch.action_mask, batch.happened
        )
        theirs, ours = (jax.tree.map(jnp.shape, x) for x in (dist, batch.dist))
        if theirs != ours:
            raise ValueError(f"Distill's teacher acts by {theirs}, but the student by {ours}.")
        if self.teacher.model.actions.discrete != policy.model.actions.discrete:
            raise ValueError("Distill's teacher numbers its choices otherwise than the student.")
        if hasattr(dist, "box"):
            dist = dist.replace(box=_rescaled(dist.box, self.teacher.bounds, policy.bounds))
        elif policy.bounds is not None:
            dist = _rescaled(dist, self.teacher.bounds, policy.bounds)
        return memory, batch.replace(extras={"teacher": dist}), {}

    def loss(
        self, params: None, memory: Any, batch: Batch, outputs: Outputs, key: jax.Array
    ) -> tuple[jax.Array, dict]:
        kl = mean(batch.extras["teacher"].kl(outputs.dist), batch.mask)
        return self.coef * kl, {"kl": kl}


def _rescaled(dist: Any, theirs: Any, ours: Any) -> Any:
    """A Box's distribution on our unit scale, with the same mode and spread in the task's units."""
    (start, end), (our_start, our_end) = unit_ends(*theirs), unit_ends(*ours)
    action = jnp.clip((start + end + dist.unit(dist.mode()) * (end - start)) / 2, *theirs)
    mode = (2 * action - our_start - our_end) / (our_end - our_start)
    moved = dist.moved(mode, (end - start) / (our_end - our_start))
    same = (theirs[0] == ours[0]) & (theirs[1] == ours[1])
    return jax.tree.map(lambda old, new: jnp.where(same, old, new), dist, moved)


def _as_seen(example: Any, obs: Any) -> Any:
    """What the teacher needs of `obs` [T, B, ...]."""
    if isinstance(example, dict) and isinstance(obs, dict) and set(example) <= set(obs):
        return {name: _as_seen(x, obs[name]) for name, x in example.items()}
    if not isinstance(example, dict) and not isinstance(obs, dict):
        if example.shape == obs.shape[2:]:
            return obs
        if example.shape == obs.shape[3:]:
            return obs[:, :, -1]
    wanted, found = jax.tree.map(jnp.shape, example), jax.tree.map(lambda x: x.shape[2:], obs)
    raise ValueError(f"Distill's teacher needs observations of shape {wanted}, not {found}.")
