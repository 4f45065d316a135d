"""The commands that train."""

import argparse
import atexit
import contextlib
import itertools
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import purejaxppo
from purejaxppo.cli.devices import start_devices
from purejaxppo.cli.flags import assignment, given_settings, values
from purejaxppo.cli.own_env import is_own, typed_env
from purejaxppo.config.config import Config
from purejaxppo.config.files import as_meant, is_config_file, load_config
from purejaxppo.config.presets import find_preset
from purejaxppo.config.spelling import read_value
from purejaxppo.config.validators import seed_range
from purejaxppo.experiments.saving.folder import (
    as_folder,
    read_run,
    refuse_if_taken,
    remove_if_unused,
)


def train(args: argparse.Namespace) -> int:
    """Train, from the environment's preset where there is one."""
    cfg, own_env, origin = _settings(args)
    if args.init_only and not args.init_policy:
        raise ValueError("--init-only chooses a network of --init-policy, which is not given.")
    out = args.out or _new_folder(cfg)
    refuse_if_taken(as_folder(out))  # before JAX takes its seconds to load
    if start_devices(len(seed_range(args.seed, args.seeds)), cfg.num_devices, args):
        print(origin, flush=True)
    init_policy = args.init_policy
    if args.init_only:
        init_policy = purejaxppo.load_policy(init_policy).only(args.init_only)
    result = purejaxppo.run(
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
    start_devices(manifest.seeds, cfg.num_devices, args)
    result = purejaxppo.resume(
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


def sweep(args: argparse.Namespace) -> int:
    """Train many settings and seeds, and print their summary."""
    cfg, own_env, origin = _settings(args)
    if own_env and args.envs:
        raise ValueError(f"--envs takes the place of {own_env}: name that among them too.")
    grid, random = _searched(args.grid, values), _searched(args.random, _range_or_choices)
    out = args.out or _new_folder(cfg, "sweep-")
    start_devices(sys.maxsize, cfg.num_devices)
    print(f"{origin} Results go to {out}.", flush=True)
    result = purejaxppo.sweep(
        cfg,
        seeds=args.seeds,
        grid=grid,
        random=random,
        samples=args.samples,
        envs=args.envs and [typed_env(name) for name in args.envs],
        seed=args.seed,
        out=out,
        max_batch=args.max_batch,
        memory_gib=args.memory_gib,
        deterministic=not args.sample,
        env=typed_env(own_env),
    )
    tables = [result.summary(), result.overall()] if len(result.envs) > 1 else [result.summary()]
    for table in tables:
        order = [name for name in ("env", "iqm", "broken") if name in table]
        ranked = table.sort_values(order, ascending=[x != "iqm" for x in order], kind="stable")
        print(f"\n{ranked.to_string(index=False, float_format='{:.5g}'.format)}")
    if not result.has_best:
        print("error: Every setting diverged on every seed. Try a lower lr.", file=sys.stderr)
        return 1
    score = result.best.score
    interval = f" ({score.low:,.5g} to {score.high:,.5g})" if args.seeds > 1 else ""
    print(f"\nOn fresh episodes of {result.envs[0]}, the best scores {score.value:,.5g}{interval}.")
    if 1 < args.seeds < 10:
        print("With under ten seeds, these intervals are too narrow.")
    print(f"Its config and its median seed's policy are in {Path(out, 'best')}.")
    return 0


def _searched(words: Sequence[str], read: Callable[[str], Any]) -> dict[str, Any]:
    pairs = [(name.replace("-", "_"), read(text)) for name, text in map(assignment, words)]
    pairs = [(k, [as_meant(k, x) for x in v] if isinstance(v, list) else v) for k, v in pairs]
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"A setting is named twice in {' '.join(words)}.")
    return dict(pairs)


def _range_or_choices(text: str) -> Any:
    return tuple(map(read_value, text.split(":"))) if ":" in text else values(text)


def _settings(args: argparse.Namespace) -> tuple[Config, str | None, str]:
    """The config, the user's own environment if they typed one, and where the settings are from."""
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
    return cfg, flags.get("env") if is_own(flags.get("env")) else None, f"Settings from {origin}."


def _new_folder(cfg: Config, prefix: str = "") -> Path:
    stem = re.sub(r"[^\w-]+", "-", f"{prefix}{cfg.env}-{time.strftime('%Y%m%d-%H%M%S')}").strip("-")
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
