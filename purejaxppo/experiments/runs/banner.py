"""What a run says about itself before it starts."""

import textwrap

import jax

from purejaxppo.config.config import FIELDS
from purejaxppo.experiments.parallel import ParallelRuns


def banner(parallel: ParallelRuns, seeds: range) -> str:
    cfg, device = parallel.learner.cfg, parallel.devices[0]
    count = f"{len(parallel.devices)} x " if len(parallel.devices) > 1 else ""
    changed = [f"{k}={getattr(cfg, k)!r}" for k in FIELDS if getattr(cfg, k) != FIELDS[k].default]
    parameters = sum(x.size for x in jax.tree.leaves(parallel.like.params))
    lines = {
        "device": f"{count}{device.device_kind}, jax {jax.__version__}",
        "kernels": str(parallel.learner.kernels),
        "settings": ", ".join([*changed, "all else by default"]),
        "work": f"{cfg.num_updates:,} updates of {cfg.steps_per_update:,} steps",
        "seeds": f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"only {seeds[0]}",
        "parameters": f"{parameters:,}",
    }
    return "\n".join(
        textwrap.fill(text, 100, initial_indent=f"{name:<12}", subsequent_indent=" " * 12)
        for name, text in lines.items()
    )
