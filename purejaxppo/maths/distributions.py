"""Action distributions, each over D independent dimensions.

They give distrax's values, and `to_distrax` converts. They are written out because the loop needs
what distrax lacks: noise drawn ahead of the logits, masks and bounds that never give NaN, and a
categorical that does not reduce over a short axis.

This has a twin in `kernels/cpp/distributions.h`. Before you edit it, read `kernels/twins.py`.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import betaln, digamma

from purejaxppo.maths.noise import correlated
from purejaxppo.speed import keys
from purejaxppo.speed.sums import log_softmax, sum_last
from purejaxppo.types import Array

# A logit with probability 0. Minus infinity would make entropy and gradients NaN.
IMPOSSIBLE = -1e9
_BETA_MARGIN = 1e-6
_INSIDE = 0.999  # of the unit scale, where tanh can still be undone


class Distribution(struct.PyTreeNode):
    """Results have the batch's shape: they are summed over the action's dimensions."""

    def noise(self, key: Array, leading: tuple[int, ...] = ()) -> Array:
        """All the randomness of `leading` samples. It depends on shapes alone."""
        raise NotImplementedError

    def correlated(self, noise: Any, most: Array) -> Any:
        """`noise` [T, B, ...], with any of a Gaussian's made to correlate along T."""
        return noise

    def draw(self, noise: Array) -> Array:
        """The sample that `noise` stands for."""
        raise NotImplementedError

    def sample(self, key: Array) -> Array:
        return self.draw(self.noise(key))

    def mode(self) -> Array:
        raise NotImplementedError

    def pick(self, noise: Any, eval_actions: str) -> Array:
        """The sample that `noise` stands for, or the mode, as `Config.eval_actions` says."""
        return self.draw(noise) if eval_actions == "sample" else self.mode()

    def log_prob(self, action: Array) -> Array:
        raise NotImplementedError

    def entropy(self, key: Array | None = None) -> Array:
        """Only a squashed Gaussian needs the key."""
        raise NotImplementedError

    def kl_by_dimension(self, other: Self) -> Array:
        """KL(self‖other), as [..., D]."""
        raise NotImplementedError

    def kl(self, other: Self) -> Array:
        return sum_last(self.kl_by_dimension(other))

    def to_distrax(self) -> Any:
        raise NotImplementedError


class Categorical(Distribution):
    """One choice among K. Actions have the batch's shape."""

    log_probs: Array  # [..., K]

    @classmethod
    def from_logits(cls, logits: Array) -> Self:
        return cls(log_softmax(logits))

    def noise(self, key: Array, leading: tuple[int, ...] = ()) -> Array:
        return keys.draw(jax.random.gumbel, key, leading + self.log_probs.shape)

    def draw(self, noise: Array) -> Array:
        return jax.lax.argmax(self.log_probs + noise, noise.ndim - 1, jnp.int32)

    def mode(self) -> Array:
        return self.draw(jnp.zeros_like(self.log_probs))

    def pick(self, noise: Array, eval_actions: str) -> Array:
        return self.mode() if eval_actions == "mode" else self.draw(noise)

    def log_prob(self, action: Array) -> Array:
        chosen = action[..., None] == jnp.arange(self.log_probs.shape[-1])
        return sum_last(jnp.where(chosen, self.log_probs, 0.0))

    def entropy(self, key: Array | None = None) -> Array:
        return -sum_last(jnp.exp(self.log_probs) * self.log_probs)

    def kl_by_dimension(self, other: Self) -> Array:
        return self._kl(other)[..., None]

    def _kl(self, other: Self) -> Array:
        """Σ p′ - p is 0, and adding it makes each term second-order in the rise of log p.

        Otherwise rounding alone would give `adaptive_kl` a KL for a policy that has not moved.
        """
        prob, rise = jnp.exp(self.log_probs), other.log_probs - self.log_probs
        near = jnp.abs(rise) < 1
        gain = jnp.where(near, prob * jnp.expm1(near * rise), jnp.exp(other.log_probs) - prob)
        return sum_last(gain - prob * rise)

    def to_distrax(self) -> Any:
        return _distrax().Categorical(logits=self.log_probs)


