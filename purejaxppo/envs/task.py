"""`Task`: what a learner knows of an environment, whether JAX or the host steps it."""

import abc
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from purejaxppo.config.built_ins import WRAPPERS
from purejaxppo.config.config import Config
from purejaxppo.config.draws import RANGES
from purejaxppo.config.frozen import FrozenDict, plain
from purejaxppo.envs.actions import Actions, bounds_of
from purejaxppo.envs.tracing import held
from purejaxppo.trees import is_traced
from purejaxppo.types import Array, PyTree, Scalars

Randomize = Callable[..., Any]  # key -> {parameter: value}, or one of Playground's functions


class EnvSpec(NamedTuple):
    """The environment that a policy was trained in, so that `evaluate` can build it again."""

    name: str
    env_params: FrozenDict
    max_episode_steps: int | None
    action_repeat: int
    masked: bool = False  # it gave action masks
    wrappers: tuple = ()  # the built-in ones around it, as `Config.wrappers` has them
    in_turns: bool = False  # its players take turns
    randomize: FrozenDict = FrozenDict({})  # as in `Config`
    control: FrozenDict = FrozenDict({})  # any of `dt`, `substeps` and the `actuators`' names

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        """From the dicts and lists that a file holds."""
        found = cls(**data)
        return found._replace(
            env_params=FrozenDict(found.env_params),
            wrappers=WRAPPERS.apply("wrappers", found.wrappers),
            randomize=RANGES.apply("randomize", found.randomize),
            control=FrozenDict(found.control),
        )


def control_of(facts: Mapping[str, Any]) -> FrozenDict:
    """For `EnvSpec.control`. An attribute `dt` counts only if it is one plain number."""
    dt = None if is_traced(facts["dt"]) else plain(facts["dt"])
    return FrozenDict({**facts, "dt": float(f"{dt:.6g}")} if isinstance(dt, float | int) else {})


class Task(abc.ABC):
    env: Any  # with the spaces, and any `exploration_priors` and `render`
    actions: Actions
    obs_spec: PyTree  # one agent's
    stacked: Collection[str] | bool  # whether its first axis has frames, or that of which keys
    privileged: tuple[str, ...]  # its keys that the actor must not see
    unreadable: Collection[str] = ()  # and those that are no arrays
    exact_spaces = False  # whether the observation space is to be believed in all that it says
    masked: bool
    info_names: list[str]
    params: Scalars  # the parameters that can change during a run
    model_fields: Scalars = FrozenDict({})  # type: ignore[assignment]  # more, once they are named
    eval_params: Scalars  # those at which it is scored, whatever it was trained with
    randomize: Randomize | None = None
    action_repeat: int
    num_agents = num_seats = 1  # a seat is an agent, or one of the players who take turns
    in_turns = False
    is_own_simulator = False  # which may be a real machine, and so takes no step unasked

    @abc.abstractmethod
    def origin(self, cfg: Config, by_name: bool) -> EnvSpec:
        """`by_name` says that `cfg.env` gave it, and not an object."""

    @abc.abstractmethod
    def limit(self, params: Scalars) -> Any:
        """The longest episode, or None where that is not known."""

    @abc.abstractmethod
    def checked_parameters(self, values: Mapping[str, Any]) -> Scalars:
        """Values for some of `params`, as arrays like those."""

    def randomised(
        self, randomize: Randomize | None, ranges: Mapping, fixed: Collection[str] = ()
    ) -> Self:
        """A copy in which each episode draws its parameters, other than `fixed`."""
        raise ValueError("randomize cannot reach into a simulator's own reset.")

    def steered(self) -> Self:
        """A copy whose instances keep their levels whole, for an extension that chooses them."""
        raise ValueError("An extension cannot choose the levels of a simulator in Python.")

    def drawn(self) -> Collection[str]:
        """The parameters that each episode draws without regard to their present values."""
        return ()

    def held(self, changing: Collection[str]) -> Scalars:
        """The parameters that every state holds."""
        named = {k: x for k, x in self.model_fields.items() if k in changing}
        return held(self.params, changing) | named

    def env_at(self, params: Scalars) -> Any:
        return self.env

    def bounds(self, params: Scalars) -> tuple[Array, Array] | None:
        """Those of a Box of actions, flat."""
        return bounds_of(self.env.action_space)

    def inherited(self, source: "Task", params: Scalars, fixed: Collection[str]) -> Scalars:
        """Our parameters, with the changes that `params` makes to `source`'s, but for `fixed`."""
        result = self.params | {k: x for k, x in self.model_fields.items() if k in params}
        for name, value in params.items():
            if name in result and name not in fixed and value.shape == result[name].shape:
                changed = (value != source.params[name]).any() if name in source.params else True
                result[name] = jnp.where(changed, value, result[name])
        return result

    def refusals(self, cfg: Config) -> Iterator[str]:
        """Why it cannot train with these settings."""
        if cfg.stagger_starts and self.limit(self.params) is None:
            yield "stagger_starts needs to know how long an episode is: set max_episode_steps."

    def expect(self, name: str = "", masks: bool = False) -> bool:
        """Hears of a name in `info` or of masks, which a simulator shows only as it plays.

        It returns whether the name was new to it.
        """
        return False
