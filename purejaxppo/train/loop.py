"""`make_train`: a scan of the learner's step, with evaluations along the way."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from purejaxppo.maths.keys import as_key, derive
from purejaxppo.parts.envs.registry import as_env
from purejaxppo.parts.envs.task import Randomize, Task
from purejaxppo.parts.model import Agent
from purejaxppo.parts.policy import Policy
from purejaxppo.settings.config import Config
from purejaxppo.steps.evaluation import check_fit, no_evaluation, play
from purejaxppo.steps.objective import ExtraLoss
from purejaxppo.steps.optimizer import MakeOptimizer
from purejaxppo.train.build import make_learner
from purejaxppo.train.learner import Learner
from purejaxppo.train.state import State
from purejaxppo.types import Array, Evaluation, Metrics

_EVALUATION_STREAM = 2  # of the state's key, whose streams 0 and 1 are training's


class Output(struct.PyTreeNode):
    policy: Policy
    state: State
    metrics: Metrics  # each [num_updates]
    evals: Evaluation | None  # each [num_evals, eval_episodes]


def make_train(
    cfg: Config | Mapping[str, Any],
    *,
    env: Any = None,
    randomize: Randomize | None = None,
    agent: Agent | None = None,
    optimizer: MakeOptimizer | None = None,
    extra_loss: ExtraLoss | None = None,
    update_rule: tuple[Callable, Callable] | None = None,
) -> Callable[..., Output]:
    """The pure function `train(key, **overrides)`, ready for `jax.jit` and `jax.vmap`.

    Overrides are continuous settings, `env_params` and `init_policy`, and may be traced. The
    keywords here are those of `make_learner`.
    """
    learner = make_learner(
        cfg,
        env=env,
        randomize=randomize,
        agent=agent,
        optimizer=optimizer,
        extra_loss=extra_loss,
        update_rule=update_rule,
    )
    num_updates, every = learner.cfg.num_updates, learner.cfg.eval_every
    evaluate = make_evaluator(learner, env) if every else None

    def step(loop: tuple[State, Evaluation | None], number: Array) -> tuple[tuple, Metrics]:
        state, evals = loop
        state, metrics = learner.step(state)
        if evaluate and every and every <= num_updates:

            def record(evals: Evaluation) -> Evaluation:
                return jax.tree.map(
                    lambda rows, row: rows.at[number // every].set(row), evals, evaluate(state)
                )

            # The counter is the same for all runs of a vmap, so this stays a real branch.
            evals = jax.lax.cond((number + 1) % every == 0, record, lambda evals: evals, evals)
        return (state, evals), metrics

    def train(key: Array, **overrides: Any) -> Output:
        # Otherwise XLA would fold the settings into the loop, and round unlike a run in chunks.
        state = jax.lax.optimization_barrier(learner.init(key, **overrides))
        evals = no_evaluation((num_updates // every, learner.cfg.eval_episodes)) if every else None
        (state, evals), metrics = jax.lax.scan(step, (state, evals), jnp.arange(num_updates))
        return Output(learner.policy(state), state, metrics, evals)

    return train


def make_evaluator(learner: Learner, env: Any) -> Callable[..., Evaluation]:
    """Scores a state in the training environment, changed by `eval_env_params`."""
    cfg, task = learner.cfg, learner.task
    fixed, randomize = cfg.eval_env_params, task.randomize

    def draw_the_rest(key: Array) -> dict[str, Any]:
        drawn = randomize(key) if randomize else {}
        return {name: value for name, value in drawn.items() if name not in fixed}

    if fixed:
        task = Task(
            as_env(cfg.env if env is None else env, {**cfg.env_params, **fixed}),
            max_episode_steps=cfg.max_episode_steps,
            action_repeat=cfg.action_repeat,
            randomize=draw_the_rest if randomize else None,
            keep=fixed,
        )

    def evaluate(state: State, deterministic: bool = True) -> Evaluation:
        policy = learner.policy(state)
        check_fit(policy, task)
        params = task.inherited(learner.task, state.env_params, fixed)
        key = derive(as_key(state.key), _EVALUATION_STREAM)
        episodes = cfg.eval_episodes
        return play(
            policy, params, key, task=task, num_episodes=episodes, deterministic=deterministic
        )

    return evaluate
