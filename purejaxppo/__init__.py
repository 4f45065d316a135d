"""PPO in JAX and Flax: the whole training run is one compiled, vmappable function."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from purejaxppo.version import VERSION

if TYPE_CHECKING:
    from purejaxppo.algorithms.advantages import gae
    from purejaxppo.algorithms.update_rule import Context
    from purejaxppo.config.config import Config
    from purejaxppo.config.files import load_config
    from purejaxppo.deploy.export import export
    from purejaxppo.envs.diagnosis import check_env
    from purejaxppo.envs.host import SimulatorError
    from purejaxppo.envs.registry import make_env, register_suite
    from purejaxppo.experiments.comparing.compare import plot, table
    from purejaxppo.experiments.runs.resume import resume
    from purejaxppo.experiments.runs.run import run
    from purejaxppo.experiments.saving.policies import load_policy
    from purejaxppo.experiments.sweeps.loading import load_sweep
    from purejaxppo.experiments.sweeps.sweep import sweep
    from purejaxppo.networks.model import Agent
    from purejaxppo.networks.policy import Policy
    from purejaxppo.train.build import make_learner
    from purejaxppo.train.evaluation import evaluate
    from purejaxppo.train.learner import Learner
    from purejaxppo.train.loop import make_train
    from purejaxppo.train.population import make_pbt
    from purejaxppo.train.state import State
    from purejaxppo.types import Batch, Evaluation, Metrics, Outputs, Rollout, TimeStep
    from purejaxppo.viz.rendering.render import render

__version__ = VERSION

__all__ = [
    "Agent",
    "Batch",
    "Config",
    "Context",
    "Evaluation",
    "Learner",
    "Metrics",
    "Outputs",
    "Policy",
    "Rollout",
    "SimulatorError",
    "State",
    "TimeStep",
    "check_env",
    "evaluate",
    "export",
    "gae",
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
    "table",
]

# Names load on first use, so that reading a config does not wait for JAX.
_HOMES = {
    "Agent": "networks.model",
    "Batch": "types",
    "Config": "config.config",
    "Context": "algorithms.update_rule",
    "Evaluation": "types",
    "Learner": "train.learner",
    "Metrics": "types",
    "Outputs": "types",
    "Policy": "networks.policy",
    "Rollout": "types",
    "SimulatorError": "envs.host",
    "State": "train.state",
    "TimeStep": "types",
    "check_env": "envs.diagnosis",
    "evaluate": "train.evaluation",
    "export": "deploy.export",
    "gae": "algorithms.advantages",
    "load_config": "config.files",
    "load_policy": "experiments.saving.policies",
    "load_sweep": "experiments.sweeps.loading",
    "make_env": "envs.registry",
    "make_learner": "train.build",
    "make_pbt": "train.population",
    "make_train": "train.loop",
    "plot": "experiments.comparing.compare",
    "register_suite": "envs.registry",
    "render": "viz.rendering.render",
    "resume": "experiments.runs.resume",
    "run": "experiments.runs.run",
    "sweep": "experiments.sweeps.sweep",
    "table": "experiments.comparing.compare",
}


def __getattr__(name: str) -> Any:
    if name in ("extensions", "wrappers"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
