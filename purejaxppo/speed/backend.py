"""Which kind of device the program is built for."""

import jax


def is_cpu() -> bool:
    """Tricks that were measured only on a CPU hide behind this. Others get the plain code."""
    return jax.default_backend() == "cpu"


def unroll(steps: int) -> int:
    """For `lax.scan`. An accelerator launches kernels for each pass of a loop, however small."""
    return 1 if is_cpu() else steps
