"""PPO's epochs as one native call. Arrays go in the order in which `cpp/handlers.cc` reads them."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo import devices
from purejaxppo.algorithms.loss import Objective
from purejaxppo.algorithms.optimizer import OptimizerState
from purejaxppo.algorithms.ppo import PPO, Plan, TrainState
from purejaxppo.algorithms.scaling import with_standard_advantages
from purejaxppo.envs.actions import DiscreteActions
from purejaxppo.kernels.dispatch import native_or
from purejaxppo.kernels.library import Library
from purejaxppo.kernels.networks import ROLES, from_order, in_order, inputs, widths
from purejaxppo.maths.statistics import Totals, count
from purejaxppo.trees import zeros_like
from purejaxppo.types import Array, Batch, PyTree, Scalars

# Each setting, with the value at which it does nothing.
_LOSS = {"clip_eps": math.inf, "value_clip": math.inf, "ent_coef": 0, "vf_coef": 0, "critic_l2": 0}
_STEP = dict.fromkeys(("lr", "critic_lr", "anneal", "adam_eps"), 0.0) | {
    "max_grad_norm": math.inf,
    "target_kl": math.inf,
    "adaptive_kl": 0,
}
_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "kl")


@dataclasses.dataclass(frozen=True)
class NativePPO(PPO):
    """`PPO`, whose methods remain the definition wherever a kernel cannot run."""

    library: Library

    def epochs(
        self, objective: Objective, anneal: Array, batch: Batch, first: TrainState, plan: Plan
    ) -> tuple[TrainState, Totals]:
        args = objective, anneal, batch, first, plan
        if devices.number() > 1:  # they must add up their gradients before each step
            return super().epochs(*args)
        return native_or(self._epochs, PPO(self.cfg, self.optimizer).epochs, *args)

    def gradient(
        self, objective: Objective, params: PyTree, minibatch: Batch, key: Array
    ) -> tuple[PyTree, Scalars]:
        return native_or(self._gradient, super().gradient, objective, params, minibatch, key)

    def _epochs(
        self, objective: Objective, anneal: Array, batch: Batch, first: TrainState, plan: Plan
    ) -> tuple[TrainState, Totals]:
        (params, (states, schedule), stopped), (orders, _) = first, plan
        rates = {role: rate for rate, roles in self.optimizer.groups.items() for role in roles}
        adam = {role: states[rate][0] for role, rate in rates.items()}
        arrays, attributes = self._problem(objective, params, batch)
        arrays += [orders, *_settings(objective.settings | {"anneal": anneal}, _STEP)]
        arrays += [schedule.factor, stopped]
        results = [
            jax.ShapeDtypeStruct((len(_METRICS) + 2,), jnp.float32),
            schedule.factor,
            stopped,
        ]
        for role in ROLES:
            steps, mu, nu = adam[role].count, adam[role].mu[role], adam[role].nu[role]
            arrays += [steps, *in_order(mu), *in_order(nu)]
            results += [steps, *in_order(params[role]) * 3]

        epochs = self.library.kernel(
            "epochs",
            results,
            **attributes,
            **dict(zip(("epochs", "minibatches", "minibatch_size"), orders.shape, strict=True)),
            standardize=int(self.cfg.normalize_advantages == "minibatch"),
            apart=int(len(states) > 1),
        )
        totals, factor, stopped, *rest = epochs(*arrays)

        found, params, states = iter(rest), dict(params), dict(states)
        for role, rate in rates.items():
            steps, (own, *others) = next(found), states[rate]
            params[role], mu, nu = (_network(params[role], found) for _ in range(3))
            own = own._replace(count=steps, mu=own.mu | {role: mu}, nu=own.nu | {role: nu})
            states[rate] = (own, *others)
        state = OptimizerState(states, schedule.replace(factor=factor))
        metrics = self._metrics(totals) | {"grad_norm": totals[-2]}
        return TrainState(params, state, stopped), Totals(totals[-1], metrics)

    def _gradient(
        self, objective: Objective, params: PyTree, minibatch: Batch, key: Array
    ) -> tuple[PyTree, Scalars]:
        minibatch = with_standard_advantages(self.cfg, "minibatch", minibatch)
        if "critic_l2" in objective.settings:  # each device adds its share
            share = {"critic_l2": objective.settings["critic_l2"] / devices.number()}
            objective = objective.replace(settings=objective.settings | share)
        arrays, attributes = self._problem(objective, params, minibatch)
        weights = [x for role in ROLES for x in in_order(params[role])]
        results = [jax.ShapeDtypeStruct((len(_METRICS),), jnp.float32), *weights]

        size, samples = minibatch.mask.size, count(minibatch.mask)
        gradient = self.library.kernel("gradient", results, **attributes, minibatch_size=size)
        totals, *rest = devices.total(gradient(*arrays, samples, count(minibatch.valid)))

        found = iter(rest)
        grads = zeros_like(params) | {role: _network(params[role], found) for role in ROLES}
        return grads, self._metrics(totals / jnp.maximum(samples, 1))

    def _problem(
        self, objective: Objective, params: PyTree, batch: Batch
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arrays and the attributes that say what the loss is."""
        policy, actions = objective.policy, objective.policy.model.actions
        arrays: list[Any] = []
        for role in ROLES:
            arrays += [*in_order(params[role]), inputs(policy, role, batch.obs)]
        arrays += _settings(objective.settings, _LOSS)
        arrays += [batch.mask, batch.valid]
        arrays += [batch.log_prob, batch.value, batch.advantage, batch.target]
        arrays += [batch.action]
        attributes = {
            **{f"{role}_widths": widths(params[role]) for role in ROLES},
            "activation": self.cfg.activation,
            "samples": batch.mask.size,
            "watches_kl": int(self.watches_kl),
        }
        if isinstance(actions, DiscreteActions):
            legal = jax.tree.leaves(batch.action_mask)
            arrays += legal
            sizes = np.array(actions.sizes, np.int64)
            attributes |= {"num_stds": 0, "choices": sizes, "masked": len(legal)}
        else:
            arrays += _settings(objective.settings, {"min_std": 0})
            attributes["num_stds"] = batch.action.shape[-1]
        return arrays + (jax.tree.leaves(batch.dist) if self.watches_kl else []), attributes

    def _metrics(self, totals: Array) -> Scalars:
        names = _METRICS if self.watches_kl else _METRICS[:-1]
        return {name: totals[i] for i, name in enumerate(names)}


def _settings(settings: Scalars, wanted: dict[str, float]) -> list[Array]:
    return [settings.get(name, jnp.float32(off)) for name, off in wanted.items()]


def _network(like: PyTree, arrays: Iterator[Array]) -> PyTree:
    """The next arrays, as a network's tree."""
    return from_order(like, list(itertools.islice(arrays, len(jax.tree.leaves(like)))))
