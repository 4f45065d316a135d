"""What `progress=True` costs. Run it with nothing else running."""

import contextlib
import io
import time

import jax
import numpy as np

from benchmarks.research import Found
from purejaxppo import Config, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS


def progress(keys: jax.Array, rounds: int = 15) -> Found:
    cfg, found = Config(env="CartPole-v1", **EARLIER_DEFAULTS), {}
    for name, mapped, given in ("one run", lambda f: f, keys[0]), ("all seeds", jax.vmap, keys):
        trains = [jax.jit(mapped(make_train(cfg, progress=x))) for x in (True, False)]
        seconds = np.zeros((rounds + 1, 2))
        for number, side in np.ndindex(seconds.shape):
            with contextlib.redirect_stdout(io.StringIO()):
                began = time.perf_counter()
                jax.block_until_ready(trains[side](given))
                seconds[number, side] = time.perf_counter() - began
        ratios = seconds[1:, 1] / seconds[1:, 0]  # the first round compiles
        found[f"speed on CartPole, {name}, over {rounds} rounds"] = ratios, np.ones(1)
    return found
