"""`Source`: how to open vector environments, from a name, a function or one that is ready."""

import contextlib
import dataclasses
import functools
import inspect
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from purejaxppo.config.extras import missing_extra, require
from purejaxppo.config.files import as_data
from purejaxppo.config.spelling import like_default
from purejaxppo.config.trust import refuse_untrusted
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.gymnasium import PREFIX, SimulatorError, described
from purejaxppo.envs.gymnasium.scores import Atari, is_ale
from purejaxppo.envs.gymnasium.single import Flat, InWorker, Plain, Repeated
from purejaxppo.envs.gymnasium.wrappers import KINDS
from purejaxppo.free_memory import free_bytes, used_bytes

_ATARI = "ALE/"
_EXTRAS = {"Box2D": "box2d", "pygame": "gymnasium", "imageio": "gymnasium"}  # by missing module
_SECONDS_TO_CLOSE = 5  # for a worker, before it is killed
_SECONDS_FOR_AN_ERROR = 10  # to come from a worker that has said that it failed
# Bytes that a simulator takes at least: in a process of its own, as an Atari game, and otherwise.
_A_PROCESS, _A_GAME, _A_SIMULATOR = 2**24, 2**18, 2**10
_TELLING = 2**25  # bytes. Less growth than this says little about the simulators


def is_gymnasium(env: Any) -> bool:
    """Whether `env` is such a name, a function that makes one, or a vector environment."""
    if isinstance(env, str):
        return env.startswith(f"{PREFIX}/")
    if isinstance(env, type):
        return issubclass(env, gymnasium.Env)
    return isinstance(env, VectorEnv) or (callable(env) and not hasattr(env, "step"))


def names() -> list[str]:
    with contextlib.suppress(ValueError):
        require("ale_py", extra="atari")  # which registers its games
    return list(gymnasium.registry)


def spec_of(name: str) -> EnvSpec:
    bare = name.removeprefix(f"{PREFIX}/")
    if ":" in bare:
        raise ValueError(
            f"The environment {name!r} names a module, and a file's word is never enough to import "
            f"that. Type --env {name} on the command line, or import the module yourself and "
            f"give {PREFIX}/{bare.partition(':')[2]}."
        )
    if bare.startswith(_ATARI):
        require("ale_py", extra="atari")
    if bare not in gymnasium.registry:
        hint = f"If a package registers it, import that, or type {PREFIX}/package:{bare}."
        raise ValueError(f"{unknown_name('environment', bare, gymnasium.registry)} {hint}")
    return gymnasium.registry[bare]


def name_of(env: Any) -> str:
    """Only one with the prefix can be built again."""
    if isinstance(env, str):
        return f"{PREFIX}/{spec_of(env).id}"
    if isinstance(env, functools.partial):  # as of `gymnasium.make` and a name
        texts = [x.replace("/", " ") for x in env.args if isinstance(x, str)]
        return " ".join([name_of(env.func), *texts])
    return getattr(env, "__name__", type(env).__name__)


