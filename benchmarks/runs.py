"""What logs and checkpoints cost `run`, in speed and in memory: `make bench-runs`."""

import argparse
import tempfile
import time

import jax

from benchmarks.common import header, in_fresh_process, peak_mib, row, spread, workload
from benchmarks.measure import for_seeds
from purejaxppo import Config, make_train, run

CHECKPOINTS = 2  # in a run of about ten seconds: many times as often as by default


def with_logs(cfg: Config, seeds: int) -> float:
    """Steps a second, from the end of the first update to the end of the last save."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        run(
            cfg,
            out=folder,
            seeds=seeds,
            checkpoint_every=cfg.num_updates // CHECKPOINTS,
            callbacks=[lambda state, metrics: times.append(time.perf_counter())],
            progress=False,
        )
        seconds = time.perf_counter() - times[0]
    return (cfg.num_updates - 1) * cfg.steps_per_update * seeds / seconds


def speed_ratios(cfg: Config, seeds: int, rounds: int) -> list[float]:
    train, keys = make_train(cfg), jax.random.split(jax.random.key(0), seeds)
    function, argument = for_seeds(train, keys)
    bare = jax.jit(function).lower(argument).compile()
    with_logs(cfg, seeds)  # fills the compilation cache
    ratios = []
    for _ in range(rounds):
        began = time.perf_counter()
        jax.block_until_ready(bare(argument))
        speed = cfg.num_updates * cfg.steps_per_update * seeds / (time.perf_counter() - began)
        ratios.append(with_logs(cfg, seeds) / speed)
    return ratios


def peaks(cfg: Config) -> list[float]:
    """MiB after a tenth of the run, and at its end."""
    seen, tenth = [], cfg.num_updates // 10
    with tempfile.TemporaryDirectory() as folder:
        note = [lambda state, metrics: seen.append((int(state.update), peak_mib()))]
        run(cfg, out=folder, checkpoint_every=tenth // 2, callbacks=note, progress=False)
    return [next(peak for update, peak in seen if update > tenth), peak_mib()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    header("workload", "steps", "`run` ÷ `jit(train)`")
    for name, updates in (("cartpole", 5000), ("sweep", 400)):
        settings, seeds = workload(name, updates)
        ratios = speed_ratios(Config(**settings), seeds, args.rounds)
        row(name, f"{settings['total_timesteps'] * seeds:,}", spread(ratios))

    cfg = Config(**workload("cartpole", 10_000)[0])
    first, last = in_fresh_process(peaks, cfg)
    print(f"\nPeak memory: {first:.0f} MiB at 1,000 updates, and {last:.0f} MiB at 10,000.")


if __name__ == "__main__":
    main()
