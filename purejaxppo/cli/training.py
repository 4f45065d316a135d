"""The commands that train one run."""

import argparse
import atexit
import contextlib
import itertools
import re
import sys
import time
from pathlib import Path
from typing import Any

import purejaxppo
from purejaxppo.cli.devices import start_devices
from purejaxppo.cli.flags import given_settings
from purejaxppo.cli.imports import lasting
from purejaxppo.cli.own_env import is_own, typed_env
from purejaxppo.config.config import Config
from purejaxppo.config.files import is_config_file, load_config, read_settings
from purejaxppo.config.mappings import purejaxrl_names
from purejaxppo.config.presets import GENERAL, find_preset
from purejaxppo.config.validators import seed_range
from purejaxppo.experiments.saving.folder import (
    as_folder,
    read_run,
    refuse_if_taken,
    remove_if_unused,
)


def train(args: argparse.Namespace) -> int:
    """Train, from the environment's preset where there is one."""
    cfg, own_env, origin = settings_from(args.source, args)
    if args.init_only and not args.init_policy:
        raise ValueError("--init-only chooses a network of --init-policy, which is not given.")
    out = args.out or new_folder(cfg)
    refuse_if_taken(as_folder(out))  # before JAX takes its seconds to load
    with lasting():
        if start_devices(len(seed_range(args.seed, args.seeds)), cfg.num_devices, args):
            print(origin, flush=True)
        run = purejaxppo.run
    init_policy = args.init_policy
    if args.init_only:
        init_policy = purejaxppo.load_policy(init_policy).only(args.init_only)
    result = run(
        cfg,
        out=out,
        seed=args.seed,
        seeds=args.seeds,
        checkpoint_every=args.checkpoint_every,
        init_policy=init_policy,
        wandb=args.wandb,
        keep_metrics=False,
        env=typed_env(own_env),
    )
    return _status(result)


def resume(args: argparse.Namespace) -> int:
    """Go on from a run's last checkpoint."""
    cfg, manifest = read_run(as_folder(args.folder))
    if args.num_devices is not None:
        cfg = cfg.replace(num_devices=args.num_devices)
    with lasting():
        start_devices(manifest.seeds, cfg.num_devices, args)
        go_on = purejaxppo.resume
    result = go_on(
        args.folder,
        total_timesteps=args.total_timesteps,
        num_devices=args.num_devices,
        kernels=args.kernels,
        checkpoint_every=args.checkpoint_every,
        wandb=args.wandb,
        trust=args.trust,
        keep_metrics=False,
        env=typed_env(args.env),
    )
    return _status(result)


def settings_from(source: str, args: argparse.Namespace) -> tuple[Config, str | None, str]:
    """The config, the user's own environment if they typed one, and where the settings are from."""
    flags = given_settings(args)
    if source == GENERAL:
        cfg, origin = load_config(source, **flags), f"the preset {GENERAL}"
    elif is_config_file(source):
        cfg, origin = load_config(source, **flags), source
        if theirs := purejaxrl_names(read_settings(Path(source))):
            origin += f", with the fixed choices of PureJaxRL's script, as it has {theirs[0]}"
    elif "env" in flags:
        raise ValueError(f"--env is for a config file: {source} already names the environment.")
    else:
        flags["env"] = source
        preset = find_preset(source)
        cfg = load_config(preset, **flags) if preset else Config(**flags)
        origin = f"the preset of {source}" if preset else f"the defaults, as {source} has no preset"
    if cfg.env is None and not getattr(args, "envs", None):
        raise ValueError(
            f"{source} names no environment: give one with --env, or in a file as `env`."
        )
    return cfg, flags.get("env") if is_own(flags.get("env")) else None, f"Settings from {origin}."


def new_folder(cfg: Config, prefix: str = "") -> Path:
    stem = re.sub(
        r"[^\w-]+", "-", f"{prefix}{cfg.env or 'envs'}-{time.strftime('%Y%m%d-%H%M%S')}"
    ).strip("-")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    Path("runs").mkdir(exist_ok=True)
    while True:
        with contextlib.suppress(FileExistsError):  # making it claims it, if two start at once
            (path := Path("runs", next(names))).mkdir()
            atexit.register(remove_if_unused, path.absolute())
            return path


def _status(result: Any) -> int:
    if result.diverged_seeds:
        print(
            f"error: Training diverged for seed {', '.join(map(str, result.diverged_seeds))}: a "
            "loss or a parameter was not finite. The last finite policy is saved. Try a lower lr, "
            "and see env_errors in metrics.csv.",
            file=sys.stderr,
        )
    return int(bool(result.diverged_seeds))
