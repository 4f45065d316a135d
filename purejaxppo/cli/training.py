"""The commands that train."""

import argparse
import itertools
import re
import sys
import time
from pathlib import Path
from typing import Any

import purejaxppo
from purejaxppo.cli.devices import use_cpu_cores
from purejaxppo.cli.flags import given_settings
from purejaxppo.cli.own_env import is_own, typed_env
from purejaxppo.host.saving.folder import as_folder, read_run, refuse_if_taken
from purejaxppo.settings.config import Config
from purejaxppo.settings.files import find_preset, is_config_file, load_config
from purejaxppo.settings.rules import seed_range


def train(args: argparse.Namespace) -> int:
    """Train, from the environment's preset where there is one."""
    cfg, own_env = _settings(args)
    out = args.out or _new_folder(cfg)
    refuse_if_taken(as_folder(out))  # before JAX takes its seconds to load
    use_cpu_cores(len(seed_range(args.seed, args.seeds)))
    result = purejaxppo.run(
        cfg,
        out=out,
        seed=args.seed,
        seeds=args.seeds,
        checkpoint_every=args.checkpoint_every,
        init_policy=args.init_policy,
        wandb=args.wandb,
        keep_metrics=False,
        env=typed_env(own_env),
    )
    return _status(result)


def resume(args: argparse.Namespace) -> int:
    """Go on from a run's last checkpoint."""
    _, manifest = read_run(as_folder(args.folder))
    use_cpu_cores(manifest.seeds)
    result = purejaxppo.resume(
        args.folder,
        total_timesteps=args.total_timesteps,
        checkpoint_every=args.checkpoint_every,
        keep_metrics=False,
        env=typed_env(args.env),
    )
    return _status(result)


def _settings(args: argparse.Namespace) -> tuple[Config, str | None]:
    """The config, and the name of the user's own environment if they typed one."""
    source, flags = args.source, given_settings(args)
    if is_config_file(source):
        cfg, origin = load_config(source, **flags), source
    elif "env" in flags:
        raise ValueError(f"--env is for a config file: {source} already names the environment.")
    else:
        flags["env"] = source
        preset = find_preset(source)
        cfg = load_config(preset, **flags) if preset else Config(**flags)
        origin = f"the preset of {source}" if preset else f"the defaults, as {source} has no preset"
    if cfg.env is None:
        raise ValueError(f"{source} names no environment: add `env: NAME` to it, or give --env.")
    print(f"Settings from {origin}.", flush=True)
    return cfg, flags.get("env") if is_own(flags.get("env")) else None


def _new_folder(cfg: Config) -> Path:
    stem = re.sub(r"[^\w-]+", "-", f"{cfg.env}-{time.strftime('%Y%m%d-%H%M%S')}").strip("-")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def _status(result: Any) -> int:
    if result.diverged_seeds:
        print(
            f"error: Training diverged for seed {', '.join(map(str, result.diverged_seeds))}: a "
            "loss or a parameter was not finite. The last finite policy is saved. Try a lower lr, "
            "and see env_errors in metrics.csv.",
            file=sys.stderr,
        )
    return int(bool(result.diverged_seeds))
