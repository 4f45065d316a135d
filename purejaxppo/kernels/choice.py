"""Whether a learner takes the native kernels, and if not, why."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import jax

from purejaxppo.algorithms.optimizer import Optimizer
from purejaxppo.algorithms.ppo import PPO
from purejaxppo.config.config import Config
from purejaxppo.kernels import build, coverage, library, twins
from purejaxppo.kernels.layers import num_inputs
from purejaxppo.kernels.library import Library
from purejaxppo.kernels.merging import merged
from purejaxppo.kernels.networks import NativePolicy
from purejaxppo.kernels.ppo import NativePPO
from purejaxppo.networks.model import Model
from purejaxppo.networks.network import GRID_LAYERS
from purejaxppo.networks.observations import is_image
from purejaxppo.networks.policy import Policy
from purejaxppo.speed import backend

_LARGE_LAYER = 2**18  # weights. They no longer stay in the cache, as the kernels' products need
_AFTER_A_CONVOLUTION = 2**19  # more, as the sparse convolution wins some of that back


class Kernels(NamedTuple):
    """The learner's three ways into the native kernels. With XLA, each changes nothing."""

    library: Library | None  # none for XLA
    reason: str = ""  # for XLA

    def acting(self, policy: Policy) -> Policy:
        """The policy for a rollout, which needs no gradient."""
        return NativePolicy.of(policy, self.library) if self.library else policy

    def ppo(self, cfg: Config, optimizer: Optimizer) -> PPO:
        """The update rule."""
        return NativePPO(cfg, optimizer, self.library) if self.library else PPO(cfg, optimizer)

    def compiled(self, step: Callable) -> Callable:
        """The learner's step, with the small operations between the kernels merged."""
        return merged(step) if self.library else step

    def __str__(self) -> str:
        return f"native, with {self.library.name}" if self.library else f"XLA, as {self.reason}"


def choose_kernels(cfg: Config, model: Model, additions: Collection[str]) -> Kernels:
    """`additions` names the loss terms and users' parts that take part in the update."""
    if cfg.kernels == "xla":
        return Kernels(None, "kernels='xla' asks")
    if reason := next(_obstacles(cfg, model, additions), None):
        if cfg.kernels == "native":
            raise ValueError(f"kernels='native' is not allowed: {reason}.")
        return Kernels(None, reason)
    best = library.usable()[-1]
    if cfg.kernels == "auto" and (reason := next(_without_gain(cfg, model, best), None)):
        return Kernels(None, f"it is at least as fast {reason}")
    return Kernels(best)


def _without_gain(cfg: Config, model: Model, best: Library) -> Iterator[str]:
    if best.name == "SSE2":
        yield "without AVX2, in the processor or in the build"
    if not (cfg.hidden or cfg.critic_hidden or cfg.head_hidden or cfg.rnn or cfg.torso == "cnn"):
        yield "with no hidden layer"
    for role in ("actor", "critic"):
        _, network, view = model.body(role)
        widths = num_inputs(view), *network.torso.hidden
        head = cfg.rnn_size if cfg.rnn else widths[-1], *model.layers_of(role)["head_hidden"]
        if any(a * b >= _LARGE_LAYER for x in (widths, head) for a, b in itertools.pairwise(x)):
            yield f"with a dense layer of {_LARGE_LAYER:,} weights or more"
        grid, ((features, window, _),) = view.fields[0].seen_shape, GRID_LAYERS
        if cfg.torso == "cnn" and is_image(grid) and network.torso.hidden:
            outputs = features * math.prod(max(side - window + 1, 1) for side in grid[:2])
            if outputs * network.torso.hidden[0] >= _AFTER_A_CONVOLUTION:
                yield f"with {_AFTER_A_CONVOLUTION:,} weights or more after the convolution"


def _obstacles(cfg: Config, model: Model, additions: Collection[str]) -> Iterator[str]:
    if not backend.is_cpu():
        yield f"the native kernels are for a CPU, and JAX runs on a {jax.default_backend().upper()}"
    if lacking := [*coverage.lacking(cfg, model), *additions]:
        yield f"the native kernels do not cover {', '.join(lacking)}"
    if edited := twins.edited():
        yield (
            f"the native kernels would ignore the edit of {', '.join(edited)}. "
            f"Once their C++ has it too, run `{twins.RECORDING}`"
        )
    try:
        library.usable()
    except OSError as error:
        found = build.library_path(build.INSTRUCTION_SETS[0]).exists()
        yield (
            f"the faster native kernels {f'do not load ({error})' if found else 'are not built'}. "
            "With GCC or Clang installed, run `python -m purejaxppo.kernels.build`"
        )
