"""Which devices JAX starts with. That must be settled before anything uses one."""

import os

import psutil


def use_cpu_cores(runs: int) -> None:
    """A CPU device for each core that a run can keep busy, unless the user has chosen."""
    import jax

    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", min(runs, _cores()))


def _cores() -> int:
    process = psutil.Process()
    # macOS cannot pin a process to cores, and has no such method.
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
