"""Combinations without a meaning, each refused with its reason when the trainer is built."""

import warnings
from collections.abc import Iterator

import numpy as np

from purejaxppo.algorithms.kl_control import limits_kl
from purejaxppo.config.config import FIELDS, Config
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.actions import BoxActions
from purejaxppo.envs.task import Task
from purejaxppo.envs.wrapper import layers
from purejaxppo.envs.wrappers import Delay
from purejaxppo.networks.model import Agent, Model
from purejaxppo.networks.observations import is_image
from purejaxppo.train.collectors.base import Collector

_KL_CONTROLS = ("target_kl", "adaptive_kl")


def refuse_meaningless(
    cfg: Config,
    collector: Collector,
    model: Model,
    agent: Agent,
    own_optimizer: bool,
    own_rule: bool,
) -> None:
    task = collector.task
    reasons = [
        *_update(cfg, own_optimizer, own_rule),
        *_networks(cfg, model, agent),
        *_sequences(cfg, collector, model),
        *_actions(cfg, model),
        *_environment(cfg, task),
        *_games(cfg, task, model),
    ]
    if reasons:
        raise ValueError(" ".join(reasons))
    model.check_sequences()
    if cfg.advantage == "vtrace" and not cfg.recompute_advantages:
        warnings.warn(
            "advantage='vtrace' gives the same as GAE unless recompute_advantages is on.",
            stacklevel=1,
        )
    if agent.actor and isinstance(model.actions, BoxActions) and not model.actions.bounded:
        space = task.env.action_space
        if np.any(space.low > 0) or np.any(space.high < 0):
            warnings.warn(
                f"Where a bound of {space} is infinite, your actor's output is the action itself. "
                "Start it inside the bounds, or every sample is clipped and nothing is learned.",
                stacklevel=1,
            )


def _update(cfg: Config, own_optimizer: bool, own_rule: bool) -> Iterator[str]:
    controls = [name for name in _KL_CONTROLS if getattr(cfg, name) is not None]
    if cfg.algorithm == "trpo":
        if cfg.share_torso:
            yield "TRPO cannot use share_torso: fitting the critic would move the policy unchecked."
        for name in controls:
            yield f"{name} steers PPO's steps; TRPO's are bounded by max_kl."
    if cfg.final_ent_coef is not None and cfg.ent_coef is None:
        yield "final_ent_coef is where ent_coef goes, which is off."
    if cfg.final_clip_eps is not None and cfg.clip_eps is None:
        yield "final_clip_eps is where clip_eps goes, which is off."
    if cfg.lr_halve_after is not None and cfg.target_kl is None:
        yield "lr_halve_after counts the stops of target_kl, which is off."
    if own_rule:
        replaced = controls + ["optimizer"] * own_optimizer + ["TRPO"] * (cfg.algorithm == "trpo")
        for name in replaced:
            yield f"update_rule replaces the built-in update, so {name} would do nothing."


def _networks(cfg: Config, model: Model, agent: Agent) -> Iterator[str]:
    own = [module for module in (agent.actor, agent.critic) if module is not None]
    if cfg.share_torso:
        if model.actor_view != model.critic_view:
            yield "share_torso needs critic_obs and actor_obs to be the same: there is one torso."
        if own:
            yield "share_torso cannot reach into the actor or the critic of agent=: give a torso."
    if cfg.rnn and not model.recurrent:
        yield "rnn adds memory to the default networks, but agent= replaces both."
    if cfg.head_hidden and len(own) == 2:
        yield "head_hidden adds layers to the default networks, but agent= replaces both."
    if cfg.dtype != "float32" and len(own) == 2:
        yield "dtype is that of the default networks, but agent= replaces both."
    if cfg.dtype != "float32" and agent.torso is not None and not cfg.rnn:
        yield "dtype is that of the default torso and of rnn: set it in the torso of agent=."
    fields = model.actor_view.fields + model.critic_view.fields
    if cfg.torso == "cnn" and not any(is_image(field.seen_shape) for field in fields):
        yield (
            "torso='cnn' needs an observation of shape (height, width), with or without channels, "
            f"not {', '.join(sorted({str(field.shape) for field in fields}))}."
        )
    if cfg.rnn == "transformer" and cfg.rnn_size % cfg.attention_heads:
        yield f"attention_heads={cfg.attention_heads} must divide rnn_size={cfg.rnn_size}."
    for name in ("attention_window", "attention_heads"):
        if cfg.rnn != "transformer" and getattr(cfg, name) != FIELDS[name].default:
            yield f"{name} needs rnn='transformer'."


