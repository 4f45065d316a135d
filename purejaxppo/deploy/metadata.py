"""What a robot must know to use an exported policy."""

import json
from typing import Any

import numpy as np

from purejaxppo.config.files import as_data
from purejaxppo.deploy.program import Program
from purejaxppo.networks.policy import Policy


def metadata(policy: Policy, program: Program) -> dict[str, str]:
    """Each value is JSON. What the environment does not say is left out."""
    origin, view = policy.origin, policy.model.actor_view
    found: dict[str, Any] = {"env": origin.name, "observation": {}, "history": {}}
    histories = [x["History"] for x in origin.wrappers if "History" in x]
    for name, field in zip(program.input_names, view.fields, strict=False):
        found["observation"][name] = field.shape
        for history in histories:
            if history["keys"] is None or field.name in history["keys"]:
                found["history"][name] = history["length"]
    for wrapper in origin.wrappers:
        found |= {"last_action": wrapper["LastAction"]} if "LastAction" in wrapper else {}
    if policy.bounds is not None:
        low, high = (np.asarray(x).ravel() for x in policy.bounds)
        found |= {"action_low": _numbers(low), "action_high": _numbers(high)}
    if control := origin.control:
        # A sweep or a curriculum may have changed the clock since the environment was built.
        dt, now = control["dt"], policy.env_params
        dt = (
            now["opt.timestep"] * control["substeps"]
            if "opt.timestep" in now
            else now.get("dt", dt)
        )
        found["control_period"] = float(f"{float(dt) * origin.action_repeat:.6g}")
        if "substeps" in control:
            found["substeps"] = control["substeps"] * origin.action_repeat
        found |= {"actuators": control["actuators"]} if "actuators" in control else {}
    return {name: json.dumps(as_data(x)) for name, x in found.items()}


def _numbers(values: np.ndarray) -> list[float | None]:
    """JSON has no infinity."""
    return [float(str(x)) if np.isfinite(x) else None for x in values]
