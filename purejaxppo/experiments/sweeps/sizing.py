"""How many of a group's runs go into a batch."""

import jax

from purejaxppo.experiments import memory
from purejaxppo.experiments.parallel import ParallelRuns
from purejaxppo.experiments.stepped import runs_for
from purejaxppo.experiments.sweeps.groups import Group

_WIDEST_ON_A_CORE = 8  # a core gains nothing from more runs at once
# Bytes. Runs round by how many share a program, so a resumed sweep keeps that number. On a CPU they
# share one only while it takes less than Python and JAX themselves, so that it always fits again.
_SHARED_ON_A_CORE = 2**28


def check_one_fits(group: Group, budget: int | None) -> None:
    memory.check(_least(group), _free(group, budget, 1), group.learner.cfg)


def fitted_runs(
    group: Group, runs: int, max_batch: int | None, budget: int | None, width: int | None
) -> ParallelRuns:
    """With the `width` that the group has had, if it has. XLA's analysis has the last word."""
    cfg, is_cpu = group.learner.cfg, jax.default_backend() == "cpu"
    kind = runs_for(group.learner)
    max_batch = kind.largest_batch or max_batch
    most, is_settled = min(max_batch or runs, runs), width is not None
    devices = min(1 if cfg.num_devices > 1 else jax.local_device_count(), most)

    def room() -> int:
        """For the runs that share a program."""
        free = _free(group, budget, devices)
        if is_cpu and not is_settled:
            return min(free, _SHARED_ON_A_CORE)
        return memory.ASSUMED if free == memory.UNKNOWN and not is_settled else free

    if width is None:
        widest = _WIDEST_ON_A_CORE if is_cpu and max_batch is None else -(-most // devices)
        widest = min(widest, max_batch // devices if max_batch else widest)
        width = _even(runs, devices, min(widest, room() // (2 * _least(group))))
    while True:
        devices = max(min(devices, -(-runs // width), (max_batch or runs * width) // width), 1)
        parallel = kind(group.learner, group.evaluator, width * devices, group.varying, width)
        if (need := parallel.memory(evaluating=True)) <= room():
            return parallel
        if width > 1 and not (is_settled and is_cpu):
            width = _even(runs, devices, width * room() // need)
        elif is_cpu and devices > 1 and need > _free(group, budget, devices):
            devices = max(_free(group, budget, 1) // need, 1)
        else:
            if width == 1:
                memory.check(need, _free(group, budget, devices), cfg)
            return parallel


def _even(runs: int, devices: int, widest: int) -> int:
    """The width at which the fewest batches are all about as full."""
    batches = -(-runs // (max(widest, 1) * devices))
    return -(-runs // (batches * devices))


def _free(group: Group, budget: int | None, devices: int) -> int:
    """The bytes that each of so many devices may use. Those of a CPU share one memory."""
    devices = max(devices, group.learner.cfg.num_devices)
    free = memory.available(devices)
    if budget is None:
        return free
    return min(free, budget // devices if jax.default_backend() == "cpu" else budget)


def _least(group: Group) -> int:
    return memory.least_needed(group.learner, group.like)
