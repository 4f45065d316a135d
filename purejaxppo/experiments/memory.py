"""How much memory a device has, and how much a run takes."""

import sys
from typing import Any

import jax

from purejaxppo.config.config import Config
from purejaxppo.free_memory import free_bytes
from purejaxppo.networks.network import LARGEST_SLICE
from purejaxppo.train.learner import Learner
from purejaxppo.trees import size_of
from purejaxppo.types import PyTree

UNKNOWN = sys.maxsize  # bytes, for an accelerator that does not say: nothing is refused there
ASSUMED = 4 * 2**30  # and a sweep fills no more of it than any has
_COPIES = 2  # of the observations: as the simulators gave them, and on the device
_FOR_A_PIXEL = 48  # bytes, in the slice of a minibatch that is being convolved
_SCALARS_PER_STEP = 6  # action, log-probability, reward, value, advantage and target


def available(devices: int) -> int:
    """Bytes free for each of so many devices. Those of a CPU share its memory."""
    device = jax.local_devices()[0]
    # An allocator that reserves nothing in advance gives a limit of 0, or nothing at all.
    if (stats := device.memory_stats()) and stats.get("bytes_limit"):
        return stats["bytes_limit"] - stats["bytes_in_use"]
    if device.platform != "cpu":
        return UNKNOWN
    return free_bytes() // min(devices, jax.local_device_count())


def least_needed(learner: Learner, state: PyTree) -> int:
    """A floor under one run's bytes on each of its devices, which needs no compilation."""
    cfg = learner.cfg
    samples = cfg.num_steps * cfg.num_envs * learner.collector.sequences(learner.model)
    # In XLA the critic takes the whole rollout at once.
    critic = state.params[learner.model.body("critic")[0]]
    widest = max((x.shape[-1] for x in jax.tree.leaves(critic) if x.ndim > 1), default=1)
    if learner.kernels.library:
        widest = 1
    per_step = size_of(learner.task.obs_spec) + 4 * (_SCALARS_PER_STEP + widest + cfg.update_epochs)
    return (2 * size_of(state) + samples * per_step) // cfg.num_devices


def around_simulators(learner: Learner, state: PyTree) -> int:
    """What simulators add: the rollout's copies, and what a minibatch's gradient keeps."""
    cfg, rollout = learner.cfg, learner.rollout_like(state)

    def kept(state: PyTree, steps: PyTree) -> PyTree:
        policy = learner.in_training(state)
        return jax.vjp(lambda x: policy.replace(params=x).outputs(steps), policy.params)[1]

    gradient = size_of(jax.eval_shape(kept, state, rollout)) // cfg.num_minibatches
    images = sum(x.size for x in jax.tree.leaves(rollout.obs) if x.ndim > 3)
    gradient += _FOR_A_PIXEL * min(images // cfg.num_minibatches, LARGEST_SLICE)
    return (_COPIES * size_of((rollout.obs, rollout.next_obs)) + 2 * gradient) // cfg.num_devices


def needed(program: jax.stages.Compiled) -> int:
    """The bytes that a compiled program takes on each device, by XLA's own analysis."""
    found: Any = program.memory_analysis()
    return found.temp_size_in_bytes + found.argument_size_in_bytes + found.output_size_in_bytes


def check(need: int, free: int, cfg: Config) -> None:
    if need > free:
        window = "attention_window, " * (cfg.rnn == "transformer")
        raise ValueError(
            f"This needs at least {need / 2**30:,.2f} GiB of memory on a device, and "
            f"{free / 2**30:,.2f} GiB is free. Lower {window}num_envs, num_steps, the networks' "
            "widths or the number of seeds."
        )
