"""Step-size control: annealing, `adaptive_kl` and `lr_halve_after`."""

import jax.numpy as jnp
from flax import struct

from purejaxppo.settings.config import Config
from purejaxppo.types import Array, Scalars

_ADAPTIVE_RANGE = (1e-5, 1e-2)
_ADAPTIVE_STEP = 1.5
_ROUNDING = 1e-7  # a KL under this is that of a policy that has not moved


def anneal(cfg: Config, update: Array) -> Array:
    """The share of the rates that is left: 1, ¾, ½, ¼ over four updates, and then 0."""
    if not cfg.anneal_lr or cfg.adaptive_kl is not None:
        return jnp.float32(1)
    return (jnp.maximum(cfg.num_updates - update, 0) / cfg.num_updates).astype(jnp.float32)


class Pace(struct.PyTreeNode):
    """What the KL has done to `lr`. It is a factor, so that `lr` itself can still be set."""

    factor: Array
    stops: Array

    @classmethod
    def create(cls) -> "Pace":
        return cls(jnp.float32(1), jnp.int32(0))

    def rates(self, settings: Scalars, annealed: Array) -> Scalars:
        lr = settings["lr"] * annealed * self.factor
        if "adaptive_kl" in settings:
            lr = _bounded(lr)
        return {"lr": lr, "critic_lr": settings.get("critic_lr", settings["lr"]) * annealed}

    def adapted(self, kl: Array, settings: Scalars) -> "Pace":
        """Slower above twice the KL that `adaptive_kl` wants, and faster under half of it."""
        lr, wanted = settings["lr"], settings["adaptive_kl"]
        change = jnp.where((kl < wanted / 2) & (kl > _ROUNDING), _ADAPTIVE_STEP, 1.0)
        change = jnp.where(kl > 2 * wanted, 1 / _ADAPTIVE_STEP, change)
        rate = _bounded(_bounded(lr * self.factor) * change)
        return self.replace(factor=jnp.where(lr > 0, rate / jnp.where(lr > 0, lr, 1), self.factor))

    def after_stop(self, stopped: Array, halve_after: int) -> "Pace":
        stops = self.stops + stopped
        halve = stopped & (stops % halve_after == 0)
        return Pace(jnp.where(halve, self.factor / 2, self.factor), stops)


def _bounded(rate: Array) -> Array:
    return jnp.where(rate > 0, jnp.clip(rate, *_ADAPTIVE_RANGE), 0.0)  # lr=0 stays frozen
