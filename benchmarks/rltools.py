"""RLtools' own Pendulum benchmark, on one core and on two: `make bench-rltools`."""

import argparse
import platform
import statistics
import sys

from benchmarks.common import spread, workload
from benchmarks.peak import peak_flops
from benchmarks.record import Record, bar, machine_of, share_of_limit, usable_cores
from benchmarks.sides import check_equal_work, paired, ratios, run_sides

HAS_MKL = (sys.platform, platform.machine()) == ("linux", "x86_64")
LIBRARIES = ("MKL", "OpenBLAS") if HAS_MKL else ("OpenBLAS",)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has the peers")
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, help="shorten the work, and keep no figures")
    args = parser.parse_args()
    if sys.platform != "linux" or not 0 < min(args.cores) <= max(args.cores) <= len(usable_cores()):
        parser.error("It needs Linux, to hold a process to some cores, and so many cores.")

    print("Each pair is purejaxppo / RLtools.\n")
    record = Record("rltools", keep=not args.updates)
    settings, seeds = workload("pendulum", args.updates)
    for cores in args.cores:
        job = {"settings": settings, "seeds": seeds, "rounds": args.rounds}
        job["cores"] = usable_cores()[:cores]
        ways = [{"blas": x, "threads": n} for n in sorted({1, cores}) for x in LIBRARIES]
        jobs = [("purejaxppo", job | {"count": True, "cached": True})]
        ours, *tried = run_sides(jobs + [("rltools", job | x) for x in ways], args.peer_python)
        peak, speeds = peak_flops(cores), [statistics.median(x["speeds"]) for x in tried]
        best = speeds.index(max(speeds))
        names = [f"{x['blas']} on {x['threads']} thread{'s' * (x['threads'] > 1)}" for x in ways]
        theirs = tried[best]
        check_equal_work(ours, theirs)
        cells = {
            "cores": str(cores),
            "RLtools' fastest BLAS": names[best],
            "steps/s": f"{statistics.median(ours['speeds']):,.0f} / {speeds[best]:,.0f}",
            "ratio": spread(ratios(ours, theirs)),
            "share of the limit": share_of_limit(ours, peak),
            "return": paired(ours, theirs, "final_return", ".0f").replace("-", "−"),
        }
        facts = {"machine": machine_of(ours), "rounds": args.rounds, "peak": peak}
        title = f"pendulum, on {cores} core{'s' * (cores > 1)}"
        bars = [bar("RLtools", title, ratios(ours, theirs), cells)]
        record.add([cores], cells, **facts, bars=bars)
        for name, speed in zip(names, speeds, strict=True):
            print(f"  {name}: {speed:,.0f} steps/s", file=sys.stderr)


if __name__ == "__main__":
    main()