def _sequences(cfg: Config, collector: Collector, model: Model) -> Iterator[str]:
    sequences = cfg.num_envs // cfg.num_devices * collector.sequences(model) // model.agents
    if model.recurrent and sequences % cfg.num_minibatches:
        where = " on each device" if cfg.num_devices > 1 else ""
        yield f"num_minibatches={cfg.num_minibatches} must divide the {sequences} sequences{where}."


def _actions(cfg: Config, model: Model) -> Iterator[str]:
    if not model.actions.box:
        if cfg.action_dist != "gaussian":
            yield f"action_dist={cfg.action_dist!r} needs a Box, but the actions are discrete."
    elif cfg.action_dist != "gaussian" and not model.actions.box.bounded:
        yield f"action_dist={cfg.action_dist!r} needs finite bounds, but the Box is unbounded."
    if not model.has_std:
        why = "action_dist='beta'" if cfg.action_dist == "beta" else "a discrete action"
        for name in ("state_dependent_std", "min_std"):
            if getattr(cfg, name):
                yield f"{name} shapes a Gaussian's deviation, which {why} does not have."
    elif cfg.min_std is not None and cfg.min_std >= cfg.init_std:
        yield f"min_std={cfg.min_std} must be under init_std={cfg.init_std}."


def _environment(cfg: Config, task: Task) -> Iterator[str]:
    if cfg.explore_coef is not None and not getattr(task.env, "exploration_priors", None):
        yield "explore_coef needs the environment's exploration_priors, and it has none."
    if cfg.score is not None and cfg.score not in task.info_names:
        yield f"score: {unknown_name('name in info', cfg.score, task.info_names)}"
    yield from task.refusals(cfg)


def _games(cfg: Config, task: Task, model: Model) -> Iterator[str]:
    given = {"opponent_pool": cfg.opponent_pool, "eval_opponent": cfg.eval_opponent}
    for name in filter(given.get, given) if task.num_seats == 1 else ():
        yield f"{name} needs several players or agents, and this environment has one."
    if not cfg.share_agents and task.num_seats == 1:
        yield "share_agents=False needs several players or agents, and this environment has one."
    if cfg.opponent_pool:
        instances = cfg.num_envs // cfg.num_devices
        if instances < 2 * task.num_seats:
            yield f"opponent_pool needs {2 * task.num_seats} instances on a device, for each seat."
        elif model.actor.memory is not None and instances < 2 * cfg.opponent_pool:
            yield (
                f"With a memory, opponent_pool={cfg.opponent_pool} needs {2 * cfg.opponent_pool} "
                "instances on a device, as each snapshot keeps its own."
            )
    elif cfg.opponent_every != FIELDS["opponent_every"].default:
        yield "opponent_every needs opponent_pool."
    if task.in_turns:
        if any(isinstance(layer, Delay) for layer in layers(task.env)):
            yield "In a game of turns, Delay would mix up the players' steps."
        if task.action_repeat > 1:
            yield "In a game of turns, action_repeat would move for the other players."
        if cfg.num_steps <= task.num_seats:
            yield f"num_steps must be above the number of players, which is {task.num_seats}."


def unused_settings(
    cfg: Config, model: Model, own_optimizer: bool, own_rule: bool
) -> dict[str, str]:
    """The continuous settings that have a value but no effect, each with what turns it on."""
    unused = {}
    if cfg.algorithm != "trpo":
        unused["max_kl"] = unused["cg_damping"] = "algorithm='trpo' in Config"
    elif cfg.critic_lr is not None:
        unused["lr"] = "critic_lr=None in Config, as TRPO's only optimiser is the critic's"
    if own_rule or not limits_kl(cfg):
        unused["kl_limit"] = "the built-in PPO, without target_kl or adaptive_kl"
    if not cfg.normalize_obs:
        unused["obs_clip"] = "normalize_obs in Config"
    if not model.has_std:
        gaussian = "a Gaussian policy: a Box, and action_dist in Config"
        unused["init_std"] = unused["noise_correlation"] = gaussian
    if own_optimizer:
        unused["adam_eps"] = "the default optimizer"
    return unused
