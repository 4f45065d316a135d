"""Equal work on purejaxppo and on its peers, in turn, each in its own process: `make bench`."""

import argparse
import statistics

from benchmarks.common import spread, workload
from benchmarks.peak import peak_flops
from benchmarks.record import Record, bar, machine_of, share_of_limit, usable_cores
from benchmarks.sides import TITLES, Figures, check_equal_work, paired, ratios, run_sides

# For each workload, our side and the peer's.
PAIRS = {
    "cartpole": [("purejaxppo", "rejax"), ("purejaxppo", "sb3")],
    "sweep": [("purejaxppo", "rejax"), ("command", "rejax")],
    "wide": [("purejaxppo", "rejax")],
    "breakout": [("purejaxppo", "rejax")],
    "convolutional": [("purejaxppo", "rejax")],
    "gru": [("purejaxppo", "memorax")],
    "lstm": [("purejaxppo", "sb3")],
    "brax": [("purejaxppo", "brax")],
}
SB3_STEPS = 4096  # its speed is steady, and a whole workload would take it minutes


def measured(name: str, sides: list[str], args: argparse.Namespace) -> dict[str, Figures]:
    def job(side: str) -> tuple[str, Figures]:
        settings, seeds = workload(name, args.updates)
        if side == "sb3":
            settings["total_timesteps"] = min(settings["total_timesteps"], SB3_STEPS)
        own = {"purejaxppo": {"count": True, "least": 0.8}, "command": {"cached": True}}
        common = {"settings": settings, "seeds": seeds, "rounds": args.rounds}
        return side, common | own.get(side, {})

    found = dict(zip(sides, run_sides([*map(job, sides)], args.peer_python, False), strict=True))
    if "command" in found:
        found["command"]["flops"] = found["purejaxppo"]["flops"]
    return found


def cells(ours: Figures, theirs: Figures, peak: float) -> dict[str, str]:
    speeds = (f"{statistics.median(x['speeds']):,.0f}" for x in (ours, theirs))
    return {
        "steps/s": " / ".join(speeds),
        "ratio": spread(ratios(ours, theirs)),
        "share of the limit": share_of_limit(ours, peak),
        "compile, s": paired(ours, theirs, "compile_seconds", ".1f"),
        "peak MiB": paired(ours, theirs, "peak_mib", ".0f"),
        "return": paired(ours, theirs, "final_return", ".1f"),
    }


def main() -> None:
    peers = list(dict.fromkeys(peer for pairs in PAIRS.values() for _, peer in pairs))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has the peers")
    parser.add_argument("--workloads", nargs="+", choices=list(PAIRS), default=list(PAIRS))
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--command", action="store_true", help="also time `purejaxppo sweep`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, help="shorten every workload, and keep no figures")
    args = parser.parse_args()

    print("Each pair is purejaxppo / the peer.\n")
    record = Record("speed", keep=not args.updates)
    for name in args.workloads:
        pairs = [
            x for x in PAIRS[name] if x[1] in args.peers and (args.command or x[0] != "command")
        ]
        if not pairs:
            continue
        found = measured(name, list(dict.fromkeys(sum(pairs, ()))), args)
        peak = peak_flops(len(usable_cores()))
        for side, peer in pairs:
            ours, theirs = found[side], found[peer]
            check_equal_work(ours, theirs)
            title = f"{name}, by the command" if side == "command" else name
            shown = {"workload": title, "peer": TITLES[peer]} | cells(ours, theirs, peak)
            record.add(
                [list(PAIRS).index(name), PAIRS[name].index((side, peer))],
                shown,
                machine=machine_of(ours),
                rounds=args.rounds,
                peak=peak,
                bars=[bar(TITLES[peer], title, ratios(ours, theirs), shown)],
            )


if __name__ == "__main__":
    main()
