"""The commands that read a run."""

import argparse
import json
import textwrap
from typing import Any

import purejaxppo
from purejaxppo.cli.flags import assignment
from purejaxppo.cli.own_env import is_own
from purejaxppo.cli.saved import acting, beside, saved_policy, to_play
from purejaxppo.config.presets import presets
from purejaxppo.config.spelling import respelled
from purejaxppo.config.validators import INSTANCES, SEED
from purejaxppo.experiments.saving.folder import as_folder, is_policy_file


def evaluate(args: argparse.Namespace) -> None:
    """Score the saved policy."""
    play = to_play(args)
    cfg, policy = play.cfg, play.policy
    count = INSTANCES.apply(
        "episodes", cfg.eval_episodes if args.episodes is None else args.episodes
    )

    import jax

    from purejaxppo.envs.wrappers import wrapped
    from purejaxppo.experiments.cache import compilation_cache_on

    opponent = args.opponent or cfg.eval_opponent or ("random" if policy.origin.in_turns else None)
    against = opponent
    if opponent not in (None, "random"):
        best = args.best and not is_policy_file(as_folder(opponent))
        against = acting(purejaxppo.load_policy(opponent, best=best), args)
    key = jax.random.key(SEED.apply("episode_seed", args.episode_seed))
    how = {"num_episodes": count, "opponent": against, "max_steps": args.max_steps}

    def scored(env: Any, **more: Any) -> tuple[dict[str, Any], list[str]]:
        with compilation_cache_on():
            return _described(
                purejaxppo.evaluate(policy, env, key, **how, **more), policy, opponent
            )

    figures, lines = scored(play.env, env_params=play.env_params)
    ranges = {k: x for k, x in policy.origin.randomize.items() if k not in play.changes}
    if ranges and (is_own(args.env) or args.env in (None, cfg.env, policy.origin.name)):
        # A draw starts from the values of training, which therefore go into the object.
        env = (
            wrapped(play.env, play.trained_with, policy.origin.wrappers)
            if play.trained_with
            else play.env
        )
        figures["randomised"], more = scored(env, env_params=play.changes, randomize=ranges)
        lines = ["Nominal:", *lines, "", f"With {', '.join(ranges)} randomised:", *more]
    print(json.dumps(figures) if args.json else "\n".join(lines))


def _described(result: Any, policy: Any, opponent: str | None) -> tuple[dict[str, Any], list[str]]:
    """An evaluation's figures, and the same in words."""
    import jax

    from purejaxppo.networks.policy import MOST_LIKELY

    result = jax.device_get(result)
    returns, lengths, cut = result.returns, result.lengths, result.cut
    info = {name: float(sums.mean()) for name, sums in result.info.items()}
    figures = {
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "min_return": float(returns.min()),
        "max_return": float(returns.max()),
        "mean_length": float(lengths.mean()),
        "episodes": len(returns),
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
        lines.insert(1, f"Against {opponent}, from every seat, {outcome}.")
    return figures, lines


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
    play, out = to_play(args), args.out or beside(args.folder, "episode.gif")
    how = {"env_params": play.env_params, "seed": args.episode_seed, "max_steps": args.max_steps}

    from purejaxppo.experiments.cache import compilation_cache_on

    with compilation_cache_on():
        episode = purejaxppo.render(play.policy, out, env=play.env, **how)
    cut = ", cut short" if episode.cut else ""
    played = f"return {episode.episode_return:,.5g} with {play.policy.manner}"
    print(f"Wrote {out}: {episode.length:,} steps{cut}, {played}.")


def export(args: argparse.Namespace) -> None:
    """Write a policy that runs without this package."""
    policy = saved_policy(args)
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
