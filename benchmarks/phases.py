"""Where an update's time goes, and how near it is to the machine's peak: `make bench-phases`."""

import argparse
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import WORKLOADS, header, row, workload
from benchmarks.measure import best_times
from purejaxppo import Agent, Config, make_learner

PHASES = ("environment", "policy", "advantages", "shuffle", "gradient", "optimiser")


class Blind(nn.Module):
    """A network that costs nothing."""

    outputs: int

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        return self.param("bias", nn.initializers.zeros, (self.outputs,))


def stopping_after(phase: str, cfg: Config) -> tuple[Callable, Callable]:
    """An update rule that keeps what the phase made, so that XLA cannot leave it out."""

    def update(params: Any, state: Any, batch: Any, context: Any) -> tuple:
        def made(index: jax.Array) -> Any:
            x = context.minibatches.take(batch, index)
            if phase == "shuffle":
                return x.obs, x.action, x.log_prob, x.value, x.advantage, x.target
            return jax.grad(context.loss, has_aux=True)(params, x, context.key)

        kept = batch.advantage, batch.target
        if phase != "advantages":
            orders = context.minibatches.orders(context.key, cfg.update_epochs, batch)
            orders = orders.reshape(-1, orders.shape[-1])
            nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(made, orders[0]))
            kept = jax.lax.scan(lambda _, index: (made(index), None), nothing, orders)[0]
        return params, sum(x.sum() for x in jax.tree.leaves(kept)) + state, {}

    return lambda params: jnp.float32(0), update


def program(phase: str, cfg: Config, seeds: int) -> Callable[[], Any]:
    """A run in which each update ends after `phase`."""
    parts: dict[str, Any] = {}
    if phase == "environment":
        cfg = cfg.replace(torso="mlp", rnn=None, state_dependent_std=False)
        outputs = make_learner(cfg).task.actions.num_outputs
        parts["agent"] = Agent(actor=Blind(outputs), critic=Blind(1))
    elif phase in PHASES[2:5]:
        parts["update_rule"] = stopping_after(phase, cfg)
    learner = make_learner(cfg, **parts)
    step = learner.collect if phase in PHASES[:2] else learner.step

    def run(state: Any) -> Any:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
        return jax.lax.fori_loop(0, cfg.num_updates, lambda _, x: step(x[0]), (state, nothing))

    keys = jax.random.split(jax.random.key(0), seeds)
    each, key = (jax.vmap, keys) if seeds > 1 else (lambda function: function, keys[0])
    compiled = jax.jit(each(lambda key: run(learner.init(key))))
    return lambda: compiled(key)


def cost_of_a_step(cfg: Config) -> tuple[float, float]:
    """FLOPs and bytes moved, by XLA's own count. It takes each loop once, so each is made so."""
    rows = cfg.steps_per_update // cfg.num_minibatches
    once = {"num_steps": 1, "num_minibatches": 1, "update_epochs": 1}
    learner = make_learner(cfg.replace(num_envs=rows, **once))
    state, rollout = jax.eval_shape(lambda: learner.collect(learner.init(jax.random.key(0))))
    total = np.zeros(2)
    for times, lowered in (
        (1, jax.jit(learner.collect).lower(state)),
        (cfg.update_epochs, jax.jit(learner.update).lower(state, rollout)),
    ):
        # Before XLA's passes, which hide products inside library calls; and after, for fusion.
        flops, moved = lowered.cost_analysis(), lowered.compile().cost_analysis()
        total += times * np.array([flops["flops"], moved["bytes accessed"]]) / rows
    return total[0], total[1]


def main() -> None:
    names = list(WORKLOADS["workloads"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names[:4])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    size = 2048 if jax.default_backend() == "cpu" else 8192
    square, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    header("workload", *PHASES, "kFLOP a step", "kB a step", "peak, GFLOP/s", "share of it")
    for name in args.workloads:
        settings, seeds = workload(name)
        cfg = Config(**settings | {"lr": 0, "total_timesteps": settings["total_timesteps"] // 4})
        programs = [program(phase, cfg, seeds) for phase in PHASES]
        *times, product_time = best_times(
            [*programs, lambda: product(square, square)], args.repeats
        )
        shares = np.diff(np.maximum.accumulate(times), prepend=0) / max(times)
        (flops, moved), peak = cost_of_a_step(cfg), 2 * size**3 / product_time
        speed = seeds * cfg.num_updates * cfg.steps_per_update / times[-1]
        costs = (f"{x:,.0f}" for x in (flops / 1e3, moved / 1e3, peak / 1e9))
        row(name, *(f"{x:.0%}" for x in shares), *costs, f"{speed * flops / peak:.0%}")


if __name__ == "__main__":
    main()
