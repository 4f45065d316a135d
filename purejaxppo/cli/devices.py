"""Which devices and hosts JAX starts with. That must be settled before anything uses one."""

import argparse
import os
import re
import signal
import sys

from purejaxppo.config.validators import SEED, WIDTH
from purejaxppo.cores import cores


def start_devices(runs: int, num_devices: int, hosts: argparse.Namespace | None = None) -> bool:
    """Joins any other hosts, and splits a CPU into devices. Returns whether this process leads."""
    joining = _how_to_join(hosts) if hosts else None

    import jax

    if joining is not None:
        # JAX would take SIGTERM for itself, and a run that is still starting would ignore it.
        jax.config.update("jax_enable_preemption_service", False)
        if joining.get("cluster_detection_method") == "slurm":
            print(
                f"Waiting for all {joining['num_processes']} tasks of this Slurm step to start. "
                "To train in this process alone, add --no-distributed.",
                file=sys.stderr,
            )
        # Python's own handlers cannot run while JAX waits.
        handlers = {x: signal.signal(x, signal.SIG_DFL) for x in (signal.SIGINT, signal.SIGTERM)}
        try:
            jax.distributed.initialize(**joining)
        except RuntimeError as error:
            raise ConnectionError(f"The processes could not find each other: {error}") from error
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        wanted = -(-num_devices // joining.get("num_processes", num_devices))
    else:
        wanted = num_devices if num_devices > 1 else min(runs, cores())

    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", wanted)
    return jax.process_index() == 0


def _how_to_join(args: argparse.Namespace) -> dict | None:
    """The arguments for `jax.distributed.initialize`, or None for a process on its own."""
    flags = (args.coordinator, args.num_processes, args.process_id)
    if flags != (None, None, None):
        if None in flags or not re.fullmatch(r".+:\d+", args.coordinator):
            raise ValueError("Give --coordinator HOST:PORT, --num-processes and --process-id, all.")
        count, own = WIDTH.apply("num_processes", flags[1]), SEED.apply("process_id", flags[2])
        if own >= count:
            raise ValueError(f"process_id={own} is not allowed: it must be from 0 to {count - 1}.")
        place = {"coordinator_address": args.coordinator, "process_id": own}
        return place | {"num_processes": count, "cluster_detection_method": "deactivate"}
    # Only `srun` sets the list of nodes. A batch script itself is one process.
    tasks = int(os.environ.get("SLURM_NTASKS", 1)) if "SLURM_STEP_NODELIST" in os.environ else 1
    if tasks > 1 and args.distributed is not False:
        return {"num_processes": tasks, "cluster_detection_method": "slurm"}
    return {} if args.distributed else None
