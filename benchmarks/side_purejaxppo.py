"""One workload on purejaxppo."""

from typing import Any

import jax
import optax

from benchmarks.common import serve
from benchmarks.measure import EVAL_EPISODES, measure
from purejaxppo import Config, evaluate, make_train


def run(
    settings: dict[str, Any], seeds: int, repeats: int, trace: str | None = None
) -> dict[str, Any]:
    train = make_train(Config(**settings))
    out, figures = measure(train, jax.random.split(jax.random.key(0), seeds), repeats, trace)

    def score(policy: Any) -> jax.Array:
        key = jax.random.key(1)
        return evaluate(
            policy, settings["env"], key, num_episodes=EVAL_EPISODES, deterministic=False
        ).returns

    # Counted from what ran, not from the settings: the episodes' lengths, and Adam's counter.
    instances = out.state.instances
    running = instances.current.time * ~instances.done
    steps = out.metrics.episode_length_sum.sum() + running.sum()
    returns = jax.vmap(score)(out.policy)
    return figures | {
        "env_steps": int(steps),
        "gradient_steps": int(optax.tree.get(out.state.rule_state.optimizer["lr"], "count").sum()),
        "final_return": float(returns.mean()),
        "seed_returns": returns.mean(axis=1).tolist(),
    }


if __name__ == "__main__":
    serve(run)
