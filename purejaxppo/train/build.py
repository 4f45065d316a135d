"""`make_learner`: from settings and users' own parts to a `Learner`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import jax

from purejaxppo.kernels.choice import Kernels, choose_kernels
from purejaxppo.kernels.descent import NativeDescent
from purejaxppo.parts.envs.adapter import Adapter
from purejaxppo.parts.envs.registry import as_env, full_name, name_of
from purejaxppo.parts.envs.task import Randomize, Task
from purejaxppo.parts.model import Agent, Model
from purejaxppo.parts.observations import View
from purejaxppo.settings.config import Config
from purejaxppo.settings.mappings import as_config
from purejaxppo.settings.rules import unknown_name
from purejaxppo.steps.objective import ExtraLoss
from purejaxppo.steps.optimizer import MakeOptimizer
from purejaxppo.steps.ppo import ppo
from purejaxppo.steps.rule import UpdateRule
from purejaxppo.steps.trpo import trpo
from purejaxppo.train.combinations import refuse_meaningless, unused_settings
from purejaxppo.train.learner import Learner
from purejaxppo.train.sharding import ShardedLearner, check_devices


class Parts(TypedDict, total=False):
    """The keywords of `make_learner`, for the functions that pass them on."""

    env: Any
    randomize: Randomize | None
    agent: Agent | None
    optimizer: MakeOptimizer | None
    extra_loss: ExtraLoss | None
    update_rule: tuple[Callable, Callable] | None


def given_parts(parts: Parts) -> list[str]:
    for name in parts:
        if name not in Parts.__annotations__:
            error = unknown_name("keyword", name, Parts.__annotations__)
            raise ValueError(f"{error} A setting goes in the Config.")
    return sorted(name for name, part in parts.items() if part is not None)


def make_learner(
    cfg: Config | Mapping[str, Any],
    *,
    env: Any = None,
    randomize: Randomize | None = None,
    agent: Agent | None = None,
    optimizer: MakeOptimizer | None = None,
    extra_loss: ExtraLoss | None = None,
    update_rule: tuple[Callable, Callable] | None = None,
) -> Learner:
    """Training one update at a time, for users who write their own loop.

    Args:
        cfg: a `Config`, or a dict of settings in our names or PureJaxRL's.
        env: an environment object (a user's or a suite's), in place of `cfg.env`.
        randomize: `key -> {parameter: value}`, drawn for each instance at each reset.
        agent: users' own Flax modules for the actor, the critic or both.
        optimizer: `learning_rate -> optax transformation`, applied after `max_grad_norm`.
        extra_loss: `(params, minibatch, outputs, key) -> (loss, metrics)`, added to the loss.
        update_rule: an `(init, update)` pair, in place of PPO or TRPO.
    """
    cfg, agent = as_config(cfg), agent or Agent()
    if env is None and cfg.env is None:
        raise ValueError("There is no environment: set Config(env=name), or pass env=object.")
    check_devices(cfg.num_devices)
    functions = {"randomize": randomize, "optimizer": optimizer, "extra_loss": extra_loss}
    for name, part in functions.items():
        if part is not None and not callable(part):
            raise ValueError(f"{name} must be a function, not {type(part).__name__}.")
    if update_rule is not None and not (
        isinstance(update_rule, Sequence) and len(update_rule) == 2
    ):
        raise ValueError(f"update_rule must be a pair (init, update), not {update_rule!r}.")
    if cfg.extra_coef is not None and extra_loss is None:
        raise ValueError("extra_coef weighs extra_loss, which is not given.")
    if not isinstance(agent, Agent):
        raise ValueError(f"agent must be an Agent(actor=..., critic=...), not {type(agent)}.")

    made = as_env(cfg.env if env is None else env, cfg.env_params)
    usual_repeat = made.action_repeat if isinstance(made, Adapter) else 1
    task = Task(
        made,
        max_episode_steps=cfg.max_episode_steps,
        action_repeat=usual_repeat if cfg.action_repeat == 1 else cfg.action_repeat,
        randomize=randomize,
    )
    obs_space = getattr(task.env, "observation_space", None)
    view = View.of(task.obs_spec, obs_space, convolved=cfg.torso == "cnn")
    if cfg.actor_obs is None and task.privileged:
        cfg = cfg.replace(actor_obs=[name for name in view.names if name not in task.privileged])
    model = Model.build(cfg, agent, view, task.actions)
    refuse_meaningless(cfg, task, model, agent, optimizer is not None, update_rule is not None)
    own = {"optimizer": optimizer, "extra_loss": extra_loss, "update_rule": update_rule}
    own_parts = ["agent"] * (agent != Agent()) + [k for k, x in own.items() if x is not None]
    kernels = choose_kernels(cfg, model, own_parts)
    rule = _built_in(cfg, optimizer, kernels) if update_rule is None else UpdateRule(*update_rule)
    unused = unused_settings(cfg, model, optimizer is not None)
    kind = ShardedLearner if cfg.num_devices > 1 else Learner
    name = full_name(cfg.env) if cfg.env and env is None else name_of(task.env)
    learner = kind(cfg, name, task, model, rule, extra_loss, unused, kernels)
    if randomize or agent != Agent():  # so that a mistake in them shows now
        jax.eval_shape(learner.init, jax.random.key(0))
    return learner


def _built_in(cfg: Config, optimizer: MakeOptimizer | None, kernels: Kernels) -> UpdateRule:
    if kernels.library:
        return ppo(cfg, optimizer, functools.partial(NativeDescent, library=kernels.library))
    return {"ppo": ppo, "trpo": trpo}[cfg.algorithm](cfg, optimizer)
