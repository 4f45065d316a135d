"""The loss on one minibatch, and the figures that are reported with it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from purejaxppo.maths import losses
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
    metrics: Scalars
    info: Scalars  # for `metrics.info`

    @property
    def total(self) -> Array:
        return self.actor + self.critic + self.extra


@dataclasses.dataclass(frozen=True)
class Objective:
    cfg: Config
    settings: Scalars
    policy: Policy
    priors: Priors | None
    extra_loss: ExtraLoss | None

    def outputs(self, params: PyTree, batch: Batch) -> Outputs:
        return self.policy.replace(params=params).outputs(batch)

    def terms(self, params: PyTree, batch: Batch, key: Array) -> Terms:
        settings, clip = self.settings, self.settings.get("clip_eps")
        entropy_key, extra_key = jax.random.split(key)
        if self.cfg.normalize_advantages == "minibatch":
            batch = batch.replace(advantage=standardize(batch.advantage, batch.mask))

        def mean(x: Array) -> Array:
            return masked_mean(x, batch.mask)

        outputs = self.outputs(params, batch)
        # Masked here too: a sample that does not count must not reach the gradient as 0 · inf.
        log_ratio = jnp.where(batch.mask, outputs.dist.log_prob(batch.action) - batch.log_prob, 0.0)
        ratio = jnp.exp(log_ratio)
        loss_clip = clip if self.cfg.algorithm == "ppo" else None
        policy_loss = mean(losses.policy_loss(ratio, batch.advantage, loss_clip))
        value_loss = mean(
            losses.value_loss(outputs.value, batch.value, batch.target, settings.get("value_clip"))
        )
        entropy = mean(outputs.dist.entropy(entropy_key))

        actor, critic, info = policy_loss, settings["vf_coef"] * value_loss, {}
        if "ent_coef" in settings:
            actor -= settings["ent_coef"] * entropy
        if self.priors is not None:
            info["explore_kl"] = mean(self.priors.kl(outputs.dist, batch.prior))
            actor += settings["explore_coef"] * info["explore_kl"]
        if "critic_l2" in settings:
            squares = sum(jnp.square(x).sum() for x in jax.tree.leaves(params["critic"]))
            critic += settings["critic_l2"] * squares
        extra: Array | float = 0.0
        if self.extra_loss is not None:
            extra, reported = _checked(self.extra_loss(params, batch, outputs, extra_key))
            info.update(reported)

        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": mean(ratio - 1 - log_ratio),
            "clip_fraction": mean(jnp.abs(ratio - 1) > (jnp.inf if clip is None else clip)),
        }
        return Terms(actor, critic, extra, mean(batch.dist.kl(outputs.dist)), metrics, info)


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
    return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}
