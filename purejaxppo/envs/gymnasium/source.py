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
from purejaxppo.config.trust import refuse_untrusted
from purejaxppo.config.validators import unknown_name
from purejaxppo.envs.gymnasium import PREFIX, SimulatorError
from purejaxppo.envs.gymnasium.wrappers import KINDS, Repeated

_ATARI = "ALE/"
_EXTRAS = {"Box2D": "box2d", "pygame": "gymnasium", "imageio": "gymnasium"}  # by missing module
_SECONDS_TO_CLOSE = 5  # for a worker, before it is killed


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

    def floats(self) -> dict[str, float]:
        """Its arguments that are floats, given or by default. They may change during a run."""
        if self.is_whole:
            return {}
        maker, given = self.env, {}
        if isinstance(maker, str):
            maker, given = (spec := spec_of(maker)).entry_point, spec.kwargs
        with explained():
            maker = load_env_creator(maker) if isinstance(maker, str) else maker
        defaults = {k: x.default for k, x in inspect.signature(maker).parameters.items()}
        values = defaults | given | dict(self.env_params)
        kinds = values | {k: x for k, x in defaults.items() if type(values[k]) is int}
        return {k: float(x) for k, x in values.items() if isinstance(kinds[k], float)}

    @contextlib.contextmanager
    def opened(self, count: int, *, drawn: bool = False) -> Iterator[VectorEnv]:
        """`count` simulators, which are closed after the block. A user's own stay open."""
        envs = self.env if self.is_ready else self._built(count, drawn)
        try:
            yield envs
        except SimulatorError:
            _close(envs)
            raise
        finally:
            if not self.is_ready:
                _close(envs)

    def _built(self, count: int, drawn: bool) -> VectorEnv:
        arguments = as_data(self.env_params)
        with explained(refusing=f"{self} cannot be built"):
            if self.is_whole:  # returns are reported as the game's score
                usual = {"reward_clipping": False, "autoreset_mode": AutoresetMode.SAME_STEP}
                return gymnasium.make_vec(spec_of(self.env), count, **usual | arguments)
            maker = spec_of(self.env) if isinstance(self.env, str) else self.env
            changes = as_data(self.wrappers), self.max_episode_steps, self.action_repeat
            one = functools.partial(_single, maker, arguments, *changes, drawn)
            # We reset, so that no step is spent on it, and any episode can be cut short.
            mode = AutoresetMode.DISABLED
            if self.vectorization_mode == "async":  # a fork could deadlock on JAX's threads
                each = functools.partial(_in_worker, one, os.getpid())
                try:
                    return AsyncVectorEnv([each] * count, context="spawn", autoreset_mode=mode)
                except (EOFError, ConnectionResetError) as error:
                    raise RuntimeError(
                        "a worker process died at its start. It imports your script, so that must "
                        "train under `if __name__ == '__main__':`."
                    ) from error
            with contextlib.ExitStack() as unfinished:
                makers = [lambda: unfinished.enter_context(one())] * count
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


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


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
    for wrapper in wrappers:
        ((name, own),) = wrapper.items()
        env = KINDS[name](env, **own)
    return Repeated(env, repeats)


def _in_worker(make: Callable[[], gymnasium.Env], parent: int) -> gymnasium.Env:
    """Ctrl-C reaches the workers too, and they must last until the run is saved."""
    if os.getpid() != parent:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return make()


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
