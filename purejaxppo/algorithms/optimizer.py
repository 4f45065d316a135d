"""A gradient step: the learning rate, clipping by the global norm, and Adam.

This has a twin in `kernels/cpp/epochs.h`. Before you edit it, read `kernels/twins.py`.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax

from purejaxppo.algorithms.kl_control import Schedule, within_adaptive_range
from purejaxppo.algorithms.loss_terms import NETWORK_NORMS
from purejaxppo.config.config import Config
from purejaxppo.types import Array, PyTree, Scalars

MakeOptimizer = Callable[[Any], optax.GradientTransformation]


def annealed_share(cfg: Config, update: Array) -> Array:
    """The share of the rates that `anneal_lr` leaves: 1, ¾, ½, ¼ over four updates, and then 0."""
    if not cfg.anneal_lr or cfg.adaptive_kl is not None:
        return jnp.float32(1)
    return (jnp.maximum(cfg.num_updates - update, 0) / cfg.num_updates).astype(jnp.float32)


def scheduled(cfg: Config, settings: Scalars, update: Array) -> Scalars:
    """One update's settings, with some on a straight line to their final values."""
    finals = {name: settings.get(f"final_{name}") for name in ("ent_coef", "clip_eps")}
    now = dict(settings)
    for name, final in (finals | {"noise_correlation": 0.0}).items():
        if name in settings and final is not None:
            now[name] += jnp.minimum(update / cfg.num_updates, 1) * (final - settings[name])
    return now


def learning_rates(settings: Scalars, anneal: Array, factor: Array | float = 1.0) -> Scalars:
    """The rate of each group of parameters. Every learning rate is worked out here.

    `anneal` is the annealed share, and `factor` is what the KL controls have made of `lr`.
    """
    lr = settings["lr"] * anneal * factor
    if "adaptive_kl" in settings:
        lr = within_adaptive_range(lr)
    critic_lr = settings.get("critic_lr", settings["lr"]) * anneal
    return {"lr": lr, "critic_lr": critic_lr, "extensions": settings["lr"] * anneal}


class OptimizerState(NamedTuple):
    """The `rule_state` of PPO and TRPO."""

    optimizer: dict[str, optax.OptState]  # for each group
    schedule: Schedule


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Each group of parameters is clipped and stepped on its own. By default there is one."""

    groups: Mapping[str, tuple[str, ...]]  # a name in `learning_rates`: the keys of `params`
    custom: MakeOptimizer | None  # a user's, in place of Adam

    def init(self, params: PyTree) -> OptimizerState:
        """The state before the first step."""
        transform = self._transform(1.0, {"adam_eps": 1.0})  # neither shapes the state
        states = {group: transform.init(_only(params, keys)) for group, keys in self.groups.items()}
        return OptimizerState(states, Schedule.create())

    def step(
        self, params: PyTree, state: OptimizerState, grads: PyTree, settings: Scalars, anneal: Array
    ) -> tuple[PyTree, OptimizerState, Scalars]:
        """θ ← θ + Adam(g · min(1, max_grad_norm / ‖g‖)). Also gives ‖g‖, and each network's."""
        rates = learning_rates(settings, anneal, state.schedule.factor)
        params, states, norms = dict(params), dict(state.optimizer), []
        for group, keys in self.groups.items():
            own, gradient = _only(params, keys), _only(grads, keys)
            norms.append(optax.tree.norm(gradient))
            if "max_grad_norm" in settings:  # optax's clipping would not give the norm to report
                limit = settings["max_grad_norm"]
                clipped = optax.tree.scale(limit / jnp.maximum(norms[-1], limit), gradient)
                gradient = optax.tree.cast_like(clipped, gradient)  # a user's may be bfloat16
            transform = self._transform(rates[group], settings)
            updates, states[group] = transform.update(gradient, states[group], own)
            params |= optax.apply_updates(own, updates)
        reported = {"grad_norm": functools.reduce(jnp.hypot, norms)} | self._network_norms(grads)
        return params, state._replace(optimizer=states), reported

    def _network_norms(self, grads: PyTree) -> Scalars:
        """Of those that it steps. XLA reuses the sums of squares that the groups' norms took."""
        roles = [key for keys in self.groups.values() for key in keys if key in NETWORK_NORMS]
        return {NETWORK_NORMS[role]: optax.tree.norm(grads[role]) for role in roles}

    def _transform(self, rate: Any, settings: Mapping[str, Any]) -> optax.GradientTransformation:
        return self.custom(rate) if self.custom else optax.adam(rate, eps=settings["adam_eps"])


def _only(tree: PyTree, keys: tuple[str, ...]) -> PyTree:
    return {key: tree[key] for key in keys}
