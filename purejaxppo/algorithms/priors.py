"""An environment's exploration priors (Roach, arXiv 2108.08265), as one table."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.envs.actions import Actions, BoxActions, DiscreteActions, MixedActions
from purejaxppo.maths.distributions import Beta, Distribution, Gaussian
from purejaxppo.trees import take
from purejaxppo.types import Array


def coming_endings(ending: Array, done: Array, horizon: int) -> Array:
    """For an episode's last `horizon` steps of [T, ...], the label of its ending. Otherwise 0."""

    def step(ahead: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple, Array]:
        ending, done = now
        label, distance = jnp.where(done, ending, ahead[0]), jnp.where(done, 0, ahead[1] + 1)
        return (label, distance), jnp.where(distance < horizon, label, 0)

    nothing = jnp.zeros_like(ending[0])
    return jax.lax.scan(step, (nothing, nothing), (ending, done), reverse=True)[1]


class Priors:
    """`priors` maps each label to a distrax distribution, or to one for each dimension by index."""

    def __init__(self, priors: Mapping[int, Any], actions: Actions) -> None:
        if not all(isinstance(label, int | np.integer) and label > 0 for label in priors):
            raise ValueError(f"exploration_priors needs labels from 1 up, not {list(priors)}.")
        if isinstance(actions, MixedActions):
            raise ValueError("explore_coef has no priors for a Dict or a Tuple of actions.")
        self.labels = np.array(list(priors), np.int32)
        with jax.ensure_compile_time_eval():
            rows = [_row(f"exploration_priors[{k}]", v, actions) for k, v in priors.items()]
            self.table, self.covered = jax.tree.map(lambda *xs: jnp.stack(xs), *rows)

    def kl(self, dist: Distribution, label: Array) -> Array:
        """KL(dist‖the label's prior) over the dimensions it covers; 0 for a label without one."""
        matches = label[..., None] == self.labels
        prior, covered = take((self.table, self.covered), matches.argmax(-1))
        counts = covered & matches.any(-1, keepdims=True)
        return jnp.where(counts, dist.kl_by_dimension(prior), 0.0).sum(-1)


def _row(
    name: str, prior: Any, actions: BoxActions | DiscreteActions
) -> tuple[Distribution, np.ndarray]:
    size = math.prod(actions.shape)
    named = dict(prior) if isinstance(prior, Mapping) else dict.fromkeys(range(size), prior)
    if not set(named) <= set(range(size)):
        raise ValueError(f"{name} names dimensions {list(named)}, but the action has {size}.")

    def column(index: int, shape: tuple[int, ...], *attributes: str) -> list[np.ndarray]:
        """One dimension's parameters. Where it is left free, any valid ones will do."""
        if index not in named:
            return [np.ones(shape, np.float32) for _ in attributes]
        given = named[index]
        if hasattr(given, "reinterpreted_batch_ndims"):  # an Independent
            given = given.distribution
        whole = () if isinstance(prior, Mapping) else (size,)
        try:
            values = [_parameter(given, attribute) for attribute in attributes]
            return [np.broadcast_to(x, whole + shape)[index if whole else ()] for x in values]
        except (AttributeError, ValueError):
            raise ValueError(
                f"{name} must be a distrax distribution of the policy's family, whose "
                f"{' and '.join(attributes)} have shape {whole + shape}."
            ) from None

    dist: Distribution
    if isinstance(actions, DiscreteActions):
        logits = [column(index, (n,), "logits")[0] for index, n in enumerate(actions.sizes)]
        flat = np.concatenate(logits)
        if not np.isfinite(flat).all():
            raise ValueError(f"{name} gives an action probability 0, which makes the KL infinite.")
        dist = actions.distribution(jnp.asarray(flat))
    else:
        attributes = ("loc", "scale") if actions.has_std else ("alpha", "beta")
        first, second = jnp.array([column(index, (), *attributes) for index in range(size)]).T
        if not (second > 0).all():
            raise ValueError(f"{name} must have a positive {attributes[1]}.")
        dist = Gaussian(first, jnp.log(second)) if actions.has_std else Beta(first, second)
    return dist, np.array([index in named for index in range(size)])


def _parameter(dist: Any, attribute: str) -> np.ndarray:
    diagonal = attribute == "scale" and hasattr(dist, "scale_diag")  # MultivariateNormalDiag
    return np.asarray(dist.scale_diag if diagonal else getattr(dist, attribute), np.float32)
