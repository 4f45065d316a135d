"""The commands that read a run."""

import argparse
import json
import sys
import textwrap
from typing import Any

import purejaxppo
from purejaxppo.cli.flags import assignment, parameters
from purejaxppo.cli.own_env import is_own, typed_env
from purejaxppo.config.config import Config
from purejaxppo.config.presets import presets
from purejaxppo.config.spelling import respelled
from purejaxppo.config.validators import INSTANCES, SEED
from purejaxppo.experiments.saving.folder import Manifest, as_folder, read_run


def evaluate(args: argparse.Namespace) -> None:
    """Score the saved policy."""
    cfg, policy, env, playing = _play(args)
    count = INSTANCES.apply(
        "episodes", cfg.eval_episodes if args.episodes is None else args.episodes
    )

    import jax

    from purejaxppo.experiments.cache import compilation_cache_on
    from purejaxppo.networks.policy import MOST_LIKELY

    with compilation_cache_on():
        key = jax.random.key(SEED.apply("episode_seed", args.episode_seed))
        opponent = args.opponent or cfg.eval_opponent
        if opponent is None and policy.origin.in_turns:
            opponent = "random"
        elif opponent not in (None, "random"):
            opponent = _acting(purejaxppo.load_policy(opponent, best=args.best), args)
        playing |= {"num_episodes": count, "opponent": opponent}
        result = purejaxppo.evaluate(policy, env, key, **playing)
    result = jax.device_get(result)
    returns, lengths, cut = result.returns, result.lengths, result.cut
    info = {name: float(sums.mean()) for name, sums in result.info.items()}
    figures = {
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "min_return": float(returns.min()),
        "max_return": float(returns.max()),
        "mean_length": float(lengths.mean()),
        "episodes": count,
        "cut": int(cut.sum()),
        "broken": int(result.broken.sum()),
        "info": info,
        "agent_returns": result.agent_returns.mean(0).tolist(),
        "deterministic": policy.manner == MOST_LIKELY,
        "actions": policy.manner,
    }
    text = (
        "Mean return {mean_return:,.5g} over {episodes:,} episodes (deviation {std_return:,.3g}, "
        "from {min_return:,.5g} to {max_return:,.5g}), mean length {mean_length:,.5g}, with "
        "{actions}."
    )
    text += " {cut:,} were cut short." if cut.any() else ""
    if result.broken.any():
        text += " The simulator failed in {broken:,}, which count as the lowest return."
    lines = [text.format(**figures)]
    lines += [f"{name}: {x:,.5g} as the mean of each episode's sum" for name, x in info.items()]
    if len(each := result.agent_returns.mean(0)) > 1 and "return_0" not in info:
        lines.append(f"By agent: {', '.join(f'{x:,.5g}' for x in each)}.")
    if opponent is not None:
        shares = [float((x > 0).mean()) for x in (returns, returns == 0, -returns)]
        figures |= dict(zip(("won", "drawn", "lost"), shares, strict=True))
        outcome = "returns above 0: {:.1%}, of 0: {:.1%}, below 0: {:.1%}".format(*shares)
        lines.insert(1, f"Against {args.opponent or opponent}, from every seat, {outcome}.")
    print(json.dumps(figures) if args.json else "\n".join(lines))


def plot(args: argparse.Namespace) -> None:
    """Draw runs and sweeps, with confidence bands."""
    out = args.out or as_folder(args.folders[0]) / f"{args.kind}.png"
    ranges = args.ranges and {
        env: list(map(respelled, text.split(":"))) for env, text in map(assignment, args.ranges)
    }
    size = args.size and list(map(respelled, args.size.lower().split("x")))
    looks = {"kind": args.kind, "size": size, "title": args.title, "ylabel": args.ylabel}
    purejaxppo.plot(*args.folders, out=out, ranges=ranges, **looks, **_compared(args))
    print(f"Wrote {out}.")


def table(args: argparse.Namespace) -> None:
    """Print the scores of runs and sweeps, with their intervals."""
    text = purejaxppo.table(*args.folders, out=args.out, format=args.format, **_compared(args))
    print(f"Wrote {args.out}.\n" if args.out else text, end="")


