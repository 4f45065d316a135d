"""Equal work on purejaxppo and on rejax, in turn, each in a fresh process: `make bench`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
WORKLOADS = json.loads((HERE / "workloads.json").read_text(encoding="utf-8"))
Figures = dict[str, Any]


def job_for(workload: str, repeats: int, updates: int | None) -> dict[str, Any]:
    settings = WORKLOADS["common"] | WORKLOADS["workloads"][workload]
    if updates:
        settings["total_timesteps"] = updates * settings["num_envs"] * settings["num_steps"]
    return {"seeds": settings.pop("seeds"), "settings": settings, "repeats": repeats}


def run_side(python: str, side: str, job: dict[str, Any]) -> Figures:
    done = subprocess.run(
        [python, "-m", f"benchmarks.side_{side}", json.dumps(job)],
        cwd=HERE.parent,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},  # compile times are cold
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{side} failed:\n{done.stderr}")
    figures = json.loads(done.stdout.splitlines()[-1])
    return figures | {"speed": figures["env_steps"] / figures["seconds"]}


def check_equal_work(ours: Figures, theirs: Figures) -> None:
    for name in ("env_steps", "gradient_steps", "jax", "device"):
        if ours[name] != theirs[name]:
            raise SystemExit(f"Not comparable: {name} is {ours[name]} here, {theirs[name]} there.")


def row(workload: str, rounds: list[tuple[Figures, Figures]]) -> str:
    """Medians over the rounds. Ratios are taken within a round, as the machine's speed drifts."""

    def both(name: str, form: str) -> str:
        sides = zip(*rounds, strict=True)
        return " / ".join(format(statistics.median(x[name] for x in side), form) for side in sides)

    def ratio(name: str) -> str:
        ratios = [ours[name] / theirs[name] for ours, theirs in rounds]
        return f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"

    cells = [both("speed", ",.0f"), ratio("speed")]
    cells += [both("compile_seconds", ".1f"), ratio("compile_seconds")]
    cells += [both("peak_mib", ".0f"), both("final_return", ".1f")]
    return f"| {workload} | {' | '.join(cells)} |"


def main() -> None:
    names = list(WORKLOADS["workloads"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has rejax")
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3, help="processes for each side")
    parser.add_argument("--repeats", type=int, default=2, help="timed runs in one; the best counts")
    parser.add_argument("--updates", type=int, help="shorten every workload, to try the benchmark")
    args = parser.parse_args()

    print("Each pair is purejaxppo / rejax.\n")
    print("| workload | steps/s | ratio | compile, s | ratio | peak memory, MiB | final return |")
    print("| --- " * 7 + "|")
    for workload in args.workloads:
        job, rounds = job_for(workload, args.repeats, args.updates), []
        for _ in range(args.rounds):
            ours = run_side(sys.executable, "purejaxppo", job)
            theirs = run_side(os.path.abspath(args.peer_python), "rejax", job)
            check_equal_work(ours, theirs)
            rounds.append((ours, theirs))
        print(row(workload, rounds), flush=True)
    print(f"\njax {ours['jax']} on {ours['device']}, {os.cpu_count()} CPU cores.")


if __name__ == "__main__":
    main()
