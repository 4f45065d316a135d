"""The presets of PettingZoo and Atari: `make bench-hosts`. Atari's whole budget takes days."""

import argparse
import time

import jax

from benchmarks.common import header, row
from purejaxppo import evaluate, load_config, run

NAMES = ("pettingzoo/mpe/simple_spread-v4", "gymnasium/ALE/Pong-v5")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=NAMES[:1])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=256)
    parser.add_argument("--stop-at", type=float, default=float("inf"), help="in steps")
    args = parser.parse_args()
    header("preset", "seed", "steps", "return", "seconds")
    for name in args.envs:
        cfg = load_config(name)
        stop = [lambda state, _, cfg=cfg: state.update * cfg.steps_per_update >= args.stop_at]
        for seed in range(args.seeds):
            began = time.perf_counter()
            out = run(cfg, seed=seed, callbacks=stop, progress=False)
            seconds, steps = time.perf_counter() - began, out.updates * cfg.steps_per_update
            played = evaluate(out.policy, name, jax.random.key(0), num_episodes=args.episodes)
            row(name, seed, f"{steps:,}", f"{played.returns.mean():.1f}", f"{seconds:.0f}")


if __name__ == "__main__":
    main()