def render(args: argparse.Namespace) -> None:
    """Record an episode."""
    _, policy, env, playing = _play(args)
    out = args.out or as_folder(args.folder) / "episode.gif"

    from purejaxppo.experiments.cache import compilation_cache_on

    with compilation_cache_on():
        episode = purejaxppo.render(policy, out, env=env, seed=args.episode_seed, **playing)
    cut = ", cut short" if episode.cut else ""
    played = f"return {episode.episode_return:,.5g} with {policy.manner}"
    print(f"Wrote {out}: {episode.length:,} steps{cut}, {played}.")


def export(args: argparse.Namespace) -> None:
    """Write a policy that runs without this package."""
    read_run(as_folder(args.folder))  # before JAX takes its seconds to load
    policy = purejaxppo.load_policy(args.folder, seed=args.seed, best=args.best)
    if args.agent is not None:
        policy = policy.agent(args.agent)
    elif policy.model.agents > 1:
        raise ValueError("Each agent has parameters of its own: choose one with --agent.")
    print(f"Wrote {purejaxppo.export(policy, args.out)}.")


def list_environments(args: argparse.Namespace) -> None:
    """Show the environments and presets."""
    from purejaxppo.envs.registry import CORE, names, prefixes

    shown = {suite: names(suite) for suite in args.suites or CORE}
    others = {"presets": list(presets()), "suites, for `purejaxppo list SUITE`": prefixes()}
    for title, found in (shown if args.suites else shown | others).items():
        text = textwrap.fill("  ".join(sorted(found)), 98, break_on_hyphens=False)
        print(f"{title}:\n{textwrap.indent(text, '  ')}\n")
    print("Your own environment goes by package.module:Name.")


def _compared(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("metric", "labels", "smooth", "step")}


def _acting(policy: Any, args: argparse.Namespace) -> Any:
    return policy.replace(eval_actions=args.eval_actions or policy.eval_actions)


def _moved(policy: Any, manifest: Manifest, cfg: Config) -> dict[str, Any]:
    """The parameters that an extension, such as a curriculum, has taken from where they began."""
    import numpy as np

    name = policy.origin.name
    first = {
        k: cfg.env_params.get(k, manifest.parts.get(f"{name}'s {k}")) for k in policy.env_params
    }
    known = (k for k, x in first.items() if isinstance(x, int | float | list))
    return {
        k: x.tolist() for k in known if ((x := policy.env_params[k]) != np.array(first[k])).any()
    }


def _play(args: argparse.Namespace) -> tuple[Config, Any, Any, dict[str, Any]]:
    """The run's config and policy, the environment, and the keywords that say how to play."""
    cfg, manifest = read_run(as_folder(args.folder), args.trust)
    policy = purejaxppo.load_policy(args.folder, seed=args.seed, best=args.best, trust=args.trust)
    # Built-in wrappers around a suite's environment are remembered.
    remembered = policy.origin.wrappers and "/" in policy.origin.name
    if args.env is None and "env" in manifest.own_parts and not remembered:
        raise ValueError(
            f"{args.folder} was trained in its own environment. Code is never loaded from a run, "
            "so give it again: --env package.module:Name."
        )
    if "randomize" in manifest.own_parts:
        print(
            "warning: This plays without the run's `randomize`, on fixed parameters. Change those "
            "with --env-params, or call evaluate(..., randomize=...) from Python.",
            file=sys.stderr,
        )
    if manifest.seeds > 1 and args.seed is None:
        print(f"Taking seed {manifest.seed} of {manifest.seeds}; see --seed.", file=sys.stderr)

    # By its name, the training environment gets its parameters from the policy.
    own = is_own(args.env) and "env" in manifest.own_parts
    trained_with = {**cfg.env_params, **_moved(policy, manifest, cfg)} if own else {}
    differing = cfg.eval_env_params if own or args.env in (None, cfg.env) else {}
    playing = {
        "max_steps": args.max_steps,
        "env_params": {**trained_with, **differing, **parameters(args.env_params)},
    }
    return cfg, _acting(policy, args), typed_env(args.env) or policy.origin.name, playing
