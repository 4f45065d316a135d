"""Score a policy. Each instance plays exactly one episode, so short ones are not favoured."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.vector import VectorEnv

from purejaxppo.config.frozen import FrozenDict
from purejaxppo.config.validators import COUNT, FLAG, INSTANCES, PARAMS, one_of, optional
from purejaxppo.envs.actions import random_action
from purejaxppo.envs.gymnasium.source import is_gymnasium
from purejaxppo.envs.gymnasium.task import GymnasiumTask
from purejaxppo.envs.parameters import as_saved, check_name, inert
from purejaxppo.envs.registry import full_name, name_of
from purejaxppo.envs.task import Instance, Randomize, Task
from purejaxppo.envs.wrapper import layers
from purejaxppo.envs.wrappers import is_built_in, wrapped
from purejaxppo.maths.outliers import REWARD, are_prizes, explosion_limit
from purejaxppo.networks.policy import EnvSpec, Policy, check_single
from purejaxppo.speed.keys import as_key, split, streams
from purejaxppo.train import gymnasium
from purejaxppo.train.games import is_opponent
from purejaxppo.train.rollout import decide, initial_carry
from purejaxppo.trees import fold, is_traced, select, unfold, zeros_like
from purejaxppo.types import Array, Evaluation, PyTree, Scalars

DEFAULT_MAX_STEPS = 10_000
_SIMULATORS = 8  # that `evaluate` opens of a Gymnasium environment


def evaluate(
    policy: Policy,
    env: Any,
    key: Array,
    *,
    num_episodes: int = 128,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    env_params: Mapping[str, Any] | None = None,
    randomize: Randomize | None = None,
    opponent: Policy | str | None = None,
) -> Evaluation:
    """Play `num_episodes` episodes in `env`, an object or a name.

    It works under jit and vmap, unless the environment is Gymnasium's.
    `deterministic` says whether a policy takes its most likely actions, or samples them. By default
    each goes by its own `eval_actions`.

    The training environment's name takes the training parameters, with `env_params` on top. An
    episode that reaches `max_steps` is stopped, and flagged in `.cut`. The default is 10,000, or
    the environment's own limit if that is longer.

    `randomize` draws parameters for each episode, as in training, except those in `env_params`. A
    policy does not remember the function that it was trained with, so give it again.

    An `opponent`, which is "random" or a policy, takes all seats but one. In episode i, that is
    seat i modulo their number.
    """
    check_single(policy, "evaluate")
    if is_gymnasium(env) and is_traced((policy, key)):
        raise ValueError("A Gymnasium environment runs in Python: evaluate outside jit and vmap.")
    task, params = resolve(policy, env, env_params)
    if randomize is not None:
        task = task.randomised(randomize, fixed=tuple(env_params or ()))
    return played(
        acting(policy, deterministic),
        params,
        as_key(key),
        task,
        num_episodes=INSTANCES.apply("num_episodes", num_episodes),
        max_steps=optional(COUNT).apply("max_steps", max_steps),
        opponent=_checked_opponent(opponent, task, deterministic),
    )


def acting(policy: Policy, deterministic: bool | None) -> Policy:
    """With the `eval_actions` that the argument `deterministic` asks for, if it is given."""
    if optional(FLAG).apply("deterministic", deterministic) is None:
        return policy
    return policy.replace(eval_actions="mode" if deterministic else "sample")


def resolve(policy: Policy, env: Any, env_params: Mapping[str, Any] | None) -> tuple[Task, Scalars]:
    """The task in which `policy` plays `env`, an object or a name, and its traced parameters."""
    given = dict(env_params or {})
    traced = {k: v for k, v in given.items() if is_traced(v)}
    concrete = PARAMS.apply("env_params", {k: v for k, v in given.items() if k not in traced})
    origin = policy.origin

    if is_gymnasium(env):
        task, params = _gymnasium_task(policy, env, concrete)
    elif isinstance(env, str) and full_name(env) == origin.name:
        task = _named_task(origin, concrete)
        params = task.inherited(
            _named_task(origin, FrozenDict({})), policy.env_params, fixed=concrete
        )
    elif isinstance(env, str):
        other = origin._replace(name=env, env_params=FrozenDict({}), max_episode_steps=None)
        task = _named_task(other, concrete)
        params = task.params
    else:
        bare = not any(map(is_built_in, layers(env)))
        env = wrapped(env, concrete, origin.wrappers if bare else ())
        limit = origin.max_episode_steps if name_of(env) == origin.name else None
        task = Task(env, max_episode_steps=limit, action_repeat=origin.action_repeat, keep=given)
        params = task.params

    check_fit(policy, task)
    return task, {**params, **task.checked_parameters(traced)}


def played(
    policy: Policy,
    params: Scalars,
    key: Array,
    task: Task,
    num_episodes: int,
    max_steps: int | None = None,
    num_envs: int = _SIMULATORS,
    opponent: Policy | str | None = None,
) -> Evaluation:
    """By `play`, or for a Gymnasium environment in `num_envs` simulators."""
    how: dict[str, Any] = {"num_episodes": num_episodes}
    if not isinstance(task, GymnasiumTask):
        how |= {"random": True} if isinstance(opponent, str) else {"opponent": opponent}
        return play(policy, params, key, task=task, max_steps=max_steps, **how)
    how |= {
        "num_envs": num_envs,
        "stop_at": max_steps or max(DEFAULT_MAX_STEPS, task.limit({}) or 0),
    }
    return _with_returns(gymnasium.play(policy, params, key, task, **how))


@jax.jit(static_argnames=("task", "num_episodes", "max_steps", "random"))
def play(
    policy: Policy,
    params: Scalars,
    key: Array,
    *,
    task: Task,
    num_episodes: int,
    max_steps: int | None = None,
    opponent: Policy | None = None,
    random: bool = False,
) -> Evaluation:
    policy, opponent, params = jax.lax.stop_gradient((policy, opponent, params))
    rows, against = num_episodes * task.num_agents, random or opponent is not None
    limit = task.limit(params)
    stop_at = max_steps or jnp.maximum(DEFAULT_MAX_STEPS, 0 if limit is None else limit)

    def act(who: Policy, key: Array, current: Instance, carry: PyTree) -> tuple[PyTree, PyTree]:
        dist, carry, _ = decide(who, current, carry)
        return who.scored_action(dist, key), carry

    def step(loop: tuple) -> tuple:
        key, running, result, current, (carry, their_carry) = loop
        key, action_key, step_key, their_key = streams(key, 4)
        action, carry = act(policy, action_key, current, carry)
        if opponent is not None:
            theirs, their_carry = act(opponent, their_key, current, their_carry)
        elif random:
            mask = fold(current.action_mask)
            theirs = random_action(task.actions, their_key, rows, mask, task.bounds(params))
        action = select(is_opponent(task, current), theirs, action) if against else action
        current, now = jax.vmap(task.step, (0, 0, 0, None))(
            split(step_key, (num_episodes,)), current, unfold(action, num_episodes), params
        )
        ended = now.terminated | now.truncated
        cut = current.broken | ((current.time >= stop_at) & ~ended)
        after = result.replace(
            lengths=current.time,
            cut=cut,
            broken=current.broken,
            agent_returns=result.agent_returns + now.reward,
            info=jax.tree.map(jnp.add, result.info, now.info),
        )
        result = select(running, after, result)
        return key, running & ~ended & ~cut, result, current, (carry, their_carry)

    key, reset_key = streams(key, 2)
    current = jax.vmap(task.reset, (0, None))(split(reset_key, (num_episodes,)), params)
    carry = tuple(who and initial_carry(who, rows)["actor"] for who in (policy, opponent))
    loop = key, jnp.ones(num_episodes, bool), no_evaluation(task, (num_episodes,)), current, carry
    return _with_returns(jax.lax.while_loop(lambda loop: loop[1].any(), step, loop)[2], against)


def no_evaluation(task: Task, shape: tuple[int, ...]) -> Evaluation:
    zeros, never = jnp.zeros(shape, jnp.float32), jnp.zeros(shape, bool)
    agents = jnp.zeros((*shape, task.num_seats), jnp.float32)
    info = dict.fromkeys(task.info_names, zeros)
    return Evaluation(zeros, jnp.zeros(shape, jnp.int32), never, never, agents, info)


def _with_returns(result: Evaluation, against: bool = False) -> Evaluation:
    """A broken episode gets the lowest return, and one that exploded is broken too."""
    largest = jnp.abs(result.agent_returns).max(1)
    huge = largest > explosion_limit(largest / jnp.maximum(result.lengths, 1), REWARD)
    exploded = huge & ~are_prizes(huge.sum(), result.lengths.sum())
    sums = result.agent_returns, result.info
    each, info = select(exploded, zeros_like(sums), sums)
    broken, episodes = result.broken | exploded, jnp.arange(len(each))
    returns = each[episodes, episodes % each.shape[1]] if against else each.mean(1)
    return result.replace(
        returns=jnp.where(broken, returns.min(), returns),
        cut=result.cut | broken,
        broken=broken,
        agent_returns=jnp.where(broken[:, None], each.min(0), each),
        info=info,
    )


def check_fit(policy: Policy, task: Task) -> None:
    """Refuse an environment whose observations or actions are not the policy's."""
    ours, theirs = (
        (x.spec, x.discrete and x.discrete.sizes) for x in (policy.model.actions, task.actions)
    )
    if ours != theirs:
        raise ValueError(f"The policy does not fit the action space {task.env.action_space}.")
    if policy.model.agents not in (1, task.num_agents):
        raise ValueError(f"The policy has {policy.model.agents} agents, not {task.num_agents}.")
    try:
        jax.eval_shape(policy.model.actor_view.checked, task.obs_spec)
    except ValueError:
        wanted = jax.tree.map(jnp.shape, policy.model.actor_view.example())
        found = jax.tree.map(jnp.shape, task.obs_spec)
        raise ValueError(f"The policy needs observations of shape {wanted}, not {found}.") from None


