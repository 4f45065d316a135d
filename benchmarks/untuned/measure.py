"""One task's returns under some settings, at both budgets."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.untuned.settings import EARLIER, OURS, WITHOUT, config, general
from benchmarks.untuned.tasks import TASKS, Lottery, named, scaled
from purejaxppo import Config, evaluate, make_learner
from purejaxppo.config.config import CONTINUOUS
from purejaxppo.train.collectors.opponents import Random
from purejaxppo.train.learner import Learner

BUDGETS = SHORT, LONG = 100_000, 500_000
# Where the earlier defaults failed, or other libraries' do: the task, and any setting.
HARD: dict[str, tuple[Callable, dict[str, Any]]] = {
    "MountainCarContinuous": (named("MountainCarContinuous-v0"), {}),
    "a rare prize, worth 20, beside a sure 1": (Lottery, {}),
    "Pendulum with `normalize_reward=False`": (named("Pendulum-v1"), {"normalize_reward": False}),
    "Pendulum × 0.001": (scaled("Pendulum-v1", 1e-3), {}),
    "Pendulum × 1,000": (scaled("Pendulum-v1", 1e3), {}),
}


class Trainer:
    """One program for both budgets, and for any values of the continuous settings in `varied`."""

    def __init__(self, cfg: Config, env: Any, varied: Collection[str] = ()) -> None:
        self._learner = learner = make_learner(cfg, env=env)
        self.varied = {name: getattr(cfg, name) for name in varied if name not in learner.unused}
        self._scored = _program(learner, env)

    def __call__(self, seed: int, steps: int, **changes: float) -> float:
        """The final policy's mean return."""
        overrides = {k: np.float32(changes.get(k, x)) for k, x in self.varied.items()}
        updates = steps // self._learner.cfg.steps_per_update
        return float(self._scored(jnp.int32(seed), jnp.int32(updates), overrides))

    def returns(self, seeds: range, **changes: float) -> list[list[float]]:
        """[budgets, seeds]."""
        return [[self(seed, steps, **changes) for seed in seeds] for steps in BUDGETS]


def _program(learner: Learner, env: Any) -> Callable:
    episodes = 500_000 if isinstance(env, Lottery) else 64

    def scored(seed: jax.Array, updates: jax.Array, overrides: Mapping[str, Any]) -> jax.Array:
        def step(number: jax.Array, state: Any) -> Any:
            # The schedules read this counter, so a shorter run passes through them sooner.
            state = state.replace(update=number * learner.cfg.num_updates // updates)
            return learner.step(state)[0]

        state = learner.init(jax.random.key(seed), **overrides)
        policy = learner.policy(jax.lax.fori_loop(0, updates, step, state))
        key = jax.random.key(2000 + seed)
        return evaluate(policy, env, key, num_episodes=episodes).returns.mean()

    return jax.jit(scored)


def ours(task: str, seeds: range) -> dict[str, Any]:
    """Our settings take turns, so that their times compare. Also a random policy's return."""
    env = TASKS[task].make()
    trainers = {name: Trainer(config(name, env), env) for name in OURS}
    found = {name: [[x(seed, SHORT) for seed in seeds], []] for name, x in trainers.items()}
    seconds: dict[str, list[float]] = {name: [] for name in OURS}
    for seed in seeds:
        for name, trainer in trainers.items():
            began = time.perf_counter()
            found[name][1].append(trainer(seed, LONG))
            seconds[name].append(time.perf_counter() - began)
    ratios = {name: np.median(np.divide(x, seconds[EARLIER])) for name, x in seconds.items()}
    return {"returns": found, "time": ratios, "random": _by_chance(env)}


def peer(task: str, seeds: range, name: str) -> dict[str, Any]:
    env = TASKS[task].make()
    return {"returns": {name: Trainer(config(name, env), env).returns(seeds)}}


def ingredients(task: str, seeds: range) -> dict[str, Any]:
    """Those that cannot act on this task are left out."""
    env, found = TASKS[task].make(), {}
    traced = {name for changes in WITHOUT.values() for name in changes if name in CONTINUOUS}
    shared = Trainer(general(), env, sorted(traced))
    for name, changes in WITHOUT.items():
        if changes.keys() <= shared.varied.keys():
            found[name] = shared.returns(seeds, **changes)
        elif not changes.keys() <= traced:
            found[name] = Trainer(general(**changes), env).returns(seeds)
    return {"returns": found}


def hard(case: str, seeds: range) -> dict[str, Any]:
    make, changes = HARD[case]
    env = make()
    trainers = {name: Trainer(config(name, env).replace(**changes), env) for name in OURS}
    return {"returns": {name: [x(seed, LONG) for seed in seeds] for name, x in trainers.items()}}


def _by_chance(env: Any) -> float:
    """The mean return of uniformly random legal actions."""
    learner = make_learner(Config(), env=env)
    task = learner.task
    actor = Random(task.bounds(task.params), task.actions)
    played = learner.collector.played(actor, task.params, jax.random.key(0), 512, None)
    return float(played.returns.mean())
