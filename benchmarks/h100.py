"""Compile for an H100 without one, and count launches and traffic: `make bench-h100`.

These are counts, and no timings. Without a device XLA cannot autotune, so a GPU may fuse otherwise.
"""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

from benchmarks.common import header, in_fresh_process, row, workload
from benchmarks.hlo import Program, Work

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472 threads_per_core_limit: 2048
  core_count: 132 fpus_per_core: 128 block_dim_limit_x: 2147483647 block_dim_limit_y: 65535
  block_dim_limit_z: 65535 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  clock_rate_ghz: 1.98 device_memory_size: 84978434048 registers_per_core_limit: 65536
  registers_per_block_limit: 65536 cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 } runtime_version { major: 12 minor: 9 }
"""
# Workload, seeds and our precision. rejax has only float32.
JOBS = (
    ("cartpole", 1, "float32"),
    ("cartpole", 2048, "float32"),
    ("cartpole", 2048, "bfloat16"),
    ("wide", 1, "float32"),
    ("breakout", 64, "float32"),
)
MEMORIES = (None, "gru", "lstm", "mingru")


def counted(make_train: Callable[[], Callable], seeds: int) -> Work:
    """The work of a whole run."""
    topology = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    there = SingleDeviceSharding(topology.devices[0])
    keys = jax.ShapeDtypeStruct((seeds,) * (seeds > 1), jax.random.key(0).dtype, sharding=there)
    with mock.patch("jax.default_backend", return_value="gpu"):
        train = make_train()
        traced = jax.jit(jax.vmap(train) if seeds > 1 else train).trace(keys)
    return Program(traced.lower().compile().as_text()).work()


def ours(settings: dict[str, Any], seeds: int) -> Work:
    from purejaxppo import make_train

    return counted(lambda: make_train(settings), seeds)


def rejax(settings: dict[str, Any], seeds: int, packages: str) -> Work:
    sys.path.insert(0, packages)  # it needs an older gymnax
    from benchmarks.side_rejax import build

    algo = build(settings)
    return counted(lambda: lambda key: algo.train(key)[0], seeds)


def beside_rejax(packages: str) -> None:
    print(f"Each pair is purejaxppo / rejax, on jax {jax.__version__}.\n")
    header("workload", "seeds", "launches an update", "ratio", "kB a step", "ratio", "waits")
    for name, seeds, dtype in JOBS:
        settings = workload(name)[0]
        steps = settings["total_timesteps"]
        updates = steps // (settings["num_envs"] * settings["num_steps"])
        a = in_fresh_process(ours, settings | {"dtype": dtype}, seeds)
        b = in_fresh_process(rejax, settings, seeds, packages)
        row(
            name if dtype == "float32" else f"{name}, {dtype}",
            f"{seeds:,}",
            f"{a.launches / updates:,.0f} / {b.launches / updates:,.0f}",
            f"**{a.launches / b.launches:.2f}**",
            f"{a.bytes / seeds / steps / 1e3:.1f} / {b.bytes / seeds / steps / 1e3:.1f}",
            f"**{a.bytes / b.bytes:.2f}**",
            f"{a.waits / updates:.0f} / {b.waits / updates:.0f}",
        )


def memories() -> None:
    settings = workload("cartpole")[0] | {"num_envs": 16}
    updates = settings["total_timesteps"] // (settings["num_envs"] * settings["num_steps"])
    print("\nOne seed of cartpole, with 16 instances.\n")
    header("memory", "launches an update", "÷ those without", "waits")
    found: dict[str | None, Work] = {}
    for rnn in MEMORIES:
        work = found[rnn] = in_fresh_process(ours, settings | {"rnn": rnn}, 1)
        ratio = work.launches / found[None].launches
        launches, waits = work.launches / updates, work.waits / updates
        row(rnn or "none", f"{launches:,.0f}", f"{ratio:.1f}", f"{waits:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-packages", required=True, help="a folder with rejax and its gymnax")
    packages = parser.parse_args().peer_packages
    os.environ["JAX_PLATFORMS"] = "cpu"
    beside_rejax(packages)
    memories()


if __name__ == "__main__":
    main()
