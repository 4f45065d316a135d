"""`make_learner`: from settings and users' own parts to a `Learner`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import jax

from purejaxppo import extensions as built_in_extensions
from purejaxppo.algorithms.loss_terms import LossTerm, LossTerms
from purejaxppo.algorithms.optimizer import MakeOptimizer, Optimizer
from purejaxppo.algorithms.ppo import PPO
from purejaxppo.algorithms.priors import Priors
from purejaxppo.algorithms.trpo import TRPO
from purejaxppo.algorithms.update_rule import Context, UpdateRule
from purejaxppo.config.built_ins import built
from purejaxppo.config.config import Config
from purejaxppo.config.mappings import as_config
from purejaxppo.config.validators import check_function, unknown_name
from purejaxppo.envs.actions import MixedActions
from purejaxppo.envs.registry import refuse_uncompiled
from purejaxppo.envs.task import Randomize, Task
from purejaxppo.envs.tracing import traceable
from purejaxppo.kernels.choice import Kernels, choose_kernels
from purejaxppo.kernels.own_losses import reads_agent
from purejaxppo.networks.model import Agent, Model
from purejaxppo.networks.observations import View
from purejaxppo.train.collectors.choice import for_training
from purejaxppo.train.combinations import refuse_meaningless, unused_settings
from purejaxppo.train.hooks import Hooks
from purejaxppo.train.learner import Learner
from purejaxppo.train.sharding import ShardedLearner, check_devices
from purejaxppo.trees import zeros_like
from purejaxppo.types import Batch, PyTree


class Parts(TypedDict, total=False):
    """The keywords of `make_learner`, for the functions that pass them on."""

    env: Any
    randomize: Randomize | None
    agent: Agent | None
    optimizer: MakeOptimizer | None
    extra_loss: LossTerm | None
    update_rule: tuple[Callable, Callable] | None
    extensions: Mapping[str, Any] | None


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
    extra_loss: LossTerm | None = None,
    update_rule: tuple[Callable, Callable] | None = None,
    extensions: Mapping[str, Any] | None = None,
) -> Learner:
    """Training one update at a time, for users who write their own loop.

    Args:
        cfg: a `Config`, or a dict of settings in our names or PureJaxRL's.
        env: an environment object (a user's or a suite's), in place of `cfg.env`.
        randomize: `key -> {parameter: value}`, drawn for each instance at each reset, beside
            what `cfg.randomize` names. One of MuJoCo Playground's functions will also do.
        agent: users' own Flax modules for the actor, the critic or both.
        optimizer: `learning_rate -> optax transformation`, applied after `max_grad_norm`.
        extra_loss: `(params, minibatch, outputs, key) -> (loss, metrics)`, added to the loss.
        update_rule: an `(init, update)` pair, in place of PPO or TRPO.
        extensions: objects that add to PPO, by name. They run in this order.
    """
    refuse_uncompiled(as_config(cfg).env if env is None else env)
    return any_learner(**locals())  # every argument, by its name


def any_learner(cfg: Config | Mapping[str, Any], **parts: Unpack[Parts]) -> Learner:
    """Also for simulators on the host, whose steps `run` takes before each `learner.step`."""
    env, randomize, optimizer = parts.get("env"), parts.get("randomize"), parts.get("optimizer")
    extra_loss, update_rule = parts.get("extra_loss"), parts.get("update_rule")
    cfg, agent = as_config(cfg), parts.get("agent") or Agent()
    if env is None and cfg.env is None:
        raise ValueError("There is no environment: set Config(env=name), or pass env=object.")
    check_devices(cfg.num_devices)
    check_function("optimizer", optimizer)
    check_function("extra_loss", extra_loss)
    if update_rule is not None and not (
        isinstance(update_rule, Sequence) and len(update_rule) == 2
    ):
        raise ValueError(f"update_rule must be a pair (init, update), not {update_rule!r}.")
    if cfg.extra_coef is not None and extra_loss is None:
        raise ValueError("extra_coef weighs extra_loss, which is not given.")
    if not isinstance(agent, Agent):
        raise ValueError(f"agent must be an Agent(actor=..., critic=...), not {type(agent)}.")

    hooks = Hooks.of(all_extensions(cfg, parts.get("extensions")))
    steered = bool(hooks.having("choose_level"))
    collector = for_training(cfg, cfg.env if env is None else env, randomize, steered=steered)
    task = collector.task
    obs_space = getattr(task.env, "observation_space", None)
    view = View.of(task.obs_spec, obs_space, cfg, task.exact_spaces, task.stacked)
    _refuse_unreadable(cfg, task, view)
    task.expect(cfg.score or "")
    if cfg.actor_obs is None and task.privileged:
        cfg = cfg.replace(actor_obs=[name for name in view.names if name not in task.privileged])
    model = Model.build(cfg, agent, view, task.actions, task.num_seats)
    refuse_meaningless(cfg, collector, model, agent, optimizer is not None, update_rule is not None)

    priors = None
    if cfg.explore_coef is not None:
        priors = Priors(task.env.exploration_priors, model.actions)
    terms = LossTerms(cfg, priors, extra_loss)
    own = {"agent": agent != Agent(), "optimizer": optimizer, "update_rule": update_rule}
    additions = [f"your own {name}" for name, given in own.items() if given]
    additions += [*terms.on(), *(f"the surrogate of {x}" for x in hooks.having("surrogate"))]
    additions += ["a Dict or Tuple of actions"] * isinstance(task.actions, MixedActions)
    kernels = choose_kernels(cfg, model, additions)

    def rule(kernels: Kernels) -> UpdateRule:
        built_in = _built_in(cfg, optimizer, kernels, bool(hooks.having("loss")))
        return UpdateRule(*(update_rule or (built_in.init, built_in.update)))

    learner = (ShardedLearner if cfg.num_devices > 1 else Learner)(
        cfg=cfg,
        collector=collector,
        model=model,
        rule=rule(kernels),
        loss_terms=terms,
        hooks=hooks,
        kernels=kernels,
        origin=task.origin(cfg, by_name=env is None),
        unused=unused_settings(cfg, model, optimizer is not None, update_rule is not None),
    )
    if hooks.extensions:
        learner, reading = _traced_once(learner)
        if reading and kernels.library:
            losses = [f"the loss of {name}, which reads the agent" for name in reading]
            kernels = choose_kernels(cfg, model, losses)
            learner = dataclasses.replace(learner, kernels=kernels, rule=rule(kernels))
        return learner
    if randomize or agent != Agent():  # so that a mistake in them shows now
        jax.eval_shape(learner.init, jax.random.key(0))
    return learner


def all_extensions(cfg: Config, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that the config names, each under its name in lower case, and then those given."""
    if not isinstance(given, Mapping | None):
        raise ValueError(f"extensions must be a dict by name, not {type(given).__name__}.")
    named = [(next(iter(x)).lower(), built(vars(built_in_extensions), x)) for x in cfg.extensions]
    pairs = [*named, *(given or {}).items()]
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"Two extensions have the same name: {[name for name, _ in pairs]}.")
    return dict(pairs)


