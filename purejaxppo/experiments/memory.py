"""How much memory a device has, and how much a run takes."""

import sys
from pathlib import Path
from typing import Any

import jax
import psutil

from purejaxppo.train.learner import Learner
from purejaxppo.trees import size_of
from purejaxppo.types import PyTree

# A container's limit, under cgroups 2 and 1. psutil sees only the whole machine.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
UNKNOWN = sys.maxsize  # bytes, for an accelerator that does not say: nothing is refused there
ASSUMED = 4 * 2**30  # and a sweep fills no more of it than any has
_SCALARS_PER_STEP = 6  # action, log-probability, reward, value, advantage and target


def available(devices: int) -> int:
    """Bytes free for each of so many devices. Those of a CPU share its memory."""
    device = jax.local_devices()[0]
    # An allocator that reserves nothing in advance gives a limit of 0, or nothing at all.
    if (stats := device.memory_stats()) and stats.get("bytes_limit"):
        return stats["bytes_limit"] - stats["bytes_in_use"]
    if device.platform != "cpu":
        return UNKNOWN
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    free += [int(limit) - used.rss for limit in limits if limit.isdigit()]
    if psutil.LINUX and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:  # `ulimit -v`
        free.append(max(addresses - used.vms, 0))
    return min(free) // min(devices, jax.local_device_count())


def least_needed(learner: Learner, state: PyTree) -> int:
    """A floor under one run's bytes on each of its devices, which needs no compilation."""
    cfg = learner.cfg
    samples = cfg.num_steps * cfg.num_envs * learner.task.num_agents
    # In XLA the critic takes the whole rollout at once.
    critic = state.params[learner.model.body("critic")[0]]
    widest = max((x.shape[-1] for x in jax.tree.leaves(critic) if x.ndim > 1), default=1)
    if learner.kernels.library:
        widest = 1
    per_step = size_of(learner.task.obs_spec) + 4 * (_SCALARS_PER_STEP + widest + cfg.update_epochs)
    return (2 * size_of(state) + samples * per_step) // cfg.num_devices


def needed(program: jax.stages.Compiled) -> int:
    """The bytes that a compiled program takes on each device, by XLA's own analysis."""
    found: Any = program.memory_analysis()
    return found.temp_size_in_bytes + found.argument_size_in_bytes + found.output_size_in_bytes


def check(need: int, free: int) -> None:
    if need > free:
        raise ValueError(
            f"This needs at least {need / 2**30:,.2f} GiB of memory on a device, and "
            f"{free / 2**30:,.2f} GiB is free. Lower num_envs, num_steps, the networks' widths or "
            "the number of seeds."
        )
