"""The command that sweeps."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import purejaxppo
from purejaxppo.cli.devices import start_devices
from purejaxppo.cli.flags import assignment, given_settings, values
from purejaxppo.cli.imports import lasting
from purejaxppo.cli.own_env import is_own, typed_env
from purejaxppo.cli.training import new_folder, settings_from
from purejaxppo.config.files import as_meant
from purejaxppo.config.presets import find_preset
from purejaxppo.config.spelling import read_value
from purejaxppo.experiments.saving.folder import SWEEP, as_folder


def sweep(args: argparse.Namespace) -> int:
    """Train many settings and seeds, and print their summary."""
    grid, random = _searched(args.grid, values), _searched(args.random, _range_or_choices)
    is_name = args.out and find_preset(args.sources[0])  # even if a folder is called so too
    is_saved = not is_name and (as_folder(args.sources[0]) / SWEEP).is_file()
    with lasting():
        what, out, own_env, envs = _saved(args) if is_saved else _new(args)
        run_all = purejaxppo.sweep
    result = run_all(
        what,
        seeds=args.seeds,
        grid=grid,
        random=random,
        samples=args.samples,
        envs=envs and [typed_env(name) for name in envs],
        seed=args.seed,
        out=out,
        max_batch=args.max_batch,
        memory_gib=args.memory_gib,
        deterministic=False if args.sample else None,
        trust=args.trust,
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
    ways = {f"{env} with {result.scoring(env)}" for env in result.envs}
    print(f"\nThe scores are of {', and of '.join(sorted(ways))}.")
    score, seeds = result.best.score, result.runs()["seed"].nunique()
    interval = f" ({score.low:,.5g} to {score.high:,.5g})" if seeds > 1 else ""
    how = f"{result.envs[0]} with {result.series([result.best.setting])[0].scoring.words}"  # type: ignore[union-attr]
    print(f"On fresh episodes of {how}, the best scores {score.value:,.5g}{interval}.")
    if 1 < seeds < 10:
        print("With under ten seeds, these intervals are too narrow.")
    print(f"Its config and its median seed's policy are in {Path(out, 'best')}.")
    return 0


def _new(args: argparse.Namespace) -> tuple[Any, Any, str | None, list[str] | None]:
    """The config or configs, the folder, and what goes into `env` and `envs`."""
    configs, own, origins = zip(*(settings_from(x, args) for x in args.sources), strict=True)
    if args.envs and (own[0] or len(configs) > 1):
        raise ValueError(f"--envs takes the place of {args.sources[-1]}: name it among them.")
    out = args.out or new_folder(configs[0], "sweep-")
    start_devices(sys.maxsize, max(cfg.num_devices for cfg in configs))
    print(*origins, f"Results go to {out}.", flush=True)
    if len(configs) == 1:
        return configs[0], out, own[0], args.envs
    for cfg, typed in zip(configs, own, strict=True):
        if is_own(cfg.env) and not typed:
            raise ValueError(f"A file's word is never enough to import {cfg.env}: type that name.")
    return list(configs), out, None, [cfg.env for cfg in configs]


def _saved(args: argparse.Namespace) -> tuple[Any, Any, str | None, list[str] | None]:
    folder, flags = args.sources[0], given_settings(args)
    for name in [*args.sources[1:], *(f"--{x.replace('_', '-')}" for x in flags if x != "env")]:
        raise ValueError(
            f"{name} cannot go with {folder}, whose runs must stay comparable. Add to it with "
            "--seeds, --grid, --random or --envs."
        )
    start_devices(sys.maxsize, 1)
    return folder, args.out or folder, flags.get("env"), args.envs


def _searched(words: Sequence[str], read: Callable[[str], Any]) -> dict[str, Any]:
    pairs = [(name.replace("-", "_"), read(text)) for name, text in map(assignment, words)]
    pairs = [(k, [as_meant(k, x) for x in v] if isinstance(v, list) else v) for k, v in pairs]
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"A setting is named twice in {' '.join(words)}.")
    return dict(pairs)


def _range_or_choices(text: str) -> Any:
    return tuple(map(read_value, text.split(":"))) if ":" in text else values(text)