class MultiCategorical(Categorical):
    """D choices. `log_probs` is [..., D, K], where a shorter choice is padded as impossible."""

    def log_prob(self, action: Array) -> Array:
        return sum_last(super().log_prob(action))

    def entropy(self, key: Array | None = None) -> Array:
        return sum_last(super().entropy())

    def kl_by_dimension(self, other: Self) -> Array:
        return self._kl(other)

    def to_distrax(self) -> Any:
        return _distrax().Independent(super().to_distrax(), 1)


class Gaussian(Distribution):
    mean: Array  # [..., D]
    log_std: Array  # [..., D]

    def noise(self, key: Array, leading: tuple[int, ...] = ()) -> Array:
        return keys.draw(jax.random.normal, key, leading + self.mean.shape)

    def correlated(self, noise: Array, most: Array) -> Array:
        return correlated(noise, most)

    def draw(self, noise: Array) -> Array:
        return self.mean + self.std() * noise

    def mode(self) -> Array:
        return self.mean

    def std(self) -> Array:
        return jnp.exp(self.log_std)

    def unit(self, action: Array) -> Array:
        """A sample on the scale where the bounds are ±1."""
        return action

    def moved(self, mode: Array, factor: Array) -> Self:
        """With this mode on that scale, and `factor` times the spread there."""
        return self.replace(mean=mode, log_std=self.log_std + jnp.log(factor))

    def log_prob(self, action: Array) -> Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return sum_last(-0.5 * jnp.square(z) - self.log_std - 0.5 * math.log(2 * math.pi))

    def entropy(self, key: Array | None = None) -> Array:
        return sum_last(self.log_std + 0.5 * math.log(2 * math.pi * math.e))

    def kl_by_dimension(self, other: Self) -> Array:
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return 0.5 * (jnp.expm1(2 * log_ratio) + jnp.square(z)) - log_ratio

    def to_distrax(self) -> Any:
        return _distrax().Independent(_distrax().Normal(self.mean, self.std()), 1)


class SquashedGaussian(Gaussian):
    """tanh of a Gaussian. Samples stay as they were before the squash, which loses precision."""

    def unit(self, action: Array) -> Array:
        return jnp.tanh(action)

    def moved(self, mode: Array, factor: Array) -> Self:
        before, after = (x.clip(-_INSIDE, _INSIDE) for x in (jnp.tanh(self.mean), mode))
        slopes = (1 - jnp.square(before)) / (1 - jnp.square(after))
        return super().moved(jnp.arctanh(after), factor * jnp.minimum(slopes, 1))

    def log_prob(self, action: Array) -> Array:
        return super().log_prob(action) - _log_tanh_slope(action)

    def entropy(self, key: Array | None = None) -> Array:
        if key is None:
            raise ValueError("A squashed Gaussian's entropy is estimated: it needs a key.")
        return super().entropy() + _log_tanh_slope(self.sample(key))


def _log_tanh_slope(x: Array) -> Array:
    """Σ log(1 - tanh²x), in a form that is finite where tanh rounds to 1."""
    return sum_last(2 * (math.log(2) - x - jax.nn.softplus(-2 * x)))


