"""The policy that a command was given, in a run's folder or in a file, and where it is to play."""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import purejaxppo
from purejaxppo.cli.flags import parameters
from purejaxppo.cli.own_env import is_own, typed_env
from purejaxppo.config.config import Config
from purejaxppo.experiments.saving.folder import as_folder, is_policy_file, read_run


class Play(NamedTuple):
    cfg: Config  # the run's, or the defaults
    policy: Any
    env: Any
    trained_with: dict[str, Any]  # the parameters that an environment object must be given again
    changes: dict[str, Any]  # those that differ now

    @property
    def env_params(self) -> dict[str, Any]:
        return self.trained_with | self.changes


def saved_policy(args: argparse.Namespace) -> Any:
    if not is_policy_file(source := as_folder(args.folder)):
        read_run(source)  # before JAX takes its seconds to load
    trust = getattr(args, "trust", False)
    return purejaxppo.load_policy(source, seed=args.seed, best=args.best, trust=trust)


def beside(source: str, name: str) -> Path:
    """Where a file goes that is made from `source`."""
    path = as_folder(source)
    return path.with_suffix(Path(name).suffix) if is_policy_file(path) else path / name


def acting(policy: Any, args: argparse.Namespace) -> Any:
    return policy.replace(eval_actions=args.eval_actions or policy.eval_actions)


def to_play(args: argparse.Namespace) -> Play:
    policy = saved_policy(args)
    origin, first = policy.origin, None
    if is_policy_file(source := as_folder(args.folder)):
        cfg, was_own, by_function = (
            Config(env_params=origin.env_params),
            "/" not in origin.name,
            False,
        )
    else:
        cfg, manifest = read_run(source, args.trust)
        was_own, by_function = ("env" in manifest.own_parts, "randomize" in manifest.own_parts)
        first = {k: manifest.parts.get(f"{origin.name}'s {k}") for k in policy.env_params}
        if manifest.seeds > 1 and args.seed is None:
            print(f"Taking seed {manifest.seed} of {manifest.seeds}; see --seed.", file=sys.stderr)
    # Built-in wrappers around a suite's environment are remembered.
    if args.env is None and was_own and not (origin.wrappers and "/" in origin.name):
        raise ValueError(
            f"{args.folder} was trained in its own environment. Code is never loaded from a run, "
            "so give it again: --env package.module:Name."
        )
    if by_function:
        print(
            "warning: This plays without the run's function `randomize`. To draw from it, call "
            "evaluate(..., randomize=...) from Python.",
            file=sys.stderr,
        )
    # By its name, the training environment gets its parameters from the policy.
    env, own = typed_env(args.env) or origin.name, is_own(args.env) and was_own
    trained_with = {**cfg.env_params, **_moved(policy, env, first, cfg)} if own else {}
    differing = cfg.eval_env_params if own or args.env in (None, cfg.env) else {}
    changes = {**differing, **parameters(args.env_params)}
    return Play(cfg, acting(policy, args), env, trained_with, changes)


def _moved(policy: Any, env: Any, first: dict[str, Any] | None, cfg: Config) -> dict[str, Any]:
    """The parameters that a sweep or a curriculum has taken from where they began.

    `first` has those beginnings. A file keeps none, so there the same class's values stand in.
    """
    import numpy as np

    from purejaxppo.envs import parameters, registry

    if first is None:
        is_same = registry.name_of(env) == policy.origin.name
        first = parameters.numeric_parameters(env) if is_same else {}
    first = {**first, **cfg.env_params}
    began = {
        k: x for k, x in first.items() if k in policy.env_params and not isinstance(x, str | None)
    }
    moved = [k for k, x in began.items() if (policy.env_params[k] != np.array(x)).any()]
    moved += policy.env_params.keys() & parameters.model_fields(env).keys()
    return {name: policy.env_params[name].tolist() for name in moved}