@dataclasses.dataclass(frozen=True)
class Source:
    """An environment with all that `Config` says of it."""

    env: Any
    env_params: Mapping[str, Any]
    wrappers: Sequence[Mapping[str, Mapping[str, Any]]]  # each with all its arguments
    max_episode_steps: int | None
    action_repeat: int
    vectorization_mode: str

    def __post_init__(self) -> None:
        refuse_untrusted(self.env_params, safe=())
        if not self.is_ready:
            defaults = self._defaults()
            meant = {k: like_default(k, x, defaults.get(k)) for k, x in self.env_params.items()}
            object.__setattr__(self, "env_params", meant)
        if not self.is_whole:
            return
        given = {
            "env_params": self.env_params and self.is_ready,
            "wrappers": self.wrappers,
            "max_episode_steps": self.max_episode_steps,
            "action_repeat": self.action_repeat > 1,
            "vectorization_mode": self.vectorization_mode != "sync",
        }
        cure = "build it that way, or give a function" if self.is_ready else "see its env_params"
        for setting in filter(given.get, given):
            raise ValueError(f"{setting} cannot reach into the vector environment {self}: {cure}.")

    @property
    def is_ready(self) -> bool:
        """Whether it is the user's own vector environment, of which there is only the one."""
        return isinstance(self.env, VectorEnv)

    @property
    def is_whole(self) -> bool:
        """Whether the vector environment is not ours to put together."""
        return self.is_ready or str(self).startswith(f"{PREFIX}/{_ATARI}")

    @property
    def is_own(self) -> bool:
        """Whether it is anything but a task of Gymnasium's or ALE's, and so perhaps a machine."""
        known = "gymnasium.envs.", "ale_py."
        return not (
            isinstance(self.env, str) and str(spec_of(self.env).entry_point).startswith(known)
        )

    @property
    def atari(self) -> dict[str, Any] | None:
        """The arguments of an Atari game that we build: by name, or anew as the user's was."""
        if not self.is_ready:
            return as_data(self.env_params) if self.is_whole else None
        if not (is_ale(self.env) and self.env is self.env.unwrapped and self.env.spec):
            return None
        theirs = {k: x for k, x in self.env.spec.kwargs.items() if k != "num_envs"}
        return {"reward_clipping": True} | theirs

    def floats(self) -> dict[str, float]:
        """Its arguments that are floats, given or by default. They may change during a run."""
        if self.is_whole:
            return {}
        defaults, given = (
            self._defaults(),
            spec_of(self.env).kwargs if isinstance(self.env, str) else {},
        )
        values = defaults | given | dict(self.env_params)
        kinds = values | {k: x for k, x in defaults.items() if type(values[k]) is int}
        return {k: float(x) for k, x in values.items() if isinstance(kinds[k], float)}

    def _defaults(self) -> dict[str, Any]:
        maker: Any = self.env
        if isinstance(maker, str):
            maker = (
                spec_of(maker).vector_entry_point if self.is_whole else spec_of(maker).entry_point
            )
        with explained():
            maker = load_env_creator(maker) if isinstance(maker, str) else maker
        return {k: x.default for k, x in inspect.signature(maker).parameters.items()}

    @contextlib.contextmanager
    def opened(self, count: int, *, drawn: bool = False) -> Iterator[VectorEnv]:
        """`count` simulators, which are closed after the block. A user's own stay open."""
        with contextlib.ExitStack() as stack:
            if self.is_ready and self.atari is None:
                envs = stack.enter_context(_borrowed(self.env))
            else:
                stack.callback(_close, envs := self._built(count, drawn))
            yield envs

    def _built(self, count: int, drawn: bool) -> VectorEnv:
        arguments, is_async = as_data(self.env_params), self.vectorization_mode == "async"
        _check_room(count, _A_PROCESS if is_async else _A_GAME if self.is_whole else _A_SIMULATOR)
        with explained(refusing=f"{self} cannot be built"):
            if self.atari is not None:
                ours: dict[str, Any] = dict.fromkeys(Atari.OPTIONS, False) | {
                    "autoreset_mode": "SameStep"
                }
                game = self.env.spec.id if self.is_ready else spec_of(self.env)
                return gymnasium.make_vec(game, count, **self.atari | ours)
            maker = spec_of(self.env) if isinstance(self.env, str) else self.env
            changes = as_data(self.wrappers), self.max_episode_steps, self.action_repeat
            one = functools.partial(_single, maker, arguments, *changes, drawn)
            # We reset, so that no step is spent on it, and any episode can be cut short.
            mode = AutoresetMode.DISABLED
            if is_async:  # a fork could deadlock on JAX's threads
                each = functools.partial(_in_worker, one, os.getpid())
                try:
                    return AsyncVectorEnv([each] * count, context="spawn", autoreset_mode=mode)
                except (EOFError, ConnectionResetError) as error:
                    raise RuntimeError(
                        "a worker process died at its start. It imports your script, so that must "
                        "train under `if __name__ == '__main__':`."
                    ) from error
            with contextlib.ExitStack() as unfinished:
                made = map(unfinished.enter_context, _within_memory(one, count))
                makers = [made.__next__] * count
                envs = SyncVectorEnv(makers, copy=False, autoreset_mode=mode)
                unfinished.pop_all()
            return envs

    def __str__(self) -> str:
        return name_of(self.env)


