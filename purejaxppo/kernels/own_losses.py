"""Extensions' losses that leave the agent alone, so that the agent can train on the kernels.

Extensions are a group of their own in the optimiser. So XLA can take their steps beside the
agent's, on the same minibatches, and all comes out as if they had gone together.
"""

import functools

import jax
import jax.numpy as jnp
from jax.extend.core import Var

from purejaxppo.algorithms.loss import Objective
from purejaxppo.algorithms.loss_terms import STANDARD_METRICS, LossTerm
from purejaxppo.algorithms.minibatches import take_minibatch
from purejaxppo.algorithms.optimizer import Optimizer
from purejaxppo.algorithms.ppo import Plan, TrainState
from purejaxppo.algorithms.update_rule import Context
from purejaxppo.maths.statistics import Totals
from purejaxppo.speed.bundle import scan
from purejaxppo.trees import zeros_like
from purejaxppo.types import Array, Batch, PyTree, Scalars

_OPTIMIZER = Optimizer({"extensions": ("extensions",)}, None)


def reads_agent(term: LossTerm, params: PyTree, batch: Batch, context: Context) -> bool:
    """Whether its loss or its metrics may depend on the agent's parameters. In doubt, they do."""
    objective, key = context.objective, context.key
    order = context.minibatches.orders(key, 1, batch)[0, 0]
    batch = take_minibatch(batch, order, context.minibatches.sequences)

    def of_agent(agent: PyTree) -> PyTree:
        return term(params | agent, batch, objective.outputs(params | agent, batch), key)

    program = jax.make_jaxpr(of_agent)(objective.policy.params).jaxpr
    reached = set(program.invars)
    for step in program.eqns:
        if any(isinstance(x, Var) and x in reached for x in step.invars):
            if step.effects:
                return True
            reached.update(step.outvars)
    return any(isinstance(x, Var) and x in reached for x in program.outvars)


def gradient(
    objective: Objective, params: PyTree, minibatch: Batch, key: Array
) -> tuple[PyTree, Scalars]:
    """That of the further terms alone, and their metrics. XLA drops the rest of the objective."""

    def added(own: PyTree) -> tuple[Array | float, Scalars]:
        loss = objective(params | own, minibatch, key)
        return loss.added, {k: x for k, x in loss.metrics.items() if k not in STANDARD_METRICS}

    return jax.grad(added, has_aux=True)({"extensions": params["extensions"]})


def epochs(
    objective: Objective,
    anneal: Array,
    batch: Batch,
    first: TrainState,
    plan: Plan,
    agent: tuple[TrainState, Totals],
) -> tuple[TrainState, Totals]:
    """What the `agent`'s epochs gave, with the extensions' steps in as many epochs."""
    trained, totals = agent
    before, after = (x.opt_state.optimizer["lr"][0].count for x in (first, trained))
    taken = (after - before) // plan.samples.shape[1]  # until `target_kl` stopped it

    def step(before: TrainState, own: Plan) -> tuple[TrainState, Scalars]:
        params, state, stopped = before
        minibatch = take_minibatch(batch, own.samples, objective.policy.model.recurrent)
        grads, metrics = gradient(objective, params, minibatch, own.keys)
        params, state, norms = _OPTIMIZER.step(params, state, grads, objective.settings, anneal)
        return TrainState(params, state, stopped), metrics | norms

    def epoch(before: TrainState, now: tuple[Plan, Array]) -> tuple[TrainState, Scalars]:
        own, number = now
        run = functools.partial(scan, step, before, own)
        if "target_kl" not in objective.settings:
            return run()
        skipped = before, zeros_like(jax.eval_shape(run)[1])
        return jax.lax.cond(number < taken, run, lambda: skipped)

    # From `first`, so that XLA may run these steps while the kernels take the agent's.
    last, means = scan(epoch, first, (plan, jnp.arange(len(plan.samples))))
    sums = {name: totals.samples * x for name, x in means.items()}
    sums["grad_norm"] = jnp.hypot(totals.sums["grad_norm"], sums["grad_norm"])
    params = trained.params | {"extensions": last.params["extensions"]}
    groups = trained.opt_state.optimizer | {"extensions": last.opt_state.optimizer["extensions"]}
    state = trained.opt_state._replace(optimizer=groups)
    return TrainState(params, state, trained.stopped), totals._replace(sums=totals.sums | sums)