def _checked_opponent(opponent: Any, task: Task, deterministic: bool | None) -> Policy | str | None:
    if opponent is not None and task.num_seats == 1:
        raise ValueError("opponent needs several players or agents, and this environment has one.")
    if isinstance(opponent, str | None):
        return one_of(None, "random").apply("opponent", opponent)
    check_single(opponent, "opponent")
    check_fit(opponent, task)
    return acting(opponent, deterministic)


def _gymnasium_task(policy: Policy, env: Any, changes: Mapping) -> tuple[Task, Scalars]:
    """The training environment's name takes its parameters, and a function keeps its own."""
    origin = policy.origin
    if isinstance(env, VectorEnv):
        return (task := GymnasiumTask(env, changes, (), None, 1)), task.params
    same = name_of(env) == origin.name
    inherits = same and isinstance(env, str)
    given = {**(origin.env_params if inherits else {}), **changes}
    limit = origin.max_episode_steps if same else None
    task = GymnasiumTask(env, given, origin.wrappers, limit, origin.action_repeat)
    kept = task.params.keys() & policy.env_params.keys() - changes.keys() if inherits else ()
    return task, task.params | {name: policy.env_params[name] for name in kept}


@functools.lru_cache(maxsize=16)
def _named_task(origin: EnvSpec, changes: FrozenDict) -> Task:
    """Kept, so that a second evaluation by name compiles nothing."""
    with as_saved():
        env = wrapped(origin.name, {**origin.env_params, **changes}, origin.wrappers)
    for name in changes.keys() & inert(env).keys():
        check_name(env, name)
    return Task(
        env,
        max_episode_steps=origin.max_episode_steps,
        action_repeat=origin.action_repeat,
        keep=changes,
    )
