"""The memories side by side, on a long recall and on presets: `make bench-attention`."""

import argparse
import statistics
import time

import jax
import jax.numpy as jnp
from flax import struct
from gymnasium.spaces import Discrete

from benchmarks.common import header, row
from purejaxppo import Config, TimeStep, evaluate, load_config, make_learner, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS

CUES = 4
PRESETS = (
    "MemoryChain-bsuite",
    "BernoulliBandit-misc",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
)
SHARED = {"total_timesteps": 1_000_000, "num_envs": 32, "num_minibatches": 4, "update_epochs": 2}
SHARED |= {"hidden": (32,), "rnn_size": 32, "share_torso": True, "normalize_obs": False}
SHARED |= {"gamma": 0.999, "gae_lambda": 0.0, "ent_coef": 0.001, "lr": 3e-3}
# One step in a hundred has anything to teach, so Adam's usual ε and the critic would drown it.
SHARED |= {"adam_eps": 1e-10, "vf_coef": 0.01}


@struct.dataclass
class Recall:
    """A cue shows at the first step, and then only noise. Naming it after `delay` steps pays 1."""

    delay: int = 100
    action_space = Discrete(CUES)

    def reset(self, key: jax.Array) -> tuple:
        cue = jax.random.randint(key, (), 0, CUES)
        return (cue, jnp.int32(0)), TimeStep(jnp.append(jax.nn.one_hot(cue, CUES), jnp.zeros(2)))

    def step(self, key: jax.Array, state: tuple, action: jax.Array) -> tuple:
        cue, time = state[0], state[1] + 1
        obs = jnp.append(jnp.zeros(CUES), jnp.array([jax.random.uniform(key), time == self.delay]))
        over = time > self.delay
        return (cue, time), TimeStep(obs, reward=over & (action == cue), terminated=over)


def config(memory: str, window: int = 128, **changes: object) -> Config:
    own = {"attention_window": window, "attention_heads": 2} if memory == "transformer" else {}
    return Config(**EARLIER_DEFAULTS | SHARED | own | changes, rnn=memory)


def scored(cfg: Config, seeds: range, env: Recall | None = None) -> tuple[str, str]:
    """Each seed's mean return, and the median seconds of training, without compiling."""
    train = jax.jit(make_train(cfg, env=env)).lower(jax.random.key(0)).compile()
    how = {"deterministic": True} if env else {"num_episodes": 1024}
    scores, seconds = [], []
    for seed in seeds:
        began = time.perf_counter()
        policy = jax.block_until_ready(train(jax.random.key(seed))).policy
        seconds.append(time.perf_counter() - began)
        scores.append(evaluate(policy, env or cfg.env, jax.random.key(0), **how).returns.mean())
    return ", ".join(f"{x:.2f}" for x in scores), f"{statistics.median(seconds):.1f}"


def mebibytes(window: int, steps: int) -> str:
    """Of an update's temporary arrays, by XLA's analysis."""
    learner = make_learner(config("transformer", window, num_steps=steps), env=Recall())
    state = jax.eval_shape(learner.init, jax.random.key(0))
    found = jax.jit(learner.step).lower(state).compile().memory_analysis()
    return f"{found.temp_size_in_bytes / 2**20:.0f}"


def recall(seeds: range) -> None:
    header("memory", "share recalled, by seed", "seconds a seed")
    for memory in ("mingru", "gru", "transformer"):
        row(memory, *scored(config(memory), seeds, Recall()))


def presets(seeds: range) -> None:
    header("preset", "GRU, by seed", "seconds a seed", "minGRU, by seed", "seconds a seed")
    for name in PRESETS:
        gru, mingru = (scored(load_config(name, rnn=rnn), seeds) for rnn in ("gru", "mingru"))
        row(name, *gru, *mingru)


def sizes(seeds: range) -> None:
    header("MiB", "window 64", "window 512")
    for steps in (128, 1024):
        row(f"rollout of {steps:,}", mebibytes(64, steps), mebibytes(512, steps))


def main() -> None:
    tables = {table.__name__: table for table in (recall, presets, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="from 0 up. Tuning took 1000 up")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    args = parser.parse_args()
    for name in args.tables:
        tables[name](range(args.seeds))


if __name__ == "__main__":
    main()
