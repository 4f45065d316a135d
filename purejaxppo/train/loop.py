"""`make_train`: a scan of the learner's step, with evaluations along the way."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.algorithms.loss_terms import LossTerm
from purejaxppo.algorithms.optimizer import MakeOptimizer
from purejaxppo.config.config import Config
from purejaxppo.config.validators import FLAG
from purejaxppo.envs.task import Randomize
from purejaxppo.networks.model import Agent
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.batching import apart_for_each_key
from purejaxppo.speed.bundle import scan
from purejaxppo.train.build import make_learner
from purejaxppo.train.evaluator import Evaluator
from purejaxppo.train.state import State
from purejaxppo.train.watching import Watcher
from purejaxppo.types import Array, Evaluation, Metrics, PyTree


class Output(struct.PyTreeNode):
    """What the function from `make_train` returns.

    Attributes:
        policy: the trained policy, with its observation statistics.
        state: all that `learner.step` needs to go on.
        metrics: each of shape [num_updates].
        evals: with `eval_every`, each of shape [evaluations, eval_episodes], and otherwise None.
    """

    policy: Policy
    state: State
    metrics: Metrics
    evals: Evaluation | None

    def __repr__(self) -> str:
        shape = getattr(self.metrics.diverged, "shape", ())
        return f"Output(policy={self.policy}, metrics of shape {shape}, state, evals)"


def make_train(
    cfg: Config | Mapping[str, Any],
    *,
    env: Any = None,
    randomize: Randomize | None = None,
    agent: Agent | None = None,
    optimizer: MakeOptimizer | None = None,
    extra_loss: LossTerm | None = None,
    update_rule: tuple[Callable, Callable] | None = None,
    extensions: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Callable[..., Output]:
    """The pure function `train(key, **overrides)`, ready for `jax.jit` and `jax.vmap`.

    Overrides are continuous settings, `env_params` and `init_policy`, and may be traced. The
    other keywords here are those of `make_learner`. `progress` shows one bar, also under `vmap`.
    """
    learner = make_learner(**{k: x for k, x in locals().items() if k != "progress"})
    watcher = Watcher(learner.cfg) if FLAG.apply("progress", progress) else None
    evaluate = Evaluator(learner, env) if learner.cfg.eval_every else None

    def step(state: State, number: Array) -> tuple[State, Metrics]:
        state, metrics = learner.step(state)
        if watcher:
            watcher.after(number, metrics)
        return state, metrics

    def train(key: Array, **overrides: Any) -> Output:
        first = learner.init(key, **overrides)
        shared = {name: getattr(first, name) for name in ("update", "settings", "env_params")}
        state = apart_for_each_key(first.key, first).replace(**shared)
        evals = evaluate.nothing() if evaluate else None
        state, metrics, evals = scan_updates(learner.cfg, step, evaluate, state, evals)
        return Output(learner.policy(state), state, metrics, evals)

    return train


def scan_updates(
    cfg: Config,
    step: Callable,
    evaluate: Callable[[Any], Evaluation] | None,
    state: PyTree,
    evals: Evaluation | None,
) -> tuple[PyTree, PyTree, Evaluation | None]:
    """A scan of `step(state, number)` over the run, and `evaluate(state)` at each `eval_every`."""
    every = cfg.eval_every

    def one(loop: tuple[PyTree, Evaluation | None], number: Array) -> tuple[tuple, PyTree]:
        state, evals = loop
        state, metrics = step(state, number)
        if evaluate and every and every <= cfg.num_updates:

            def record(evals: Evaluation) -> Evaluation:
                return jax.tree.map(
                    lambda rows, row: rows.at[number // every].set(row), evals, evaluate(state)
                )

            # The counter is the same for all runs of a vmap, so this stays a real branch.
            evals = jax.lax.cond((number + 1) % every == 0, record, lambda evals: evals, evals)
        return (state, evals), metrics

    # Otherwise XLA would fold the settings into the loop, and round unlike a run in chunks.
    state = jax.lax.optimization_barrier(state)
    (state, evals), metrics = scan(one, (state, evals), jnp.arange(cfg.num_updates))
    return state, metrics, evals
