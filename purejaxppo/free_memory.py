"""How much of the host's memory this process may still take. Nothing here imports JAX."""

from pathlib import Path

import psutil

# A container's limit, under cgroups 2 and 1. psutil sees only the whole machine.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_bytes() -> int:
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    free += [int(limit) - used.rss for limit in limits if limit.isdigit()]
    if psutil.LINUX and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:  # `ulimit -v`
        free.append(max(addresses - used.vms, 0))
    return min(free)


def used_bytes() -> int:
    return psutil.Process().memory_info().rss


def check_room(count: int, each: float) -> None:
    if count * each > (free := free_bytes()):
        raise ValueError(
            f"{count:,} more simulators need at least {count * each / 2**30:,.2f} GiB of memory, "
            f"and {free / 2**30:,.2f} GiB is free. Lower num_envs, or the number of seeds."
        )
