"""One episode, a step at a time, so that no more than one state is held however long it is."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import jax

from purejaxppo.envs.task import Instance, Task
from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, split, streams
from purejaxppo.train.rollout import decide, initial_carry
from purejaxppo.trees import add_axis, take
from purejaxppo.types import Array, PyTree, Scalars


class Frame(NamedTuple):
    instance: Instance
    step: int
    episode_return: float  # so far
    last: bool
    cut: bool


def frames(
    policy: Policy, task: Task, params: Scalars, seed: int, max_steps: int
) -> Iterator[Frame]:
    """The first state, and the one after each environment step. Keys are drawn as `play` does."""
    key, current, carry = _start(policy, params, as_key(jax.random.key(seed)), task)
    step, total = 0, 0.0
    yield Frame(current, step, total, last=False, cut=False)
    while True:
        key, carry, action, keys = _choose(policy, key, current, carry, task.action_repeat)
        for step_key in keys:
            after, outcome = _advance(params, step_key, current, action, task)
            reward, ended, broken = (x.item() for x in outcome)
            # What is not finite cannot be drawn, so the last good state stands in for it.
            current = current if broken else after
            step, total = step + 1, total + reward
            cut = broken or (step >= max_steps and not ended)
            yield Frame(current, step, total, last=ended or cut, cut=cut)
            if ended or cut:
                return


@jax.jit(static_argnames="task")
def _start(policy: Policy, params: Scalars, key: Array, task: Task) -> tuple:
    key, reset_key = streams(key, 2)
    first = task.reset(split(reset_key, ()), params)
    return key, first, initial_carry(policy, task.num_agents)["actor"]


@jax.jit(static_argnames="repeats")
def _choose(policy: Policy, key: Array, current: Instance, carry: PyTree, repeats: int) -> tuple:
    """The next key and carry, the agents' actions, and a key for each step that repeats them."""
    key, action_key, step_key = streams(key, 3)
    dist, carry, _ = decide(policy, add_axis(current), carry)
    action = policy.scored_action(dist, action_key)
    keys = split(step_key, (1,))
    return key, carry, action, list(keys if repeats == 1 else split(take(keys, 0), (repeats,)))


@jax.jit(static_argnames="task")
def _advance(params: Scalars, key: Array, current: Instance, action: Array, task: Task) -> tuple:
    once = copy.copy(task)
    once.action_repeat = 1  # the states within a repeat get their frames too
    after, now = once.step(key, current, action, params)
    return after, (now.reward.mean(), now.terminated | now.truncated, after.broken)
