"""PPO in JAX and Flax: the whole training run is one compiled, vmappable function."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from purejaxppo.version import VERSION

if TYPE_CHECKING:  # the public names, each marked as such by its `as`
    from purejaxppo.algorithms.advantages import gae as gae
    from purejaxppo.algorithms.update_rule import Context as Context
    from purejaxppo.config.config import Config as Config
    from purejaxppo.config.files import load_config as load_config
    from purejaxppo.deploy.export import export as export
    from purejaxppo.envs.diagnosis import check_env as check_env
    from purejaxppo.envs.host import SimulatorError as SimulatorError
    from purejaxppo.envs.mujoco.env import MujocoEnv as MujocoEnv
    from purejaxppo.envs.registry import make_env as make_env
    from purejaxppo.envs.registry import register_suite as register_suite
    from purejaxppo.experiments.comparing.compare import plot as plot
    from purejaxppo.experiments.comparing.compare import table as table
    from purejaxppo.experiments.runs.resume import resume as resume
    from purejaxppo.experiments.runs.run import run as run
    from purejaxppo.experiments.saving.policies import load_policy as load_policy
    from purejaxppo.experiments.sweeps.loading import load_sweep as load_sweep
    from purejaxppo.experiments.sweeps.sweep import sweep as sweep
    from purejaxppo.networks.model import Agent as Agent
    from purejaxppo.networks.policy import Policy as Policy
    from purejaxppo.train.build import make_learner as make_learner
    from purejaxppo.train.cloning import clone as clone
    from purejaxppo.train.evaluation import evaluate as evaluate
    from purejaxppo.train.learner import Learner as Learner
    from purejaxppo.train.loop import make_train as make_train
    from purejaxppo.train.population import make_pbt as make_pbt
    from purejaxppo.train.state import State as State
    from purejaxppo.types import Batch as Batch
    from purejaxppo.types import Evaluation as Evaluation
    from purejaxppo.types import Metrics as Metrics
    from purejaxppo.types import Outputs as Outputs
    from purejaxppo.types import Rollout as Rollout
    from purejaxppo.types import TimeStep as TimeStep
    from purejaxppo.viz.rendering.render import render as render

__version__ = VERSION


# Names load on first use, so that reading a config does not wait for JAX. So the imports above are
# not run, but read.
_HOMES = {
    node.names[0].name: str(node.module)
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom) and node.names[0].asname
}
if not TYPE_CHECKING:  # a type checker would take a computed list for an empty one
    __all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("extensions", "wrappers"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
