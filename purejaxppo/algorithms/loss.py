"""PPO's loss on one minibatch (Schulman et al., arXiv 1707.06347), and its metrics.

This has a twin in `kernels/cpp/objective.h`. Before you edit it, read `kernels/twins.py`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo import devices
from purejaxppo.algorithms.loss_terms import LossTerm, added_up
from purejaxppo.algorithms.scaling import with_standard_advantages
from purejaxppo.config.config import Config
from purejaxppo.maths.statistics import masked_mean
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import streams
from purejaxppo.speed.products import clip
from purejaxppo.types import Array, Batch, Outputs, PyTree, Scalars


def policy_loss(ratio: Array, advantage: Array, clip_eps: Array | float | None) -> Array:
    """-min(ρA, clip(ρ, 1 - ε, 1 + ε)A) for each sample, or -ρA without a clip."""
    if clip_eps is None:
        return -ratio * advantage
    plain, clipped = ratio * advantage, clip(ratio, 1 - clip_eps, 1 + clip_eps) * advantage
    return -jnp.where(clipped < plain, clipped, plain)


def value_loss(value: Array, old: Array, target: Array, value_clip: Array | float | None) -> Array:
    """½(V - R)² for each sample. With a clip, at least that of a V held near the old one."""
    error = value - target
    if value_clip is not None:
        held = clip(value, old - value_clip, old + value_clip) - target
        error = jnp.where(jnp.abs(held) > jnp.abs(error), held, error)
    return 0.5 * jnp.square(error)


def loss_keys(key: Array) -> list[Array]:
    """From a minibatch's key, that for an estimated entropy, and that for the further terms."""
    return streams(devices.own_key(key), 2)


class Loss(NamedTuple):
    """The loss in its scalar parts, which TRPO takes apart. What is not used is never computed."""

    actor: Array  # policy loss - ent_coef · entropy
    critic: Array  # vf_coef · value loss + critic_l2 · ‖critic‖²
    added: Array | float  # the further terms of `loss_terms.py`, and those of extensions
    kl: Array  # KL(old‖new), for step-size control
    metrics: Scalars

    @property
    def total(self) -> Array:
        """What PPO descends."""
        return self.actor + self.critic + self.added


class Objective(struct.PyTreeNode):
    """One update's loss, as a function of the parameters."""

    cfg: Config = struct.field(pytree_node=False)
    settings: Scalars  # a setting that is off is missing
    policy: Policy  # its statistics stay frozen, and its parameters are replaced
    terms: tuple[LossTerm, ...] = struct.field(pytree_node=False)
    surrogate: Callable | None = struct.field(pytree_node=False)  # an extension's, in place of ours

    def outputs(self, params: PyTree, batch: Batch) -> Outputs:
        """Both networks on a batch [L, B]."""
        return self.policy.replace(params=devices.shared(params)).outputs(batch)

    def __call__(self, params: PyTree, batch: Batch, key: Array) -> Loss:
        """Each part is a mean over those samples of `batch` [L, B] that count."""
        settings, clip_eps = self.settings, self.settings.get("clip_eps")
        entropy_key, terms_key = loss_keys(key)
        params = devices.shared(params)
        batch = with_standard_advantages(self.cfg, "minibatch", batch)
        outputs = self.policy.replace(params=params).outputs(batch)

        # The actor. A sample that does not count must not reach the gradient as 0 · inf.
        log_ratio = jnp.where(batch.mask, outputs.dist.log_prob(batch.action) - batch.log_prob, 0.0)
        ratio = jnp.exp(log_ratio)
        each = {
            "policy_loss": self._policy_loss(ratio, batch.advantage),
            "entropy": outputs.dist.entropy(entropy_key),
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": jnp.abs(ratio - 1) > (jnp.inf if clip_eps is None else clip_eps),
        }
        bonus = settings["ent_coef"] * each["entropy"] if "ent_coef" in settings else 0.0
        actor = masked_mean(each["policy_loss"] - bonus, batch.mask)

        # The critic. Targets bootstrap from an inactive agent's value too, so it must learn that.
        errors = value_loss(outputs.value, batch.value, batch.target, settings.get("value_clip"))
        error = masked_mean(errors, batch.valid)
        critic = settings["vf_coef"] * error
        if "critic_l2" in settings:  # the kernels have this too. New terms go in `loss_terms.py`
            squares = sum(jnp.square(x).sum() for x in jax.tree.leaves(params["critic"]))
            critic += settings["critic_l2"] * squares

        added, reported = added_up(self.terms, params, batch, outputs, terms_key)
        metrics = masked_mean(jax.lax.stop_gradient(each), batch.mask) | {"value_loss": error}
        kl = masked_mean(batch.dist.kl(outputs.dist), batch.mask)
        return Loss(actor, critic, added, kl, metrics | reported)

    def _policy_loss(self, ratio: Array, advantage: Array) -> Array:
        if self.surrogate:
            return -self.surrogate(ratio, advantage)
        is_ppo = self.cfg.algorithm == "ppo"
        return policy_loss(ratio, advantage, self.settings.get("clip_eps") if is_ppo else None)
