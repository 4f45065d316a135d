"""Gymnasium's vector environments, put together from single ones, and closed whatever happens."""

import contextlib
import functools
import os
import signal
from collections.abc import Callable, Iterator

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from purejaxppo.envs.host.single import InWorker
from purejaxppo.free_memory import check_room, used_bytes

Make = Callable[[], gymnasium.Env]
# We reset, so that no step is spent on it, and any episode can be cut short.
_MODE = AutoresetMode.DISABLED
_SECONDS_TO_CLOSE = 5  # for a worker, before it is killed
_A_PROCESS, _A_SIMULATOR = 2**24, 2**10  # bytes, at least
_TELLING = 2**25  # bytes. Less growth than this says little about the simulators


def in_sequence(make: Make, count: int) -> VectorEnv:
    check_room(count, _A_SIMULATOR)
    with contextlib.ExitStack() as unfinished:
        made = map(unfinished.enter_context, _within_memory(make, count))
        envs = SyncVectorEnv([made.__next__] * count, copy=False, autoreset_mode=_MODE)
        unfinished.pop_all()
    return envs


def in_workers(make: Make, count: int) -> VectorEnv:
    check_room(count, _A_PROCESS)
    each = functools.partial(_in_worker, make, os.getpid())
    try:  # a fork could deadlock on JAX's threads
        return AsyncVectorEnv([each] * count, context="spawn", autoreset_mode=_MODE)
    except (EOFError, ConnectionResetError) as error:
        raise RuntimeError(
            "a worker process died at its start. It imports your script, so that must "
            "train under `if __name__ == '__main__':`."
        ) from error


def _within_memory(make: Make, count: int) -> Iterator[gymnasium.Env]:
    """So many simulators. The first ones show how much memory the others would take."""
    yield make()  # which also pays for the imports
    before = used_bytes()
    for made in range(count - 1):
        if made.bit_count() == 1 and (grown := used_bytes() - before) > _TELLING:
            check_room(count - 1 - made, grown / made)
        yield make()


def _in_worker(make: Make, parent: int) -> gymnasium.Env:
    """Ctrl-C reaches the workers too, and they must last until the run is saved."""
    if os.getpid() != parent:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return InWorker(make())


def close(envs: VectorEnv) -> None:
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
