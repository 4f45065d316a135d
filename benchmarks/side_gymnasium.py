"""One workload on a Gymnasium environment, through `run`."""

import time
from typing import Any

import purejaxppo
from benchmarks.common import serve


def run(settings: dict[str, Any], seeds: int, repeats: int) -> dict[str, Any]:
    """The speed is that after the first update, which compiles."""
    cfg, times = purejaxppo.Config(**settings), []
    began = time.perf_counter()
    result = purejaxppo.run(
        cfg, progress=False, callbacks=[lambda *_: times.append(time.perf_counter())]
    )
    updates = result.updates - 1
    return {
        "seconds": times[-1] - times[0],
        "start_seconds": times[0] - began,
        "env_steps": updates * cfg.steps_per_update,
        "gradient_steps": updates * cfg.update_epochs * cfg.num_minibatches,
    }


if __name__ == "__main__":
    serve(run)
