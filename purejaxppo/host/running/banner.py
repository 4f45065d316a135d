"""What a run says about itself before it starts."""

import textwrap

import jax

from purejaxppo.host.fleet import Fleet
from purejaxppo.settings.config import FIELDS


def banner(fleet: Fleet, seeds: range) -> str:
    cfg, device = fleet.learner.cfg, fleet.devices[0]
    count = f"{len(fleet.devices)} x " if len(fleet.devices) > 1 else ""
    changed = [f"{k}={getattr(cfg, k)!r}" for k in FIELDS if getattr(cfg, k) != FIELDS[k].default]
    parameters = sum(x.size for x in jax.tree.leaves(fleet.like.params))
    lines = {
        "device": f"{count}{device.device_kind}, jax {jax.__version__}",
        "kernels": str(fleet.learner.kernels),
        "settings": ", ".join([*changed, "all else by default"]),
        "work": f"{cfg.num_updates:,} updates of {cfg.steps_per_update:,} steps",
        "seeds": f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"only {seeds[0]}",
        "parameters": f"{parameters:,}",
    }
    return "\n".join(
        textwrap.fill(text, 100, initial_indent=f"{name:<12}", subsequent_indent=" " * 12)
        for name, text in lines.items()
    )
