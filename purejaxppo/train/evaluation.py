"""`evaluate`: score a policy in any environment that it fits."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from purejaxppo.config.validators import COUNT, FLAG, INSTANCES, one_of, optional
from purejaxppo.envs.task import Randomize, Task
from purejaxppo.networks.policy import Policy, check_single
from purejaxppo.speed.keys import as_key
from purejaxppo.train.collectors.choice import for_policy
from purejaxppo.types import Array, Evaluation


def evaluate(
    policy: Policy,
    env: Any,
    key: Array,
    *,
    num_episodes: int = 128,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    env_params: Mapping[str, Any] | None = None,
    randomize: Randomize | Mapping[str, Any] | None = None,
    opponent: Policy | str | None = None,
) -> Evaluation:
    """Play `num_episodes` episodes in `env`, an object or a name.

    It works under jit and vmap, unless the environment is a simulator in Python.
    `deterministic` says whether a policy takes its most likely actions, or samples them. By default
    each goes by its own `eval_actions`.

    The training environment's name takes the training parameters, with `env_params` on top. An
    episode that reaches `max_steps` is stopped, and flagged in `.cut`. The default is 10,000, or
    the environment's own limit if that is longer.

    The parameters are nominal, unless `randomize` draws them for each episode. It is a function, as
    in training, or a dict such as `cfg.randomize`. It leaves those in `env_params` alone.

    An `opponent`, which is "random" or a policy, takes all seats but one. In episode i, that is
    seat i modulo their number.
    """
    check_single(policy, "evaluate")
    collector, params = for_policy(policy, env, env_params, randomize)
    check_fit(policy, collector.task)
    key, count = as_key(key), INSTANCES.apply("num_episodes", num_episodes)
    result = collector.play(
        acting(policy, deterministic),
        params,
        key,
        count,
        optional(COUNT).apply("max_steps", max_steps),
        _checked_opponent(opponent, collector.task, deterministic),
    )
    return result.replace(levels=collector.levels(params, key, count))


def acting(policy: Policy, deterministic: bool | None) -> Policy:
    """With the `eval_actions` that the argument `deterministic` asks for, if it is given."""
    if optional(FLAG).apply("deterministic", deterministic) is None:
        return policy
    return policy.replace(eval_actions="mode" if deterministic else "sample")


def check_fit(policy: Policy, task: Task) -> None:
    """Refuse an environment whose observations or actions are not the policy's."""
    ours, theirs = (
        (x.spec, x.discrete and x.discrete.sizes) for x in (policy.model.actions, task.actions)
    )
    if ours != theirs:
        raise ValueError(f"The policy does not fit the action space {task.env.action_space}.")
    if policy.model.agents not in (1, task.num_seats):
        raise ValueError(f"The policy has {policy.model.agents} agents, not {task.num_seats}.")
    try:
        jax.eval_shape(policy.model.actor_view.checked, task.obs_spec)
    except ValueError:
        wanted = jax.tree.map(jnp.shape, policy.model.actor_view.example())
        found = jax.tree.map(jnp.shape, task.obs_spec)
        raise ValueError(f"The policy needs observations of shape {wanted}, not {found}.") from None


def _checked_opponent(opponent: Any, task: Task, deterministic: bool | None) -> Policy | str | None:
    if isinstance(opponent, str | None):
        return one_of(None, "random").apply("opponent", opponent)
    check_single(opponent, "opponent")
    check_fit(opponent, task)
    return acting(opponent, deterministic)