class Beta(Distribution):
    """On (0, 1). Both parameters are above 1 in a policy, so that it has one mode."""

    alpha: Array  # [..., D]
    beta: Array  # [..., D]

    def noise(self, key: Array, leading: tuple[int, ...] = ()) -> Array:
        # It is sampled by rejection, so only the key can be drawn ahead.
        return keys.split(key, leading) if leading else key

    def draw(self, noise: Array) -> Array:
        sample = jax.random.beta(noise, self.alpha, self.beta, dtype=jnp.float32)
        return jnp.clip(sample, _BETA_MARGIN, 1 - _BETA_MARGIN)

    def mode(self) -> Array:
        return (self.alpha - 1 + _BETA_MARGIN) / (self.alpha + self.beta - 2 + 2 * _BETA_MARGIN)

    def std(self) -> Array:
        """On the unit scale, which is twice as wide as (0, 1)."""
        total = self.alpha + self.beta
        return 2 * jnp.sqrt(self.alpha * self.beta / (total + 1)) / total

    def unit(self, action: Array) -> Array:
        return 2 * action - 1

    def moved(self, mode: Array, factor: Array) -> Self:
        """The variance goes nearly as 1 / (α + β + 1). Both stay above 1."""
        excess = jnp.maximum((self.alpha + self.beta + 1) / jnp.square(factor) - 3, 0.1)
        share = (mode.clip(-1, 1) + 1) / 2
        return self.replace(alpha=1 + share * excess, beta=1 + (1 - share) * excess)

    def log_prob(self, action: Array) -> Array:
        action = jnp.clip(action, _BETA_MARGIN, 1 - _BETA_MARGIN)
        return sum_last(self._log_density(jnp.log(action), jnp.log1p(-action)))

    def entropy(self, key: Array | None = None) -> Array:
        return -sum_last(self._log_density(*self._expected_logs()))

    def kl_by_dimension(self, other: Self) -> Array:
        logs = self._expected_logs()
        return self._log_density(*logs) - other._log_density(*logs)

    def _log_density(self, log_x: Array, log_rest: Array) -> Array:
        return (self.alpha - 1) * log_x + (self.beta - 1) * log_rest - betaln(self.alpha, self.beta)

    def _expected_logs(self) -> tuple[Array, Array]:
        """E log x and E log(1 - x). The log-density is linear in the two."""
        total = digamma(self.alpha + self.beta)
        return digamma(self.alpha) - total, digamma(self.beta) - total

    def to_distrax(self) -> Any:
        return _distrax().Independent(_distrax().Beta(self.alpha, self.beta), 1)


class Mixed(Distribution):
    """A Box and some choices, independent. A sample has the Box's numbers and then the choices."""

    box: Gaussian | Beta
    discrete: Categorical

    def apart(self, action: Array) -> tuple[Array, Array]:
        count = self.discrete.log_probs.shape[-2]
        return action[..., :-count], action[..., -count:].astype(jnp.int32)

    def noise(self, key: Array, leading: tuple[int, ...] = ()) -> Any:
        first, second = keys.streams(key, 2)
        return self.box.noise(first, leading), self.discrete.noise(second, leading)

    def correlated(self, noise: Any, most: Array) -> Any:
        return self.box.correlated(noise[0], most), noise[1]

    def draw(self, noise: Any) -> Array:
        return _together(self.box.draw(noise[0]), self.discrete.draw(noise[1]))

    def mode(self) -> Array:
        return _together(self.box.mode(), self.discrete.mode())

    def pick(self, noise: Any, eval_actions: str) -> Array:
        box, discrete = self.box, self.discrete
        return _together(box.pick(noise[0], eval_actions), discrete.pick(noise[1], eval_actions))

    def std(self) -> Array:
        return self.box.std()

    def log_prob(self, action: Array) -> Array:
        own, choices = self.apart(action)
        return self.box.log_prob(own) + self.discrete.log_prob(choices)

    def entropy(self, key: Array | None = None) -> Array:
        return self.box.entropy(key) + self.discrete.entropy()

    def kl_by_dimension(self, other: Self) -> Array:
        box: Any = self.box
        return _together(
            box.kl_by_dimension(other.box), self.discrete.kl_by_dimension(other.discrete)
        )

    def to_distrax(self) -> Any:
        return _distrax().Joint((self.box.to_distrax(), self.discrete.to_distrax()))


def _together(box: Array, discrete: Array) -> Array:
    return jnp.concatenate([box, discrete.astype(box.dtype)], axis=-1)


def _distrax() -> Any:
    import distrax  # it imports TensorFlow Probability, which takes over a second

    return distrax
