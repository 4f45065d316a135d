"""Gymnasium's environments: speed beside two peers, and returns beside published ones."""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.common import header, row, shortened, spread, workload
from benchmarks.peak import peak_flops
from benchmarks.record import Record, bar, machine_of, share_of_limit, usable_cores
from benchmarks.sides import TITLES, check_equal_work, ratios, run_sides
from purejaxppo.cli.devices import cores
from purejaxppo.config.formats import EARLIER_DEFAULTS

PEERS = ("sb3", "sbx")
EPISODES = 32
TARGETS = {
    "gymnasium/LunarLander-v3": 242,
    "gymnasium/Hopper-v5": 2609,
    "gymnasium/Walker2d-v5": 3589,
    "gymnasium/HalfCheetah-v5": 5784,
    "gymnasium/Ant-v5": 3258,
}
FIRST_SEEDS = dict.fromkeys(list(TARGETS)[1:], 100)  # earlier presets had a look at those from 0
# Those of its ppo_continuous_action.py, by the table in docs/migration.md.
CLEANRL = EARLIER_DEFAULTS | {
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


def speeds(peer_python: str, rounds: int, updates: int | None) -> None:
    common = workload("cartpole")[0]
    cartpole = {"env": "gymnasium/CartPole-v1", "num_envs": 8, "total_timesteps": 16_384}
    record = Record("gymnasium", keep=not updates)
    for place, own in enumerate([cartpole, CLEANRL | {"total_timesteps": 4096}]):
        job = {"settings": shortened(common | own, updates), "seeds": 1, "rounds": rounds}
        ours, *peers = run_sides([(side, job) for side in ("gymnasium", *PEERS)], peer_python)
        peak, name = peak_flops(len(usable_cores())), own["env"].removeprefix("gymnasium/")
        cells = {"environment": name, "steps/s": f"{statistics.median(ours['speeds']):,.0f}"}
        found = {TITLES[peer]: theirs for peer, theirs in zip(PEERS, peers, strict=True)}
        for title, theirs in found.items():
            check_equal_work(ours, theirs)
            cells[title] = f"{statistics.median(theirs['speeds']):,.0f}"
            cells[f"÷ {title}"] = spread(ratios(ours, theirs))
        cells["share of the limit"] = share_of_limit(ours, peak)
        bars = [bar("SBX", f"Gymnasium's {name}", ratios(ours, found["SBX"]), cells)]
        record.add([place], cells, machine=machine_of(ours), rounds=rounds, peak=peak, bars=bars)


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
    parser.add_argument("--updates", type=int, help="shorten the timings, and keep no figures")
    args = parser.parse_args()
    chosen = args.only or ["speed", *sources]
    if "speed" in chosen:
        speeds(args.peer_python, args.rounds, args.updates)
    if sources := {name: x for name, x in sources.items() if name in chosen}:
        returns(sources, args.rounds)


if __name__ == "__main__":
    main()
