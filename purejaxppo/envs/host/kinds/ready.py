"""A vector environment that the user has built."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from purejaxppo.config.config import Config
from purejaxppo.envs.host import SimulatorError, vectors
from purejaxppo.envs.host.scores import Atari, is_ale
from purejaxppo.envs.host.single import Plain
from purejaxppo.envs.host.source import VectorSource

_SECONDS_FOR_AN_ERROR = 10  # to come from a worker that has said that it failed


class Ready(VectorSource):
    """ALE's own clipping hides the score, so a bare one is built anew, as the user's was."""

    is_unique, cure = True, "build it that way, or give a function"

    def __post_init__(self) -> None:
        if self.env_params:
            raise ValueError(self.out_of_reach("env_params"))
        super().__post_init__()
        if is_ale(self.env) and self.env is self.env.unwrapped and self.env.spec:
            theirs = {k: x for k, x in self.env.spec.kwargs.items() if k != "num_envs"}
            self.atari = {"reward_clipping": True} | theirs

    def vector(self, count: int, drawn: bool) -> VectorEnv:
        return Atari.vector(self.env.spec.id, count, self.atari or {})

    def opened(self, count: int, *, drawn: bool = False) -> Any:
        return super().opened(count) if self.atari else _borrowed(self.env)

    def refusals(self, cfg: Config) -> Iterator[str]:
        if self.env.num_envs != cfg.num_envs:
            yield f"num_envs={cfg.num_envs} must be the vector environment's {self.env.num_envs}."
        if cfg.eval_every:
            yield "eval_every needs simulators of its own: give a function that makes one."
        yield from super().refusals(cfg)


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
            vectors.close(envs)
            raise
