"""PPO's epochs as one native call. `cpp/handlers.cc` reads each array by its name here."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo import devices
from purejaxppo.algorithms.loss import Objective, loss_keys
from purejaxppo.algorithms.loss_terms import GRAD_NORMS, STANDARD_METRICS
from purejaxppo.algorithms.optimizer import Optimizer, OptimizerState
from purejaxppo.algorithms.ppo import PPO, Plan, TrainState
from purejaxppo.algorithms.scaling import with_standard_advantages
from purejaxppo.envs.actions import DiscreteActions
from purejaxppo.kernels import own_losses
from purejaxppo.kernels.coverage import LOSS_SETTINGS, STEP_SETTINGS
from purejaxppo.kernels.dispatch import native_or
from purejaxppo.kernels.layers import described
from purejaxppo.kernels.library import Library
from purejaxppo.kernels.networks import ROLES, as_sequences, inputs, levels
from purejaxppo.maths.distributions import SquashedGaussian
from purejaxppo.maths.statistics import Totals, count
from purejaxppo.trees import zeros_like
from purejaxppo.types import Array, Batch, PyTree, Scalars

_SAMPLES = ("mask", "valid", "action", "log_prob", "value", "advantage", "target")
_METRICS = (*STANDARD_METRICS, "kl")


@dataclasses.dataclass(frozen=True)
class NativePPO(PPO):
    """`PPO`, whose methods remain the definition wherever a kernel cannot run.

    The objective's further terms are losses that leave the agent alone, and XLA descends those.
    """

    library: Library

    def epochs(
        self, objective: Objective, anneal: Array, batch: Batch, first: TrainState, plan: Plan
    ) -> tuple[TrainState, Totals]:
        if devices.number() > 1:  # they must add up their gradients before each step
            return super().epochs(objective, anneal, batch, first, plan)
        groups = {k: roles for k, roles in self.optimizer.groups.items() if k != "extensions"}
        definition = PPO(self.cfg, Optimizer(groups, None)).epochs
        args = objective.replace(terms=()), anneal, batch, first, plan
        agent = native_or(self._epochs, definition, *args)
        if not objective.terms:
            return agent
        return own_losses.epochs(objective, anneal, batch, first, plan, agent)

    def gradient(
        self, objective: Objective, params: PyTree, minibatch: Batch, key: Array
    ) -> tuple[PyTree, Scalars]:
        args = objective.replace(terms=()), params, minibatch, key
        grads, metrics = native_or(self._gradient, super().gradient, *args)
        if not objective.terms:
            return grads, metrics
        own, more = own_losses.gradient(objective, params, minibatch, key)
        return grads | own, metrics | more

    def _epochs(
        self, objective: Objective, anneal: Array, batch: Batch, first: TrainState, plan: Plan
    ) -> tuple[TrainState, Totals]:
        params, (states, schedule), stopped = first
        groups = {role: name for name, roles in self.optimizer.groups.items() for role in roles}
        adam = {role: states[groups[role]][0] for role in ROLES}
        learned = {
            "params": {role: params[role] for role in ROLES},
            "mu": {role: adam[role].mu[role] for role in ROLES},
            "nu": {role: adam[role].nu[role] for role in ROLES},
            "count": {role: adam[role].count for role in ROLES},
            "factor": schedule.factor,
            "stopped": stopped,
        }
        epochs, minibatches, size = plan.samples.shape
        arguments, attributes = self._problem(objective, params, batch, plan.keys, size)
        arguments |= {name: objective.settings.get(name) for name in STEP_SETTINGS}
        each_step = jax.ShapeDtypeStruct((epochs, minibatches), jnp.float32)
        totals = {
            "samples": each_step,
            "metrics": dict.fromkeys((*_METRICS, *GRAD_NORMS), each_step),
        }
        found = self.library.call(
            "epochs",
            arguments | learned | {"orders": plan.samples, "anneal": anneal},
            learned | totals,
            **attributes,
            epochs=epochs,
            minibatches=minibatches,
            minibatch_size=size,
            standardize=int(self.cfg.normalize_advantages == "minibatch"),
        )

        states = dict(states)
        for role in ROLES:
            own, *others = states[groups[role]]
            mu, nu = own.mu | {role: found["mu"][role]}, own.nu | {role: found["nu"][role]}
            states[groups[role]] = (own._replace(count=found["count"][role], mu=mu, nu=nu), *others)
        state = OptimizerState(states, schedule.replace(factor=found["factor"]))
        last = TrainState(params | found["params"], state, found["stopped"])
        return last, Totals(found["samples"], self._reported(found["metrics"]))

    def _gradient(
        self, objective: Objective, params: PyTree, minibatch: Batch, key: Array
    ) -> tuple[PyTree, Scalars]:
        batch = with_standard_advantages(self.cfg, "minibatch", minibatch)
        width = as_sequences(objective.policy, batch.start)[1]["width"]
        arguments, attributes = self._problem(objective, params, batch, key, width)
        if "critic_l2" in objective.settings:  # each device adds its share
            arguments["critic_l2"] /= devices.number()
        counts = {"count": count(batch.mask), "count_valid": count(batch.valid)}
        results = {
            "grads": arguments["params"],
            "metrics": dict.fromkeys(_METRICS, counts["count"]),
        }
        found = self.library.call("gradient", arguments | counts, results, **attributes)
        found = devices.total(found)

        share = 1 / jnp.maximum(counts["count"], 1)
        metrics = {name: x * share for name, x in self._reported(found["metrics"]).items()}
        return zeros_like(params) | found["grads"], metrics

    def _problem(
        self, objective: Objective, params: PyTree, batch: Batch, keys: Array, size: int
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments and the attributes that say what the loss is.

        There is one of `keys` for each minibatch, which has `size` sequences.
        """
        policy, model = objective.policy, objective.policy.model
        arguments, attributes = as_sequences(policy, batch.start)
        for roles in [ROLES] if model.shared else [(role,) for role in ROLES]:
            owner = roles[0]
            attributes[owner] = described(model, params, roles, log_std=True)
            seen = inputs(policy, owner, batch.obs, levels(policy, owner))
            arguments[owner] = seen | {"carry": batch.carry[owner]}
        arguments["params"] = {role: params[role] for role in ROLES}
        arguments |= {name: objective.settings.get(name) for name in LOSS_SETTINGS}
        arguments |= {name: getattr(batch, name) for name in _SAMPLES}
        arguments["dist"] = batch.dist if self.watches_kl else None
        if isinstance(model.actions, DiscreteActions):
            arguments |= {"action_mask": batch.action_mask, "min_std": None}
            attributes["choices"] = np.array(model.actions.sizes, np.int64)
        elif self.cfg.action_dist == "tanh":
            like = jnp.zeros((attributes["length"], size, batch.action.shape[-1]))
            noise = SquashedGaussian(like, like).noise
            arguments["noise"] = jax.vmap(lambda key: noise(loss_keys(key)[0]))(keys.ravel())
        return arguments, attributes

    def _reported(self, metrics: Scalars) -> Scalars:
        return {name: x for name, x in metrics.items() if name != "kl" or self.watches_kl}
