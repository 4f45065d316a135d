"""What ten times the work costs, and what resets cost: `make bench-growth`."""

import argparse
from collections.abc import Callable
from typing import Any

import jax

from benchmarks.common import header, row, workload
from benchmarks.measure import best_times
from purejaxppo import Config, make_env, make_learner, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS
from purejaxppo.experiments.memory import needed

COSTLY = {
    "brax/hopper": {"backend": "spring"},
    "craftax/Craftax-Classic-Symbolic-v1": {},
}


def compiled(cfg: Config, seeds: int) -> tuple[Callable[[], Any], int]:
    """A run, and its bytes."""
    keys = jax.random.split(jax.random.key(0), seeds)
    program = jax.jit(jax.vmap(make_train(cfg))).lower(keys).compile()
    return lambda: program(keys), needed(program)


def growth(repeats: int) -> None:
    cfg = Config(**workload("sweep", 20)[0])
    longer = cfg.replace(total_timesteps=10 * cfg.total_timesteps)
    cases = {
        "nothing": (cfg, 4),
        "steps": (longer, 4),
        "instances": (longer.replace(num_envs=10 * cfg.num_envs), 4),
        "seeds": (cfg, 40),
    }
    programs, sizes = zip(*(compiled(*case) for case in cases.values()), strict=True)
    times = best_times(programs, repeats)
    header("ten times the", "time", "memory")
    for name, time, size in list(zip(cases, times, sizes, strict=True))[1:]:
        row(name, f"{time / times[0]:.1f}×", f"{size / sizes[0]:.2f}×")


class Starting:
    """An environment that resets properly, or else replays one start, which costs nothing."""

    def __init__(self, env: Any, replay: bool) -> None:
        self.action_space, self.step, self.reset = env.action_space, env.step, env.reset
        if replay:
            first = jax.jit(env.reset)(jax.random.key(0))
            self.reset = lambda key: first


def rollouts(env: Any) -> Callable[[], Any]:
    learner = make_learner(Config(num_envs=64, num_steps=128, **EARLIER_DEFAULTS), env=env)
    collect = jax.jit(learner.collect)
    state = collect(jax.jit(learner.init)(jax.random.key(0)))[0]
    return lambda: collect(state)


def resets(repeats: int) -> None:
    header("environment", "steps an episode", "resets' share of the rollout")
    for name, parameters in COSTLY.items():
        env = make_env(name, **parameters)
        programs = [rollouts(Starting(env, replay)) for replay in (False, True)]
        proper, free = best_times(programs, repeats)
        report = programs[0]()[1].report
        row(name, f"{64 * 128 / report.episode_count:.0f}", f"{1 - free / proper:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    growth(repeats)
    print()
    resets(repeats)


if __name__ == "__main__":
    main()
