"""MuJoCo's engines, each training the quadruped in a fresh process: `make bench-engines`."""

import argparse
import statistics
import time

from benchmarks.common import HERE, header, in_fresh_process, row, spread
from purejaxppo.config.formats import EARLIER_DEFAULTS

CONFIG = HERE.parent / "examples" / "quadruped.yaml"


def timed(engine: str, updates: int, randomised: bool) -> tuple[float, float]:
    """The seconds from the first import to the end of the first update, and then steps a second."""
    began = time.perf_counter()

    import jax

    from examples.quadruped import Walk
    from purejaxppo import load_config, make_learner

    cfg = load_config(CONFIG, **EARLIER_DEFAULTS, **({} if randomised else {"randomize": None}))
    learner = make_learner(cfg, env=Walk(engine=engine))
    step = jax.jit(learner.step)
    state, _ = jax.block_until_ready(step(jax.jit(learner.init)(jax.random.key(0))))
    first = time.perf_counter()
    for _ in range(updates):
        state, metrics = jax.block_until_ready(step(state))
        assert not metrics.env_errors
    return first - began, updates * cfg.steps_per_update / (time.perf_counter() - first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", default=["c"], help="to compare with mjx")
    parser.add_argument("--updates", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--nominal", action="store_true", help="without randomisation")
    args = parser.parse_args()
    found: dict[str, list] = {engine: [] for engine in [*args.engines, "mjx"]}
    for _ in range(args.rounds):
        for engine, rounds in found.items():
            rounds.append(in_fresh_process(timed, engine, args.updates, not args.nominal))
    header("engine", "steps/s", "÷ MJX", "seconds to the first update", "÷ MJX")
    for engine, rounds in found.items():
        cells = []
        for column in (1, 0):
            ratios = [x[column] / y[column] for x, y in zip(rounds, found["mjx"], strict=True)]
            median = statistics.median(x[column] for x in rounds)
            cells += [f"{median:,.0f}", "" if engine == "mjx" else spread(ratios)]
        row(engine, *cells)


if __name__ == "__main__":
    main()
