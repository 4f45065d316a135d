"""Step-size control by the KL: `kl_limit`, `target_kl`, `lr_halve_after` and `adaptive_kl`.

This has a twin in `kernels/cpp/epochs.h`. Before you edit it, read `kernels/twins.py`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.config.config import Config
from purejaxppo.maths.statistics import Totals
from purejaxppo.trees import zeros_like
from purejaxppo.types import Array, PyTree, Scalars

_ADAPTIVE_RANGE = (1e-5, 1e-2)
_ADAPTIVE_STEP = 1.5
_LIMITED_STEP = (0.5, 1.25)  # the least and the most by which `kl_limit` multiplies at once
_LIMITED_RANGE = (0.03, 1.0)
_ROUNDING = 1e-7  # a KL under this is that of a policy that has not moved

Epoch = Callable[[Any, PyTree], tuple[Any, Totals]]


class Schedule(struct.PyTreeNode):
    """What the KL has done to `lr`. It is a factor, so that `lr` itself can still be set."""

    factor: Array
    stops: Array  # by `target_kl`, so far

    @classmethod
    def create(cls) -> "Schedule":
        """One that has done nothing yet."""
        return cls(jnp.float32(1), jnp.int32(0))

    def adapted(self, kl: Array, settings: Scalars) -> "Schedule":
        """Slower above twice the KL that `adaptive_kl` wants, and faster under half of it."""
        lr, wanted = settings["lr"], settings["adaptive_kl"]
        change = jnp.where((kl < wanted / 2) & (kl > _ROUNDING), _ADAPTIVE_STEP, 1.0)
        change = jnp.where(kl > 2 * wanted, 1 / _ADAPTIVE_STEP, change)
        rate = within_adaptive_range(within_adaptive_range(lr * self.factor) * change)
        return self.replace(factor=jnp.where(lr > 0, rate / jnp.where(lr > 0, lr, 1), self.factor))

    def limited(self, kl: Array, limit: Array) -> "Schedule":
        """After an update, by √(limit / kl). The rate never passes that of the settings."""
        change = jnp.sqrt(limit / jnp.maximum(kl, _ROUNDING)).clip(*_LIMITED_STEP)
        return self.replace(factor=(self.factor * change).clip(*_LIMITED_RANGE))

    def after_stop(self, stopped: Array, halve_after: int) -> "Schedule":
        """Halved at every `halve_after`-th stop."""
        stops = self.stops + stopped
        halve = stopped & (stops % halve_after == 0)
        return Schedule(jnp.where(halve, self.factor / 2, self.factor), stops)


def limits_kl(cfg: Config) -> bool:
    """Whether `kl_limit` acts. It gives way to any other control of the step's size."""
    others = cfg.algorithm == "trpo" or cfg.target_kl or cfg.adaptive_kl
    return cfg.kl_limit is not None and not others


def within_adaptive_range(rate: Array) -> Array:
    """The bounds of `adaptive_kl`. A rate of 0 stays frozen."""
    return jnp.where(rate > 0, jnp.clip(rate, *_ADAPTIVE_RANGE), 0.0)


def stopping_early(epoch: Epoch, target_kl: Array) -> Epoch:
    """`epoch`, but skipped once an earlier one's mean KL was over 1.5 · `target_kl`."""

    def guarded(before: Any, plan: PyTree) -> tuple[Any, Totals]:
        # Skipped whole, since even a zero gradient would move Adam.
        skipped = before, zeros_like(jax.eval_shape(epoch, before, plan)[1])
        after, totals = jax.lax.cond(before.stopped, lambda: skipped, lambda: epoch(before, plan))
        too_far = totals.means()["kl"] > 1.5 * target_kl
        return after._replace(stopped=after.stopped | too_far), totals

    return guarded
