"""Terms that are added to PPO's loss. A new built-in one goes into `LossTerms`.

The native kernels know only the plain loss, so a learner with any of these takes XLA. An
extension's loss is the exception, as long as it does not read the agent.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp

from purejaxppo import devices
from purejaxppo.algorithms.priors import Priors
from purejaxppo.config.config import Config
from purejaxppo.maths.statistics import masked_mean
from purejaxppo.speed.keys import derive
from purejaxppo.types import Array, Batch, Outputs, PyTree, Scalars

# (params, minibatch, outputs, key) -> (a scalar loss, scalar metrics for `metrics.info`)
LossTerm = Callable[[PyTree, Batch, Outputs, Array], tuple[Array, Mapping[str, Array]]]

STANDARD_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
NETWORK_NORMS = {"actor": "actor_grad_norm", "critic": "critic_grad_norm"}
GRAD_NORMS = ("grad_norm", *NETWORK_NORMS.values())


@dataclasses.dataclass(frozen=True)
class LossTerms:
    """Each term is a method that takes the settings, and then what a `LossTerm` takes."""

    cfg: Config
    priors: Priors | None
    extra_loss: LossTerm | None

    def on(self) -> dict[str, Callable]:
        """The terms that are on, each by the name that turns it on."""
        terms: dict[str, Callable] = {}
        if self.cfg.explore_coef is not None:
            terms["explore_coef"] = self._exploration
        if self.extra_loss is not None:
            terms["your own extra_loss"] = self._own
        return terms

    def bound(self, settings: Scalars) -> tuple[LossTerm, ...]:
        """Those terms, with one update's settings."""
        return tuple(functools.partial(term, settings) for term in self.on().values())

    def _exploration(
        self, settings: Scalars, params: PyTree, batch: Batch, outputs: Outputs, key: Array
    ) -> tuple[Array, Scalars]:
        """explore_coef · KL(policy‖prior), on the steps before a labelled ending."""
        assert self.priors is not None
        assert batch.prior is not None
        kl = masked_mean(self.priors.kl(outputs.dist, batch.prior), batch.mask)
        return settings["explore_coef"] * kl, {"explore_kl": kl}

    def _own(
        self, settings: Scalars, params: PyTree, batch: Batch, outputs: Outputs, key: Array
    ) -> tuple[Array, Scalars]:
        """extra_coef · extra_loss."""
        assert self.extra_loss is not None
        loss, metrics = checked_loss("extra_loss", self.extra_loss(params, batch, outputs, key))
        if clash := set(metrics) & {*STANDARD_METRICS, *GRAD_NORMS, "lr"}:
            raise ValueError(f"extra_loss reports {sorted(clash)}, a standard name: rename it.")
        return settings.get("extra_coef", 1.0) * loss, {"extra_loss": loss, **metrics}


def added_up(
    terms: Sequence[LossTerm], params: PyTree, batch: Batch, outputs: Outputs, key: Array
) -> tuple[Array | float, Scalars]:
    """The sum of the terms, and all their metrics. Each gets a key of its own."""
    found = [term(params, batch, outputs, derive(key, i)) for i, term in enumerate(terms)]
    metrics = {name: x for _, reported in found for name, x in reported.items()}
    return sum((loss for loss, _ in found), 0.0), metrics


def checked_loss(source: str, result: object) -> tuple[Array, Scalars]:
    """What a user's loss returned, or an error that names `source`."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise ValueError(f"{source} must return (loss, metrics), where metrics is a dict.")
    return scalars(source, {"loss": result[0]})["loss"], scalars(source, result[1])


def scalars(source: str, values: Mapping[str, Array]) -> Scalars:
    """A user's metrics as float32, averaged over the devices, each of which saw its own samples."""
    for name, value in values.items():
        if jnp.shape(value) != ():
            raise ValueError(
                f"{source}'s {name} has shape {jnp.shape(value)}; it must be a scalar."
            )
    return devices.mean({name: jnp.asarray(value, jnp.float32) for name, value in values.items()})
