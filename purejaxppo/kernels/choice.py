"""Whether a learner takes the native kernels, and if not, why."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import jax

from purejaxppo.kernels import build, library
from purejaxppo.kernels.library import Library
from purejaxppo.maths import backend
from purejaxppo.parts.model import Model
from purejaxppo.settings.config import Config

_LARGE_LAYER = 2**18  # weights. They no longer stay in the cache, as the kernels' products need
# The settings of which the kernels cover only one value.
_ONLY = {
    "algorithm": "ppo",
    "torso": "mlp",
    "rnn": None,
    "layer_norm": False,
    "share_torso": False,
    "action_dist": "gaussian",
    "explore_coef": None,
    "dtype": "float32",
}


class Kernels(NamedTuple):
    library: Library | None  # none for XLA
    reason: str = ""  # for XLA

    def __str__(self) -> str:
        return f"native, with {self.library.name}" if self.library else f"XLA, as {self.reason}"


def choose_kernels(cfg: Config, model: Model, own_parts: Collection[str]) -> Kernels:
    """`own_parts` names those of the user's that take part in the update."""
    if cfg.kernels == "xla":
        return Kernels(None, "kernels='xla' asks")
    if reason := next(_obstacles(cfg, own_parts), None):
        if cfg.kernels == "native":
            raise ValueError(f"kernels='native' is not allowed: {reason}.")
        return Kernels(None, reason)
    best = library.usable()[-1]
    if cfg.kernels == "auto" and (reason := next(_without_gain(cfg, model, best), None)):
        return Kernels(None, f"it is at least as fast {reason}")
    return Kernels(best)


def _without_gain(cfg: Config, model: Model, best: Library) -> Iterator[str]:
    if best.name == "SSE2":
        yield "on a processor without AVX2"
    if not (cfg.hidden or cfg.critic_hidden):
        yield "with no hidden layer"
    critic_hidden = cfg.hidden if cfg.critic_hidden is None else cfg.critic_hidden
    for view, hidden in ((model.actor_view, cfg.hidden), (model.critic_view, critic_hidden)):
        inputs = sum(field.categories or math.prod(field.shape) for field in view.fields)
        if any(a * b >= _LARGE_LAYER for a, b in itertools.pairwise((inputs, *hidden))):
            yield f"with a layer of {_LARGE_LAYER:,} weights or more"


def _obstacles(cfg: Config, own_parts: Collection[str]) -> Iterator[str]:
    if not backend.is_cpu():
        yield f"the native kernels are for a CPU, and JAX runs on a {jax.default_backend().upper()}"
    lacking = [f"{k}={getattr(cfg, k)!r}" for k, only in _ONLY.items() if getattr(cfg, k) != only]
    if lacking := lacking + [f"your own {name}" for name in own_parts]:
        yield f"the native kernels do not cover {', '.join(lacking)}"
    try:
        library.usable()
    except OSError as error:
        found = build.library_path(build.INSTRUCTION_SETS[0]).exists()
        yield (
            f"the faster native kernels {f'do not load ({error})' if found else 'are not built'}. "
            "With GCC or Clang installed, run `python -m purejaxppo.kernels.build`"
        )
