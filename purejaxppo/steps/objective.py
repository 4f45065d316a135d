"""The loss on one minibatch, and the figures that are reported with it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.maths import devices, losses
from purejaxppo.maths.keys import streams
from purejaxppo.maths.statistics import masked_mean, standardize
from purejaxppo.parts.policy import Policy
from purejaxppo.parts.priors import Priors
from purejaxppo.settings.config import Config
from purejaxppo.types import Array, Batch, Outputs, PyTree, Scalars

ExtraLoss = Callable[[PyTree, Batch, Outputs, Array], tuple[Array, Mapping[str, Array]]]


class Terms(NamedTuple):
    """The parts of the loss. What an update rule does not use is never computed."""

    actor: Array
    critic: Array
    extra: Array | float
    kl: Array  # analytic, KL(old‖new)
    value_loss: Array  # `metrics` has it too, but cannot give it without running the actor
    metrics: Scalars

    @property
    def total(self) -> Array:
        return self.actor + self.critic + self.extra


class Objective(struct.PyTreeNode):
    cfg: Config = struct.field(pytree_node=False)
    settings: Scalars
    policy: Policy
    priors: Priors | None = struct.field(pytree_node=False)
    extra_loss: ExtraLoss | None = struct.field(pytree_node=False)

    def outputs(self, params: PyTree, batch: Batch) -> Outputs:
        return self.policy.replace(params=devices.shared(params)).outputs(batch)

    def terms(self, params: PyTree, batch: Batch, key: Array) -> Terms:
        settings, clip = self.settings, self.settings.get("clip_eps")
        entropy_key, extra_key = streams(devices.own_key(key), 2)
        params = devices.shared(params)
        if self.cfg.normalize_advantages == "minibatch":
            batch = batch.replace(advantage=standardize(batch.advantage, batch.mask))

        def mean(x: Array) -> Array:
            return masked_mean(x, batch.mask)

        outputs = self.policy.replace(params=params).outputs(batch)
        # Masked here too: a sample that does not count must not reach the gradient as 0 · inf.
        log_ratio = jnp.where(batch.mask, outputs.dist.log_prob(batch.action) - batch.log_prob, 0.0)
        ratio = jnp.exp(log_ratio)
        loss_clip = clip if self.cfg.algorithm == "ppo" else None
        value_clip = settings.get("value_clip")
        each = {
            "policy_loss": losses.policy_loss(ratio, batch.advantage, loss_clip),
            "entropy": outputs.dist.entropy(entropy_key),
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": jnp.abs(ratio - 1) > (jnp.inf if clip is None else clip),
        }

        actor = each["policy_loss"]
        if "ent_coef" in settings:
            actor -= settings["ent_coef"] * each["entropy"]
        if self.priors is not None and batch.prior is not None:
            each["explore_kl"] = self.priors.kl(outputs.dist, batch.prior)
            actor += settings["explore_coef"] * each["explore_kl"]
        # Targets bootstrap from an inactive agent's value too, so the critic must learn it.
        errors = losses.value_loss(outputs.value, batch.value, batch.target, value_clip)
        value_loss = masked_mean(errors, batch.valid)
        critic = settings["vf_coef"] * value_loss
        if "critic_l2" in settings:
            squares = sum(jnp.square(x).sum() for x in jax.tree.leaves(params["critic"]))
            critic += settings["critic_l2"] * squares

        metrics = masked_mean(jax.lax.stop_gradient(each), batch.mask)
        metrics["value_loss"] = jax.lax.stop_gradient(value_loss)
        extra: Array | float = 0.0
        if self.extra_loss is not None:
            extra, reported = _checked(self.extra_loss(params, batch, outputs, extra_key))
            if clash := set(reported) & {*metrics, "grad_norm", "lr"}:
                raise ValueError(f"extra_loss reports {sorted(clash)}, a standard name: rename it.")
            metrics |= {"extra_loss": extra, **reported}
            if "extra_coef" in settings:
                extra *= settings["extra_coef"]
        kl = mean(batch.dist.kl(outputs.dist))
        return Terms(mean(actor), critic, extra, kl, value_loss, metrics)


def _checked(result: object) -> tuple[Array, Scalars]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise ValueError("extra_loss must return (loss, metrics), where metrics is a dict.")
    return scalars("extra_loss", {"loss": result[0]})["loss"], scalars("extra_loss", result[1])


def scalars(source: str, values: Mapping[str, Array]) -> Scalars:
    for name, value in values.items():
        if jnp.shape(value) != ():
            raise ValueError(
                f"{source}'s {name} has shape {jnp.shape(value)}; it must be a scalar."
            )
    # A user's code sees only its own device's samples.
    return devices.mean({name: jnp.asarray(value, jnp.float32) for name, value in values.items()})
