"""`Source`: how to open simulators on the host. Each kind in `kinds/` is a subclass."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from purejaxppo.config.config import Config
from purejaxppo.config.files import as_data
from purejaxppo.config.spelling import like_default
from purejaxppo.config.trust import refuse_untrusted
from purejaxppo.envs.host import explained, vectors
from purejaxppo.envs.host.single import Flat, Plain, Repeated
from purejaxppo.envs.host.wrappers import KINDS


@dataclasses.dataclass
class Source:
    """Single environments, of which we put a vector together. A subclass gives `maker`."""

    env: Any
    env_params: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: Sequence[Mapping[str, Mapping[str, Any]]] = ()  # each with all its arguments
    max_episode_steps: int | None = None
    action_repeat: int = 1
    vectorization_mode: str = "sync"

    is_own = True  # anything but a suite's task, and so perhaps a machine
    is_whole = False  # see `VectorSource`
    is_unique = False  # there are only these simulators, so they serve one run at a time
    limit_argument = ""  # which, among `env_params`, wins over `max_episode_steps`

    def __post_init__(self) -> None:
        refuse_untrusted(self.env_params, safe=())
        defaults, given = self.defaults(), self.env_params.items()
        self.env_params = as_data({k: like_default(k, x, defaults.get(k)) for k, x in given})

    @property
    def name(self) -> str:
        """Without its prefix."""
        return self.env.partition("/")[2]

    def defaults(self) -> dict[str, Any]:
        """Of the arguments that `env_params` can set. Those that are floats may change in a run."""
        return {}

    def maker(self, drawn: bool) -> Callable[..., gymnasium.Env]:
        """What makes one environment, with `env_params` as keywords. It is sent to any workers.

        With `drawn`, pictures will be asked for, and the environment's `render_mode` is then set.
        """
        raise NotImplementedError

    def vector(self, count: int, drawn: bool) -> VectorEnv:
        limit = None if self.limit_argument in self.env_params else self.max_episode_steps
        mode = {"render_mode": "rgb_array"} if drawn and "render_mode" in self.env_params else {}
        make = functools.partial(self.maker(drawn), **{**self.env_params, **mode})
        changes = limit, drawn, as_data(self.wrappers), self.action_repeat
        together = vectors.in_workers if self.vectorization_mode == "async" else vectors.in_sequence
        return together(functools.partial(_wrapped, make, *changes), count)

    @contextlib.contextmanager
    def opened(self, count: int, *, drawn: bool = False) -> Iterator[VectorEnv]:
        """`count` simulators, which are closed after the block."""
        with explained(f"{name_of(self.env)} cannot be built"):
            envs = self.vector(count, drawn)
        try:
            yield envs
        finally:
            vectors.close(envs)

    def floats(self) -> dict[str, float]:
        """Its arguments that are floats, given or by default. They may change during a run."""
        values = (defaults := self.defaults()) | dict(self.env_params)
        kinds = values | {k: x for k, x in defaults.items() if type(values[k]) is int}
        return {k: float(x) for k, x in values.items() if isinstance(kinds[k], float)}

    def refusals(self, cfg: Config) -> Iterator[str]:
        """Why it cannot train with these settings."""
        return iter(())


class VectorSource(Source):
    """Simulators that come as a whole vector, from a subclass's `vector`."""

    is_whole = True
    cure = "see its env_params"
    atari: Mapping[str, Any] | None = None  # options that `scores.Atari` carries out in its place

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("wrappers", "max_episode_steps", "action_repeat", "vectorization_mode"):
            if getattr(self, name) != getattr(Source, name):
                raise ValueError(self.out_of_reach(name))

    def floats(self) -> dict[str, float]:
        return {}

    def refusals(self, cfg: Config) -> Iterator[str]:
        if cfg.stagger_starts:
            yield self.out_of_reach("stagger_starts")

    def out_of_reach(self, setting: str) -> str:
        name = name_of(self.env)
        return f"{setting} cannot reach into the vector environment {name}: {self.cure}."


def name_of(env: Any) -> str:
    """Only one with a prefix can be built again."""
    if isinstance(env, functools.partial):  # as of `gymnasium.make` and a name
        texts = [x.replace("/", " ") for x in env.args if isinstance(x, str)]
        return " ".join([name_of(env.func), *texts])
    return env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)


def defaults_of(function: Callable) -> dict[str, Any]:
    return {k: x.default for k, x in inspect.signature(function).parameters.items()}


def _wrapped(
    make: vectors.Make, limit: int | None, drawn: bool, wrappers: list[dict], repeats: int
) -> gymnasium.Env:
    env = make()
    if drawn:
        env.unwrapped.render_mode = "rgb_array"
    if limit and not env.set_wrapper_attr("_max_episode_steps", limit, force=False):
        env = gymnasium.wrappers.TimeLimit(env, limit)
    env = Plain(env)
    if isinstance(env.observation_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        env = Flat(env)
    for wrapper in wrappers:
        ((name, own),) = wrapper.items()
        env = KINDS[name](env, **own)
    return Repeated(env, repeats)
