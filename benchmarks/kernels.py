"""One option at a time, beside XLA and beside another checkout: `make bench-kernels`."""

import argparse
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import shortened, spread, workload
from benchmarks.peak import peak_flops
from benchmarks.record import Record, machine_of, share_of_limit, usable_cores
from benchmarks.sides import Figures, check_equal_work, ratios, run_sides
from purejaxppo.config.formats import EARLIER_DEFAULTS


class Case(NamedTuple):
    title: str
    settings: dict[str, Any]
    seeds: int = 1
    before: dict[str, Any] | None = None  # for the other checkout, if that lacks the option
    beside_xla: bool = True


def option(title: str, updates: int, env: str = "CartPole-v1", **settings: Any) -> Case:
    shape = {"env": env, "num_envs": 16, "num_steps": 128}
    return Case(title, shortened(EARLIER_DEFAULTS | shape | settings, updates))


def memories(kind: str) -> dict[str, Case]:
    chain = {"num_envs": 64, "num_steps": 16}
    small = {"rnn_size": 32, "num_envs": 64, "num_minibatches": 4}
    title = kind.upper()
    return {
        kind: option(title, 8, rnn=kind),
        f"{kind}-chain": option(
            f"{title} on MemoryChain, 64 × 16", 24, "MemoryChain-bsuite", rnn=kind, **chain
        ),
        f"{kind}-small": option(f"{title} of 32 units, 64 × 128", 6, rnn=kind, **small),
    }


def whole(name: str, updates: int) -> Case:
    return Case(f"the {name} workload", *workload(name, updates), beside_xla=False)


# Each is so long that XLA takes one or two seconds for it.
CASES = {
    "plain": option("plain PPO", 100),
    **memories("gru"),
    **memories("lstm"),
    "mingru": option("minGRU", 8, rnn="mingru")._replace(before={"rnn": "gru"}),
    "transformer": option("transformer", 4, rnn="transformer"),
    "layer_norm": option("`layer_norm`", 60, layer_norm=True),
    "tanh": option('`action_dist="tanh"` on Pendulum', 80, "Pendulum-v1", action_dist="tanh"),
    "share_torso": option("`share_torso`", 120, share_torso=True),
    "normalize_obs": option("`normalize_obs` on Breakout", 40, "Breakout-MinAtar"),
    "rnd": option("`RND`", 50, extensions={"RND": {}}),
    "cnn": option('`torso="cnn"` on Breakout', 8, "Breakout-MinAtar", torso="cnn"),
    "cartpole": whole("cartpole", 600),
    "sweep": whole("sweep", 50),
    "wide": whole("wide", 16),
    "breakout": whole("breakout", 32),
}
# Compiling takes most of the time, so these are measured only if `--rows` names them.
ON_REQUEST = ("plain", "gru-small", "lstm-chain", "transformer", "share_torso")


def measured(case: Case, args: argparse.Namespace) -> dict[str, Figures]:
    def job(changes: dict[str, Any] | None = None, **more: Any) -> tuple[str, Figures]:
        settings = shortened(case.settings | (changes or {}), args.updates)
        timing = {"rounds": args.rounds, "least": args.seconds, "score": False}
        return "purejaxppo", {"settings": settings, "seeds": case.seeds} | timing | more

    jobs = {"ours": job(count=True)}
    if case.beside_xla and args.xla:
        jobs["xla"] = job({"kernels": "xla"}, cached=True)
    if args.baseline:
        jobs["baseline"] = job(case.before, checkout=str(args.baseline.resolve()))
    found = dict(zip(jobs, run_sides(list(jobs.values())), strict=True))
    for side in found.values():
        check_equal_work(found["ours"], side)
    return found


def cells(case: Case, found: dict[str, Figures], peak: float, xla: bool) -> dict[str, str]:
    ours = found["ours"]
    shown = {
        "option": case.title,
        "kernels": "native" if ours["native"] else "XLA",
        "steps/s": f"{statistics.median(ours['speeds']):,.0f}",
        "kFLOP a step": f"{ours['flops'] / 1e3:,.0f}",
        "share of the limit": share_of_limit(ours, peak),
    }
    if xla:
        shown["÷ XLA"] = spread(ratios(ours, found["xla"])) if "xla" in found else ""
    if before := found.get("baseline"):
        shown["÷ baseline"] = spread(ratios(ours, before))
        shown["peak MiB"] = f"{ours['peak_mib']:.0f}"
        shown["memory ÷ baseline"] = f"{ours['peak_mib'] / before['peak_mib']:.2f}"
    return shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in CASES if name not in ON_REQUEST]
    parser.add_argument("--rows", nargs="+", choices=list(CASES), default=usual)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.8, help="the least time of one timing")
    parser.add_argument("--baseline", type=Path, help="another checkout, with its kernels built")
    parser.add_argument("--no-xla", dest="xla", action="store_false", help="leave that side out")
    parser.add_argument("--updates", type=int, help="shorten every row, and keep no figures")
    args = parser.parse_args()
    if args.baseline and not (args.baseline / "purejaxppo" / "__init__.py").exists():
        parser.error(f"{args.baseline} is no checkout of purejaxppo.")

    record = Record("options", keep=not args.updates)
    for name in args.rows:
        found, peak = measured(CASES[name], args), peak_flops(len(usable_cores()))
        facts = {"machine": machine_of(found["ours"]), "rounds": args.rounds, "peak": peak}
        record.add([list(CASES).index(name)], cells(CASES[name], found, peak, args.xla), **facts)


if __name__ == "__main__":
    main()
