"""One workload on purejaxppo."""

from typing import Any

import jax
import numpy as np
import optax

from benchmarks.common import serve
from benchmarks.flops import flops_of_a_step
from benchmarks.measure import EVAL_EPISODES, measure
from purejaxppo import Config, evaluate, make_learner, make_train
from purejaxppo.kernels import library


def run(
    settings: dict[str, Any], seeds: int, score: bool = True, count: bool = False, **timing: Any
) -> dict[str, Any]:
    """`score` adds the returns, and `count` the arithmetic. `timing` is for `measure`."""
    # A baseline may lack an option, which then has to be off.
    cfg = Config(**{k: x for k, x in settings.items() if x is not None or hasattr(Config, k)})
    if jax.default_backend() == "cpu":
        library.usable()  # a checkout without its kernels would be timed on XLA in silence
    out, figures = measure(make_train(cfg), jax.random.split(jax.random.key(0), seeds), **timing)

    # Counted from what ran, not from the settings: the episodes' lengths, and Adam's counter.
    instances = getattr(out.state, "episodes", out.state).instances  # a baseline may be older
    running = np.asarray(instances.current.time) * ~np.asarray(instances.done)
    counts = optax.tree.get(out.state.rule_state.optimizer["lr"], "count")
    figures["env_steps"] = int(np.asarray(out.metrics.episode_length_sum).sum() + running.sum())
    figures["gradient_steps"] = int(np.asarray(counts).sum())
    return figures | (_arithmetic(cfg, out) if count else {}) | (_scores(cfg, out) if score else {})


def _arithmetic(cfg: Config, out: Any) -> dict[str, Any]:
    params = jax.tree.map(lambda x: np.asarray(x)[0], out.state.params)
    native = bool(make_learner(cfg).kernels.library)
    sparse = native and "MinAtar" in str(cfg.env)
    return {"flops": flops_of_a_step(cfg, params), "native": native, "sparse": sparse}


def _scores(cfg: Config, out: Any) -> dict[str, Any]:
    def score(policy: Any) -> jax.Array:
        key = jax.random.key(1)
        return evaluate(
            policy, cfg.env, key, num_episodes=EVAL_EPISODES, deterministic=False
        ).returns

    returns = jax.vmap(score)(out.policy)
    return {"final_return": float(returns.mean()), "seed_returns": returns.mean(axis=1).tolist()}


if __name__ == "__main__":
    serve(run)
