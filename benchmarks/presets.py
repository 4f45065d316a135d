"""What each preset is meant to reach, and the runs that score it."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np

from purejaxppo import Config, evaluate, load_config, make_learner, make_train

EPISODES = 256
_POINTS = 50  # of a learning curve
ZOO = "RL Baselines3 Zoo"


class Goal(NamedTuple):
    preset: str
    seeds: range = range(3)
    deterministic: bool = False
    target: float | None = None
    within: int | None = None  # environment steps
    published: str = ""
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def cfg(self) -> Config:
        return load_config(self.preset, **dict(self.changes))


def _classic(name: str, target: float, within: int, published: str, first: int = 0) -> Goal:
    return Goal(name, range(first, first + 10), True, target, within, f"{published} ({ZOO})")


def _long(name: str, target: float, within: int, published: str, seeds: range = range(3)) -> Goal:
    return Goal(name, seeds, False, target, within, published)


SPREAD = "jaxmarl/MPE_simple_spread_v3"
# Seeds on which a preset was found wanting have had a part in tuning it, so it gets new ones.
_GOALS = [
    _classic("CartPole-v1", 495, 30_000, "500 at 100k", first=10),
    _classic("Pendulum-v1", -172, 50_000, "−172 at 100k"),
    _classic("Acrobot-v1", -77, 500_000, "−73.5 at 1M", first=10),
    _classic("MountainCar-v0", -105, 500_000, "−110.4 at 1M"),
    _classic("MountainCarContinuous-v0", 89, 40_000, "88.3 at 20k"),
    _long("Breakout-MinAtar", 45, 5_000_000, "about 40 at 10M (PureJaxRL's plots)", range(40, 45)),
    _long("SpaceInvaders-MinAtar", 170, 5_000_000, "about 168 at 10M (PureJaxRL's plots)"),
    _long("Asterix-MinAtar", 20, 5_000_000, "15 at 10M (gymnax's baselines)", range(20, 25)),
    _long("Freeway-MinAtar", 58, 5_000_000, "58 at 10M (gymnax's baselines)"),
    _long("hopper", 1500, 10_000_000, "about 1,450 at 50M (PureJaxRL's plots)", range(10, 20)),
    Goal("inverted_pendulum"),
    Goal("playground/CartpoleBalance", range(10, 15)),
    Goal("jumanji/Snake-v1"),
    Goal("craftax/Craftax-Classic-Symbolic-v1"),
    Goal("navix/Navix-DoorKey-5x5-v0", range(10, 20)),
]
GOALS = {goal.preset: goal for goal in _GOALS} | {
    f"{SPREAD}, MAPPO": Goal(SPREAD),
    f"{SPREAD}, IPPO": Goal(SPREAD, changes=(("critic_obs", ("obs", "agent")),)),
}


def env_steps(cfg: Config) -> int:
    return cfg.num_updates * cfg.steps_per_update * (cfg.action_repeat or 1)


def scored(goal: Goal) -> dict[str, Any]:
    """Seed i trains from `jax.random.key(i)`. The presets were tuned on seeds from 1000 up."""
    cfg, keys = goal.cfg, jax.vmap(jax.random.key)(np.array(goal.seeds))

    def score(policy: Any, seed: int) -> float:
        key, how = jax.random.key(2000 + seed), {"deterministic": goal.deterministic}
        return float(evaluate(policy, cfg.env, key, num_episodes=EPISODES, **how).returns.mean())

    began = time.perf_counter()
    train = jax.jit(make_train(cfg)).lower(keys[0]).compile()
    found: dict[str, Any] = {"compile_seconds": time.perf_counter() - began, "seeds": []}
    for seed, key in zip(goal.seeds, keys, strict=True):
        began = time.perf_counter()
        out = jax.block_until_ready(train(key))
        seconds = time.perf_counter() - began
        each = {"score": score(out.policy, seed), "seconds": seconds, "curve": _curve(out.metrics)}
        found["seeds"].append(each)
    learner = make_learner(cfg)
    untrained = out.policy.replace(params=jax.jit(lambda: learner.init(keys[0]).params)())
    return found | {"untrained": score(untrained, 0)}


def _curve(metrics: Any) -> list[float]:
    """The training episodes' mean return in equal stretches of the run."""
    count, returns = np.asarray(metrics.episode_count), np.nan_to_num(metrics.episode_return)
    parts = np.array_split(np.arange(len(count)), min(_POINTS, len(count)))
    return [
        float(np.average(returns[x], weights=count[x])) if count[x].any() else np.nan for x in parts
    ]
