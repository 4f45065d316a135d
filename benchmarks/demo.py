"""Train several CartPole agents in one call, and print their scores and the speed: `make demo`."""

import time

import jax

from purejaxppo import evaluate, load_config, make_learner, make_train

SEEDS = 8


def main() -> None:
    cfg = load_config("CartPole-v1")
    keys = jax.random.split(jax.random.key(0), SEEDS)
    steps = cfg.num_updates * cfg.num_envs * cfg.num_steps
    print(f"{cfg.env}: {SEEDS} seeds of {steps:,} steps, on {jax.devices()[0].device_kind}")
    print(f"kernels: {make_learner(cfg).kernels}")
    train = jax.jit(jax.vmap(make_train(cfg)))

    began = time.perf_counter()
    compiled = train.lower(keys).compile()
    print(f"compiled in {time.perf_counter() - began:.1f} s", flush=True)

    began = time.perf_counter()
    outs = jax.block_until_ready(compiled(keys))
    seconds = time.perf_counter() - began
    print(f"trained in {seconds:.1f} s: {SEEDS * steps / seconds:,.0f} steps/s", flush=True)

    results = jax.vmap(lambda policy: evaluate(policy, cfg.env, jax.random.key(1)))(outs.policy)
    for seed, returns in enumerate(results.returns):
        print(f"seed {seed}: mean return {returns.mean():.1f} of 500")


if __name__ == "__main__":
    main()
