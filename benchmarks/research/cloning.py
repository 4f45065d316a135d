"""A clone of a trained policy, and PPO from it beside PPO alone."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.research import Found
from purejaxppo import Config, Policy, clone, evaluate, load_config, make_env, make_train
from purejaxppo.config.formats import EARLIER_DEFAULTS

KEY = jax.random.key(1000)
# Each one's steps of further training, and the return that counts as reaching a good score.
TASKS = {
    "CartPole-v1": (100_000, 475),
    "Acrobot-v1": (100_000, -100),
    "Pendulum-v1": (200_000, -200),
}


def demonstrations(teacher: Policy, name: str, episodes: int = 32, steps: int = 200) -> tuple:
    """Its most likely actions, in the first steps of so many episodes."""
    env = make_env(name)

    def episode(key: jax.Array) -> tuple:
        def step(carry: tuple, key: jax.Array) -> tuple:
            state, obs, over = carry
            state, now = env.step(key, state, action := teacher.act(obs)[0])
            return (state, now.obs, over | now.terminated | now.truncated), (obs, action, ~over)

        state, first = env.reset(key)
        return jax.lax.scan(step, (state, first.obs, False), jax.random.split(key, steps))[1]

    obs, actions, real = jax.jit(jax.vmap(episode))(jax.random.split(KEY, episodes))
    return obs[real], actions[real]


def measured(name: str, keys: jax.Array, steps: int | None = None) -> Found:
    steps, target = steps or TASKS[name][0], TASKS[name][1]
    teacher = jax.jit(make_train(load_config(name)))(KEY).policy
    cfg = Config(
        env=name, total_timesteps=steps, eval_every=1, eval_episodes=64, **EARLIER_DEFAULTS
    )
    obs, actions = demonstrations(teacher, name)
    clones = jax.vmap(lambda key: clone(cfg, obs, actions, key))(keys)

    def score(policy: Policy) -> jax.Array:
        return evaluate(policy, name, jax.random.key(1001), num_episodes=256).returns.mean()

    train = make_train(cfg)
    tuned = jax.jit(jax.vmap(lambda key, policy: train(key, init_policy=policy)))(keys, clones)
    curves = [x.evals.returns.mean(-1) for x in (tuned, jax.jit(jax.vmap(train))(keys))]

    def reached(curve: jax.Array) -> np.ndarray:
        updates = jnp.where((curve >= target).any(1), (curve >= target).argmax(1) + 1, jnp.inf)
        return np.asarray(updates * cfg.steps_per_update)

    returns = jax.vmap(score)(clones), np.array([score(teacher)])
    return {
        f"{name}: the clone's return, beside its teacher's": returns,
        f"{name}: the lowest return in the first ten updates": tuple(
            x[:, :10].min(1) for x in curves
        ),
        f"{name}: steps to a return of {target}": tuple(map(reached, curves)),
        f"{name}: the last return": tuple(x[:, -1] for x in curves),
    }


def cloning(keys: jax.Array) -> Found:
    return {measure: x for name in TASKS for measure, x in measured(name, keys).items()}
