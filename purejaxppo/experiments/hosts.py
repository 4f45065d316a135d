"""Several processes under `jax.distributed`. They must all make the same compiled calls."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from purejaxppo.config.config import Config

_FINE, _FAILED, _REFUSED = range(3)


def leads() -> bool:
    """Whether this is the one process that prints and writes."""
    return jax.process_index() == 0


def highest(*numbers: float) -> list[float]:
    """Of each number, the highest that any process gave. All wait here for each other."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(0).tolist()


@contextlib.contextmanager
def together() -> Iterator[None]:
    """An error in one process is an error in all, so that none waits for it for ever."""
    try:
        yield
    except Exception as error:
        highest(_REFUSED if isinstance(error, ValueError) else _FAILED)
        raise
    if (worst := highest(_FINE)[0]) != _FINE:
        kind = ValueError if worst == _REFUSED else OSError
        raise kind("Another process of this run has stopped it: see its message.")


def over_all_hosts(cfg: Config) -> Config:
    """With several processes, a run takes every device of each."""
    if jax.process_count() == 1:
        return cfg
    if cfg.num_devices not in (1, jax.device_count()):
        raise ValueError(
            f"num_devices={cfg.num_devices} is not allowed: a run over {jax.process_count()} "
            f"processes takes all their {jax.device_count()} devices."
        )
    return cfg.replace(num_devices=jax.device_count())