def _refuse_unreadable(cfg: Config, task: Task, view: View) -> None:
    """Leaving out a part, such as a mission in words, changes the task. So the user must say it."""
    wanted = [
        *(cfg.actor_obs or set(task.unreadable) - set(task.privileged)),
        *(cfg.critic_obs or ()),
    ]
    for name in set(wanted) & set(task.unreadable):
        raise ValueError(
            f"The observation's {name!r} is no array, so no network can see it. To train without "
            f"it, set actor_obs={view.names}, or add --actor-obs {' '.join(view.names)}."
        )


def _built_in(cfg: Config, custom: MakeOptimizer | None, kernels: Kernels, more: bool) -> PPO:
    """With `more`, extensions have a loss. Their gradient must not crowd the agent's in a clip."""
    groups: dict[str, tuple[str, ...]] = {"lr": ("actor", "critic")}
    if cfg.algorithm == "trpo":
        groups = {"critic_lr": ("critic",)}
    elif cfg.critic_lr is not None:
        groups = {"lr": ("actor",), "critic_lr": ("critic",)}
    optimizer = Optimizer(groups | ({"extensions": ("extensions",)} if more else {}), custom)
    return TRPO(cfg, optimizer) if cfg.algorithm == "trpo" else kernels.ppo(cfg, optimizer)


def _traced_once(learner: Learner) -> tuple[Learner, list[str]]:
    """Traces an update, so that a mistake shows now. A field that sets a shape stays plain.

    For a learner on the native kernels, it also gives the extensions whose loss reads the agent.
    """
    changing: set[str] = set()
    reading: set[str] = set()

    def watched(params: PyTree, state: PyTree, batch: Batch, context: Context) -> tuple:
        for name, term in zip(learner.hooks.having("loss"), context.objective.terms, strict=True):
            if reads_agent(term, params, batch, context):
                reading.add(name)
        return learner.rule.update(params, state, batch, context)

    rule = UpdateRule(learner.rule.init, watched) if learner.kernels.library else learner.rule

    def trace(names: Sequence[str]) -> None:
        hooks = learner.hooks.only(dict.fromkeys(names))
        tried = dataclasses.replace(learner, hooks=hooks, rule=rule)

        def first_update() -> tuple:
            first = tried.init(jax.random.key(0))
            if hooks.having("choose_level"):
                tried.collect(first)
            last = tried.update(first, zeros_like(tried.rollout_like(first)))[0]
            return first, last, tried.policy(last)

        try:
            states = jax.eval_shape(first_update)[:2]
        except Exception as error:
            # A simulator has yet to show its `info`, so it is taken to have what is looked up.
            missing = error if isinstance(error, KeyError) else error.__cause__
            name = missing.args[0] if isinstance(missing, KeyError) and missing.args else None
            if not (isinstance(name, str) and learner.task.expect(name)):
                raise
            return trace(names)
        before, after = ({*x.settings, *x.env_params} for x in states)
        changing.update(after - before)

    hooks = learner.hooks.only(traceable(learner.hooks.settings, trace))
    return dataclasses.replace(learner, hooks=hooks, changing=changing), sorted(reading)