@contextlib.contextmanager
def explained(refusing: str = "The environment cannot be built") -> Iterator[None]:
    """An error in setting up is the user's to mend. A missing package is named with its extra."""
    try:
        yield
    except Exception as error:
        raise lacking(error) or ValueError(f"{refusing}: {described(error)}") from error


def lacking(error: Exception) -> ValueError | None:
    module = getattr(error.__cause__ or error, "name", None)
    return missing_extra(module, _EXTRAS[module]) if module in _EXTRAS else None


def _check_room(count: int, each: float) -> None:
    if count * each > (free := free_bytes()):
        raise ValueError(
            f"{count:,} more simulators need at least {count * each / 2**30:,.2f} GiB of memory, "
            f"and {free / 2**30:,.2f} GiB is free. Lower num_envs, or the number of seeds."
        )


def _within_memory(make: Callable[[], gymnasium.Env], count: int) -> Iterator[gymnasium.Env]:
    """So many simulators. The first ones show how much memory the others would take."""
    yield make()  # which also pays for the imports
    before = used_bytes()
    for made in range(count - 1):
        if made.bit_count() == 1 and (grown := used_bytes() - before) > _TELLING:
            _check_room(count - 1 - made, grown / made)
        yield make()


@contextlib.contextmanager
def _borrowed(envs: VectorEnv) -> Iterator[VectorEnv]:
    """The user's own vector environment, which is closed only if it has failed."""
    core: Any = envs.unwrapped
    if isinstance(core, AsyncVectorEnv):  # or it waits for ever for an error that cannot be pickled
        vars(core.error_queue)["get"] = functools.partial(
            type(core.error_queue).get, core.error_queue, timeout=_SECONDS_FOR_AN_ERROR
        )
    with contextlib.ExitStack() as stack:
        if isinstance(core, SyncVectorEnv):
            if len({id(x.unwrapped) for x in core.envs}) < len(core.envs):
                raise ValueError("The vector environment holds one simulator several times.")
            stack.callback(setattr, core, "envs", core.envs)
            core.envs = list(map(Plain, core.envs))
        try:
            yield envs
        except SimulatorError:
            _close(envs)
            raise


def _single(
    maker: EnvSpec | Callable,
    arguments: dict[str, Any],
    wrappers: list[dict],
    limit: int | None,
    repeats: int,
    drawn: bool,
) -> gymnasium.Env:
    if isinstance(maker, EnvSpec):
        drawing: dict[str, Any] = {"render_mode": "rgb_array"} if drawn else {}
        env = gymnasium.make(maker, **{"max_episode_steps": limit, **arguments, **drawing})
    else:
        env = maker(**arguments)
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"a function must return a gymnasium.Env, not {type(env).__name__}.")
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


def _in_worker(make: Callable[[], gymnasium.Env], parent: int) -> gymnasium.Env:
    """Ctrl-C reaches the workers too, and they must last until the run is saved."""
    if os.getpid() != parent:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return InWorker(make())


def _close(envs: VectorEnv) -> None:
    """Gymnasium's own way waits for an answer from every worker, even from a dead one."""
    core = envs.unwrapped
    if isinstance(core, AsyncVectorEnv) and not core.closed:
        pipes = list(filter(None, core.parent_pipes))
        for pipe in pipes:
            with contextlib.suppress(OSError):
                pipe.send(("close", None))
        for process in core.processes:
            process.join(_SECONDS_TO_CLOSE)
            process.kill()
            process.join()
        for pipe in pipes:
            pipe.close()
        core.closed = True
    envs.close()
