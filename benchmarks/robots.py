"""The start of each preset that is sized for a GPU: `make bench-robots`.

Each trains for a fixed time, with no setting changed. The same command again goes on from there.
"""

import argparse
import time
from typing import Any

import jax

from benchmarks.common import HERE, header, in_fresh_process, row
from purejaxppo import evaluate, load_config, make_learner, resume, run

ROBOTS = ("ant", "halfcheetah", "walker2d", "humanoid")
ROBOTS += ("playground/CheetahRun", "playground/WalkerWalk")
EPISODES = 16


def trained(name: str, minutes: float) -> list[str]:
    cfg, folder = load_config(name), HERE.parent / "runs" / "robots" / name
    marks: list[tuple[float, int]] = []

    def time_is_up(state: Any, metrics: Any) -> bool:
        marks.append((time.perf_counter(), int(state.update) * cfg.steps_per_update))
        return marks[-1][0] - marks[0][0] > 60 * minutes

    how = {"callbacks": [time_is_up], "progress": False}
    result = resume(folder, **how) if folder.exists() else run(cfg, out=folder, **how)
    (began, first), (ended, steps) = marks[0], marks[-1]

    learner, key = make_learner(cfg), jax.random.key(0)
    fresh = jax.jit(lambda: learner.policy(learner.init(key)))()
    score = jax.jit(lambda policy: evaluate(policy, name, key, num_episodes=EPISODES).returns)
    returns = [f"{score(policy).mean():,.0f}" for policy in (fresh, result.policy)]
    speed = (steps - first) / (ended - began)
    return [f"{steps / 1e6:.1f}M of {cfg.total_timesteps / 1e6:.0f}M", *returns, f"{speed:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROBOTS, default=ROBOTS)
    parser.add_argument("--minutes", type=float, default=30, help="for each, after compiling")
    args = parser.parse_args()
    header("preset", "steps run", "untrained", "return", "steps/s")
    for name in args.only:
        row(name, *in_fresh_process(trained, name, args.minutes))


if __name__ == "__main__":
    main()
