"""`Collector`: all that the rest of the package may know of an environment.

A subclass says how its instances are stepped. All else is the same for each, and is here.
"""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from purejaxppo.algorithms.optimizer import scheduled
from purejaxppo.config.config import Config
from purejaxppo.envs.task import Task
from purejaxppo.networks.model import Model
from purejaxppo.networks.policy import Policy
from purejaxppo.train.collectors.actor import Actor, initial_carry
from purejaxppo.train.collectors.assemble import Record, as_evaluation, as_rollout, with_values
from purejaxppo.train.state import Episodes, State
from purejaxppo.types import Array, Evaluation, PyTree, Rollout, Scalars

DEFAULT_MAX_STEPS = 10_000  # of an episode in `play`, unless the task's own limit is longer
Choose = Callable[[Scalars, Array], Scalars]  # from a fresh level and a key to the level to play


class Frame(NamedTuple):
    """A moment of an episode that is shown."""

    instance: Any  # whose `state` the environment can draw
    step: int
    episode_return: float  # so far
    last: bool
    cut: bool


@dataclasses.dataclass(frozen=True)
class Collector(abc.ABC):
    cfg: Config
    task: Task

    compiles: ClassVar[bool]  # whether JAX can trace its stepping, and its episodes be saved

    def init(self, state: State, policy: Policy) -> State:
        """`state`, with episodes that have yet to begin."""
        count, rows = self.cfg.num_envs, self.cfg.num_envs * self.sequences(policy.model)
        carry = initial_carry(policy, rows) | self.begin(state, policy)[2].initial_memory(count)
        returns = jnp.zeros(rows, jnp.float32) if self.cfg.normalize_reward else None
        return state.replace(episodes=Episodes(self.instances(state.env_params), carry, returns))

    def collect(
        self, state: State, policy: Policy, choose: Choose | None = None
    ) -> tuple[State, Rollout]:
        """The actor steps the instances, and then the critic values it all: a rollout [T, B]."""
        state, key, actor = self.begin(state, policy)
        # Experience is data. That also lets users differentiate an update, loops and all.
        actor, episodes, params = jax.lax.stop_gradient((actor, state.episodes, state.env_params))
        instances, memory, record = self.record(key, actor, episodes, params, choose)
        rollout = self.arranged(as_rollout(record, episodes.carry), record)
        rollout, critic = with_values(policy, rollout)
        episodes = Episodes(instances, memory | {"critic": critic}, episodes.running_returns)
        return state.replace(episodes=episodes), rollout

    def play(
        self,
        policy: Policy,
        params: Scalars,
        key: Array,
        episodes: int,
        max_steps: int | None = None,
        opponent: Policy | str | None = None,
    ) -> Evaluation:
        """Each instance plays exactly one episode, so that short ones are not favoured."""
        actor = self.actor(policy) if opponent is None else self.versus(policy, opponent, params)
        played = self.played(actor, params, key, episodes, max_steps)
        return as_evaluation(played, against=opponent is not None)

    def levels(self, params: Scalars, key: Array, episodes: int) -> Scalars:
        """Those that `play` draws with this key, where they are known."""
        return {}

    def no_evaluation(self, shape: tuple[int, ...]) -> Evaluation:
        zeros, never = jnp.zeros(shape, jnp.float32), jnp.zeros(shape, bool)
        agents = jnp.zeros((*shape, self.task.num_seats), jnp.float32)
        info = dict.fromkeys(self.task.info_names, zeros)
        return Evaluation(zeros, jnp.zeros(shape, jnp.int32), never, never, agents, info)

    # Who acts, and what the rollout's rows are

    def begin(self, state: State, policy: Policy) -> tuple[State, Array, Actor]:
        """The state that has moved on, the key of its rollout, and who acts in that."""
        actor = self.actor(policy.replace(eval_actions="sample"), True)
        correlation = scheduled(self.cfg, state.settings, state.update).get("noise_correlation")
        return *state.with_next_key(), actor.replace(noise_correlation=correlation)

    def actor(self, policy: Policy, records: bool = False) -> Actor:
        return Actor(policy, self.task.num_agents, records)

    def versus(self, policy: Policy, opponent: Policy | str, params: Scalars) -> Actor:
        raise ValueError("opponent needs several players or agents, and this environment has one.")

    def sequences(self, model: Model) -> int:
        """The rollout's rows for each instance."""
        return self.task.num_agents

    def arranged(self, rollout: Rollout, record: Record) -> Rollout:
        return rollout

    # How the instances are stepped

    @abc.abstractmethod
    def instances(self, params: Scalars) -> PyTree:
        """What `Episodes` keeps of them."""

    @abc.abstractmethod
    def record(
        self, key: Array, actor: Actor, episodes: Episodes, params: Scalars, choose: Choose | None
    ) -> tuple:
        """The instances and the actor's memory after `num_steps` steps, and a `Record` of those."""

    @abc.abstractmethod
    def played(
        self, actor: Actor, params: Scalars, key: Array, episodes: int, max_steps: int | None
    ) -> Evaluation:
        """All but its `returns`."""

    @abc.abstractmethod
    def frames(self, actor: Actor, params: Scalars, key: Array, max_steps: int) -> Iterator[Frame]:
        """The one episode that `played` plays with this key, a moment at a time."""

    def jit(self, function: Callable, **options: Any) -> Callable:
        """`jax.jit`, for a function that calls `play`."""
        return jax.jit(function, **options) if self.compiles else function

    def map(self, function: Callable, xs: PyTree) -> PyTree:
        """`jax.lax.map`, for the same."""
        if self.compiles:
            return jax.lax.map(function, xs)
        rows = range(len(jax.tree.leaves(xs)[0]))
        found = [function(jax.tree.map(lambda x, row=row: x[row], xs)) for row in rows]
        return jax.tree.map(lambda *x: jnp.stack(x), *found)
