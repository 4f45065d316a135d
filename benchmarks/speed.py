"""Equal work on purejaxppo and on its peers, in turn, each in a fresh process: `make bench`."""

import argparse
import os
import statistics
from collections import defaultdict

from benchmarks.chart import draw_speeds
from benchmarks.common import header, row, spread, workload
from benchmarks.sides import TITLES, Figures, check_equal_work, run_side

# For each workload, our side and the peer's.
PAIRS = {
    "cartpole": [("purejaxppo", "rejax"), ("purejaxppo", "sb3")],
    "sweep": [("purejaxppo", "rejax"), ("command", "rejax")],
    "wide": [("purejaxppo", "rejax")],
    "breakout": [("purejaxppo", "rejax")],
    "convolutional": [("purejaxppo", "rejax")],
    "recurrent": [("purejaxppo", "sb3")],
    "brax": [("purejaxppo", "brax")],
}
SLOW = ("convolutional", "recurrent", "brax")  # a round of each takes minutes
SB3_STEPS = 16_384  # its speed is steady, and a whole workload would take it minutes
Rounds = list[tuple[Figures, Figures]]


def measured(name: str, args: argparse.Namespace) -> dict[tuple[str, str], Rounds]:
    def figures(side: str) -> Figures:
        settings, seeds = workload(name, args.updates)
        if side == "sb3":
            settings["total_timesteps"] = min(settings["total_timesteps"], SB3_STEPS)
        job = {"settings": settings, "seeds": seeds, "repeats": args.repeats}
        return run_side(side, job, args.peer_python)

    rounds, pairs = defaultdict(list), [pair for pair in PAIRS[name] if pair[1] in args.peers]
    for _ in range(args.slow_rounds if name in SLOW else args.rounds):
        found = {side: figures(side) for side in dict.fromkeys(sum(pairs, ()))}
        for ours, theirs in pairs:
            check_equal_work(found[ours], found[theirs])
            rounds[ours, theirs].append((found[ours], found[theirs]))
    return rounds


def ratios(rounds: Rounds, name: str) -> list[float]:
    """Taken within a round, as the machine's speed drifts."""
    return [ours[name] / theirs[name] for ours, theirs in rounds if name in ours.keys() & theirs]


def cells(rounds: Rounds) -> list[str]:
    def medians(name: str, form: str) -> str:
        sides = ([x[name] for x in side if name in x] for side in zip(*rounds, strict=True))
        return " / ".join(format(statistics.median(x), form) if x else "–" for x in sides)

    compiling = ratios(rounds, "compile_seconds")
    return [
        medians("speed", ",.0f"),
        spread(ratios(rounds, "speed")),
        medians("compile_seconds", ".1f"),
        spread(compiling) if compiling else "",
        medians("peak_mib", ".0f"),
        medians("final_return", ".1f"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has the peers")
    parser.add_argument("--workloads", nargs="+", choices=list(PAIRS), default=list(PAIRS))
    parser.add_argument("--peers", nargs="+", choices=list(TITLES), default=list(TITLES))
    parser.add_argument("--rounds", type=int, default=5, help="processes for each side")
    parser.add_argument("--slow-rounds", type=int, default=1, help=f"for {', '.join(SLOW)}")
    parser.add_argument("--repeats", type=int, default=2, help="timed runs in one; the best counts")
    parser.add_argument("--updates", type=int, help="shorten every workload, to try the benchmark")
    parser.add_argument("--chart", help="an image to draw the ratios in")
    args = parser.parse_args()

    print("Each pair is purejaxppo / the peer.\n")
    header("workload", "peer", "steps/s", "ratio", "compile, s", "ratio", "peak MiB", "return")
    bars = {}
    for name in args.workloads:
        for (ours, theirs), rounds in measured(name, args).items():
            title = f"{name}, by the command" if ours == "command" else name
            row(title, TITLES[theirs], *cells(rounds))
            bars[title, TITLES[theirs]] = ratios(rounds, "speed")
    last = rounds[-1][0]
    machine = f"jax {last['jax']} on {last['device']}, {os.cpu_count()} CPU cores"
    print(f"\n{machine}.")
    if args.chart:
        draw_speeds(bars, machine, args.chart)


if __name__ == "__main__":
    main()
