"""What each built-in extension achieves, beside plain PPO: `make bench-extensions`."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium.spaces import Box, Discrete

from benchmarks.common import header, row
from purejaxppo import Config, TimeStep, evaluate, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS
from purejaxppo.extensions import RND, Curriculum, Distill, Lagrangian, Mirror
from purejaxppo.wrappers import History, Wrapper

KEY = jax.random.key(1000)
# For each measure, the seeds' values with the extension and without it.
Found = dict[str, tuple[np.ndarray, np.ndarray]]


class Throttle:
    """For 20 steps, speed pays and its square costs. A cost of 5 allows a return of 10."""

    action_space = Box(0.0, 1.0, (1,))

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        return 0, TimeStep(jnp.zeros(1))

    def step(self, key: jax.Array, time: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        obs, info = jnp.array([(time + 1) / 20]), {"cost": action[0] ** 2}
        return time + 1, TimeStep(obs, reward=action[0], terminated=time == 19, info=info)


@struct.dataclass
class Lock:
    """Shows one of four dials, each with its own secret digit. It opens after `length` right."""

    length: int = 20
    action_space = Discrete(4)

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        dial = jax.random.randint(key, (), 0, 4)
        return (dial, 0), TimeStep(jax.nn.one_hot(dial, 4))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        right, count = action == (state[0] + 1) % 4, state[1] + 1
        opened, ((dial, _), shown) = right & (count >= self.length), self.reset(key)
        return (dial, count), shown.replace(reward=opened, terminated=opened | ~right)


class HiddenSpeeds(Wrapper):
    """CartPole with sensors for its positions alone. The whole state is privileged."""

    privileged_obs = ("state",)

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        return self._split(*self.env.reset(key))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        return self._split(*self.env.step(key, state, action))

    def _split(self, state: Any, now: TimeStep) -> tuple[Any, TimeStep]:
        return state, now.replace(obs={"positions": now.obs[::2], "state": now.obs})


plain = Config(**EARLIER_DEFAULTS).replace


def compared(cfg: Config, extension: Any, seeds: int, measure: Callable, **parts: Any) -> Found:
    """`measure(out)` is a dict of numbers, for each seed with the extension and without it."""
    sides = []
    for extensions in ({"it": extension}, None):
        train = make_train(cfg, extensions=extensions, **parts)
        one = jax.jit(lambda key, train=train: measure(train(key)))
        sides.append([one(jax.random.key(100 + seed)) for seed in range(seeds)])
    return {k: tuple(np.array([x[k] for x in side]) for side in sides) for k in sides[0][0]}


def late(total: jax.Array, count: jax.Array) -> jax.Array:
    """The mean over the episodes of the last tenth of a run."""
    return total[-len(total) // 10 :].sum() / count[-len(total) // 10 :].sum()


def rnd(seeds: int, size: int = 18, steps: int = 300_000) -> Found:
    cfg = plain(env="DeepSea-bsuite", env_params={"size": size}, total_timesteps=steps)

    def measure(out: Any) -> dict:
        return {"return": evaluate(out.policy, cfg.env, KEY, num_episodes=1).returns.mean()}

    return compared(cfg, RND(), seeds, measure)


def lagrangian(seeds: int, steps: int = 300_000) -> Found:
    def measure(out: Any) -> dict:
        metrics = out.metrics
        sums = {"cost": metrics.episode_info_sum["cost"], "return": metrics.episode_return_sum}
        return {name: late(x, metrics.episode_count) for name, x in sums.items()}

    cfg = plain(total_timesteps=steps)
    return compared(cfg, Lagrangian(limit=5.0), seeds, measure, env=Throttle())


def mirror(seeds: int, steps: int = 150_000) -> Found:
    cfg = plain(env="Pendulum-v1", total_timesteps=steps, gamma=0.95, update_epochs=8)
    extension = Mirror(obs=lambda obs: obs * jnp.array([1, -1, -1]), action=jnp.negative)

    def measure(out: Any) -> dict:
        angle, speed = jax.random.uniform(KEY, (2, 1000), minval=-1) * jnp.array([[jnp.pi], [8]])
        obs = jnp.stack([jnp.cos(angle), jnp.sin(angle), speed], axis=1)
        act = jax.vmap(lambda obs: out.policy.act(obs)[0])
        return {
            "mean asymmetry": jnp.abs(act(obs) + act(jax.vmap(extension.obs)(obs))).mean() / 4,
            "mean return in training": jnp.nanmean(out.metrics.episode_return),
            "return": evaluate(out.policy, cfg.env, KEY).returns.mean(),
        }

    return compared(cfg, extension, seeds, measure)


def distill(seeds: int, steps: int = 150_000) -> Found:
    env = History(HiddenSpeeds("CartPole-v1"), length=4, keys="positions")
    teaching = plain(total_timesteps=150_000, actor_obs="state")
    teacher = jax.jit(make_train(teaching, env=env))(KEY).policy
    goal = 0.9 * evaluate(teacher, env, KEY).returns.mean()
    cfg = plain(total_timesteps=steps, eval_every=1, eval_episodes=32)

    def measure(out: Any) -> dict:
        reached = out.evals.returns.mean(1) >= goal
        first = jnp.where(reached.any(), (reached.argmax() + 1) * cfg.steps_per_update, jnp.inf)
        return {
            "steps to 90%": first,
            "share of the teacher": 0.9 * out.evals.returns[-1].mean() / goal,
        }

    return compared(cfg, Distill(teacher=teacher), seeds, measure, env=env)


def curriculum(seeds: int, steps: int = 200_000) -> Found:
    cfg, extension = (
        plain(total_timesteps=steps),
        Curriculum("length", start=1, end=20, threshold=0.7),
    )

    def measure(out: Any) -> dict:
        return {"share that open it": evaluate(out.policy, Lock(), KEY).returns.mean()}

    return compared(cfg, extension, seeds, measure, env=Lock())


EXPERIMENTS = {x.__name__: x for x in (rnd, lagrangian, mirror, distill, curriculum)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    header("extension", "measure", "with it: median (range)", "without it")
    for name in args.names:
        for measure, sides in EXPERIMENTS[name](args.seeds).items():
            cells = (f"{np.median(x):,.5g} ({x.min():,.5g} to {x.max():,.5g})" for x in sides)
            row(name, measure, *cells)


if __name__ == "__main__":
    main()
