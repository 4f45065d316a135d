"""One workload on SBX, which is Stable-Baselines3 with its networks in JAX."""

from typing import Any

import flax.linen as nn
import jax
from sbx import PPO

from benchmarks.common import peak_mib, serve
from benchmarks.side_sb3 import arguments, timed, work


def run(settings: dict[str, Any], seeds: int, rounds: int) -> dict[str, Any]:
    # It waits for each of its many small calls, so handing them to another thread only costs time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    model = PPO("MlpPolicy", **arguments(settings, getattr(nn, settings["activation"])))
    seconds = timed(model, settings, rounds)
    in_all = int(model.policy.actor_state.step)
    return work(model, in_all, rounds) | {"seconds": seconds, "peak_mib": peak_mib()}


if __name__ == "__main__":
    serve(run)
