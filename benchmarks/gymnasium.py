"""Gymnasium's environments: speed beside Stable-Baselines3, and returns beside published ones."""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.common import header, row, spread, workload
from benchmarks.sides import check_equal_work, run_side
from purejaxppo.cli.devices import cores

EPISODES = 32
TARGETS = {
    "gymnasium/LunarLander-v3": 242,
    "gymnasium/Hopper-v5": 2383,
    "gymnasium/Walker2d-v5": 2288,
    "gymnasium/HalfCheetah-v5": 1443,
}
FIRST_SEEDS = {"gymnasium/Hopper-v5": 10}  # an earlier preset was found wanting on those from 0
# Those of its ppo_continuous_action.py, by the table in docs/migration.md.
CLEANRL = {
    "env": "gymnasium/Hopper-v5",
    "total_timesteps": 1_000_000,
    "num_envs": 1,
    "num_steps": 2048,
    "num_minibatches": 32,
    "update_epochs": 10,
    "lr": 3e-4,
    "value_clip": 0.2,
    "init_std": 1.0,
    "ent_coef": 0.0,
    "normalize_obs": True,
    "normalize_reward": True,
}


def speeds(peer_python: str, rounds: int) -> None:
    common = workload("cartpole")[0]
    cartpole = {"env": "gymnasium/CartPole-v1", "num_envs": 8, "total_timesteps": 102_400}
    header("workload", "steps/s", "Stable-Baselines3", "ratio", "our first update")
    for settings in (common | cartpole, common | CLEANRL | {"total_timesteps": 20_480}):
        job, pairs = {"settings": settings, "seeds": 1, "repeats": 1}, []
        for _ in range(rounds):
            pairs.append([run_side(side, job, peer_python) for side in ("gymnasium", "sb3")])
            check_equal_work(*pairs[-1])
        medians = [statistics.median(x["speed"] for x in side) for side in zip(*pairs, strict=True)]
        ratio = spread([ours["speed"] / theirs["speed"] for ours, theirs in pairs])
        start = statistics.median(ours["start_seconds"] for ours, _ in pairs)
        row(settings["env"], *(f"{x:,.0f}" for x in medians), ratio, f"{start:.0f} s")


def scored(source: str | dict[str, Any], seed: int) -> tuple[float, float, float]:
    """The return with sampled actions and with the most likely, and the seconds of training."""
    import jax

    from purejaxppo import evaluate, load_config, run

    cfg, began = load_config(source), time.perf_counter()
    policy = run(cfg, seed=seed, progress=False).policy
    seconds, key = time.perf_counter() - began, jax.random.key(2000 + seed)
    played = (
        evaluate(policy, cfg.env, key, num_episodes=EPISODES, deterministic=x)
        for x in (False, True)
    )
    sampled, likeliest = (float(x.returns.mean()) for x in played)
    return sampled, likeliest, seconds


def returns(sources: dict[str, Any], seeds: int) -> None:
    """On seeds that had no part in tuning."""
    header("settings", "sampled actions", "most likely actions", "seconds a seed")
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        jobs = {
            name: [pool.submit(scored, x, FIRST_SEEDS.get(name, 0) + i) for i in range(seeds)]
            for name, x in sources.items()
        }
        for name, each in jobs.items():
            *scores, seconds = zip(*(job.result() for job in each), strict=True)
            cells = (
                f"{statistics.median(x):,.0f} ({min(x):,.0f} to {max(x):,.0f})" for x in scores
            )
            row(name, *cells, f"{statistics.median(seconds):.0f}")


def main() -> None:
    sources = {name: name for name in TARGETS} | {"cleanrl": CLEANRL}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--only", nargs="+", choices=["speed", *sources])
    parser.add_argument("--rounds", type=int, default=3, help="also the number of seeds")
    args = parser.parse_args()
    chosen = args.only or ["speed", *sources]
    if "speed" in chosen:
        speeds(args.peer_python, args.rounds)
    returns({name: x for name, x in sources.items() if name in chosen}, args.rounds)


if __name__ == "__main__":
    main()
