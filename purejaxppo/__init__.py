"""PPO in JAX and Flax: the whole training run is one compiled, vmappable function."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from purejaxppo.host.exporting.export import export
    from purejaxppo.host.plotting.runs import plot
    from purejaxppo.host.rendering.render import render
    from purejaxppo.host.running.resume import resume
    from purejaxppo.host.running.run import run
    from purejaxppo.host.saving.policies import load_policy
    from purejaxppo.host.sweeping.loading import load_sweep
    from purejaxppo.host.sweeping.sweep import sweep
    from purejaxppo.parts.envs.registry import make_env, register_suite
    from purejaxppo.parts.model import Agent
    from purejaxppo.settings.config import Config
    from purejaxppo.settings.files import load_config
    from purejaxppo.steps.diagnosis import check_env
    from purejaxppo.steps.evaluation import evaluate
    from purejaxppo.train.build import make_learner
    from purejaxppo.train.loop import make_train
    from purejaxppo.train.population import make_pbt
    from purejaxppo.types import TimeStep

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "Config",
    "TimeStep",
    "check_env",
    "evaluate",
    "export",
    "load_config",
    "load_policy",
    "load_sweep",
    "make_env",
    "make_learner",
    "make_pbt",
    "make_train",
    "plot",
    "register_suite",
    "render",
    "resume",
    "run",
    "sweep",
]

# Names load on first use, so that reading a config does not wait for JAX.
_HOMES = {
    "Agent": "parts.model",
    "Config": "settings.config",
    "TimeStep": "types",
    "check_env": "steps.diagnosis",
    "evaluate": "steps.evaluation",
    "export": "host.exporting.export",
    "load_config": "settings.files",
    "load_policy": "host.saving.policies",
    "load_sweep": "host.sweeping.loading",
    "make_env": "parts.envs.registry",
    "make_learner": "train.build",
    "make_pbt": "train.population",
    "make_train": "train.loop",
    "plot": "host.plotting.runs",
    "register_suite": "parts.envs.registry",
    "render": "host.rendering.render",
    "resume": "host.running.resume",
    "run": "host.running.run",
    "sweep": "host.sweeping.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
