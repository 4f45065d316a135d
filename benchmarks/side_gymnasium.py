"""One workload on a Gymnasium environment, through `run`."""

import itertools
import time
from typing import Any

import purejaxppo
from benchmarks.common import pause, serve
from benchmarks.flops import flops_of_a_step
from benchmarks.measure import machine


def run(settings: dict[str, Any], seeds: int, rounds: int) -> dict[str, Any]:
    """One run goes through all rounds. Its first update compiles, and is in none of them."""
    cfg = purejaxppo.Config(**settings)
    each, done = cfg.num_updates, itertools.count()
    began, ended = [time.perf_counter()], []

    def after_update(*_: Any) -> None:
        if next(done) % each == 0:
            ended.append(time.perf_counter())
            pause()
            began.append(time.perf_counter())

    longer = cfg.replace(total_timesteps=(1 + rounds * each) * cfg.steps_per_update)
    result = purejaxppo.run(longer, progress=False, callbacks=[after_update])
    if next(done) != result.updates:
        raise RuntimeError("The callback was not called once for each update.")
    start, *seconds = (end - start for start, end in zip(began[:-1], ended, strict=True))
    return machine() | {
        "seconds": seconds,
        "start_seconds": start,
        "flops": flops_of_a_step(cfg, result.state.params),
        "env_steps": each * cfg.steps_per_update,
        "gradient_steps": each * cfg.update_epochs * cfg.num_minibatches,
    }


if __name__ == "__main__":
    serve(run)
