"""What plain PPO and the options learn, as medians over seeds: `make bench-learning`."""

import argparse
import statistics
import time
from typing import NamedTuple

import jax

from benchmarks.common import header, row
from purejaxppo import Config, evaluate, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS


class Run(NamedTuple):
    cfg: Config
    target: float | None = None
    deterministic: bool = True


class Scores(NamedTuple):
    each: list[float]
    seconds: float

    @property
    def median(self) -> float:
        return statistics.median(self.each)


plain = Config(**EARLIER_DEFAULTS).replace
CARTPOLE = plain(env="CartPole-v1", total_timesteps=300_000)
PENDULUM = plain(env="Pendulum-v1", total_timesteps=1_000_000)
BRAX = plain(env="inverted_pendulum", env_params={"backend": "spring"}, total_timesteps=500_000)
MEMORY = plain(env="MemoryChain-bsuite", total_timesteps=100_000, num_envs=64, num_steps=16)
BREAKOUT = plain(env="Breakout-MinAtar", total_timesteps=400_000, activation="relu", ent_coef=0.01)
RUNS = {
    "cartpole": Run(CARTPOLE, 475),
    "pendulum": Run(PENDULUM, -180),
    "inverted-pendulum": Run(BRAX, 900),
    "cartpole-bfloat16": Run(CARTPOLE.replace(dtype="bfloat16"), 475),
    "pendulum-bfloat16": Run(PENDULUM.replace(dtype="bfloat16"), -180),
    "cartpole-trpo": Run(CARTPOLE.replace(algorithm="trpo"), 475),
    "pendulum-trpo": Run(PENDULUM.replace(algorithm="trpo"), -250),
    "memory-none": Run(MEMORY),
    "memory-gru": Run(MEMORY.replace(rnn="gru"), 0.95),
    "memory-lstm": Run(MEMORY.replace(rnn="lstm"), 0.95),
    "breakout-mlp": Run(BREAKOUT, deterministic=False),
    "breakout-cnn": Run(BREAKOUT.replace(torso="cnn"), deterministic=False),
}


def scores(run: Run, seeds: int) -> Scores:
    """Seed i trains from `jax.random.key(i)`. Its score is the mean return of 256 new episodes."""
    train = make_train(run.cfg)

    def score(seed: jax.Array) -> jax.Array:
        policy, key = train(jax.random.key(seed)).policy, jax.random.key(1000 + seed)
        result = evaluate(
            policy, run.cfg.env, key, num_episodes=256, deterministic=run.deterministic
        )
        return result.returns.mean()

    began = time.perf_counter()
    each = jax.jit(jax.vmap(score))(jax.numpy.arange(seeds)).tolist()
    return Scores(each, time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--seeds", type=int, default=8)
    args = parser.parse_args()

    header("run", "steps", "median", "worst", "best", "target", "seconds")
    for name in args.runs:
        run = RUNS[name]
        result = scores(run, args.seeds)
        figures = (result.median, min(result.each), max(result.each))
        cells = [name, f"{run.cfg.total_timesteps:,}", *(f"{x:.4g}" for x in figures)]
        row(*cells, run.target or "", f"{result.seconds:.0f}")


if __name__ == "__main__":
    main()
