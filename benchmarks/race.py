"""Time to a fixed score, each library with its own tuned settings. It also runs among the peers."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.common import serve

SCORES = {"CartPole-v1": 475, "Pendulum-v1": -200, "Acrobot-v1": -100}
SEEDS, EPISODES, EVERY, MOST_STEPS = 5, 32, 2048, 1_000_000

# From configs/gymnax/ in rejax's repository. The rest are its defaults.
_REJAX_DISCRETE = {
    "num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5,
    "learning_rate": 0.00075, "max_grad_norm": 0.5, "agent_kwargs": {"activation": "tanh"},
}  # fmt: skip
# From hyperparams/ppo.yml in RL Baselines3 Zoo. "anneal" lowers the rate and the clip to 0.
SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "rejax": {
        "CartPole-v1": _REJAX_DISCRETE,
        "Pendulum-v1": {
            "num_envs": 100, "num_steps": 100, "num_epochs": 10, "num_minibatches": 10,
            "learning_rate": 0.001, "max_grad_norm": 10, "gamma": 0.995, "ent_coef": 0.0,
            "normalize_observations": True,
        },
        "Acrobot-v1": _REJAX_DISCRETE | {"normalize_observations": True},
    },
    "sb3": {
        "CartPole-v1": {
            "n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98,
            "gae_lambda": 0.8, "learning_rate": 0.001, "anneal": 100_000,
        },
        "Pendulum-v1": {
            "n_envs": 4, "n_steps": 1024, "n_epochs": 10, "gamma": 0.9, "learning_rate": 0.001,
            "use_sde": True, "sde_sample_freq": 4,
        },
        "Acrobot-v1": {
            "n_envs": 16, "n_steps": 256, "n_epochs": 4, "gae_lambda": 0.94, "normalize": True,
        },
    },
}  # fmt: skip

# A runner trains from a seed. At each pause it yields its steps so far, and a way to score it.
Runner = Callable[[int], Iterator[tuple[int, Callable[[], float]]]]


def purejaxppo(env: str) -> Runner:
    import jax

    from purejaxppo import evaluate, load_config, make_learner

    cfg = load_config(env)
    learner, updates = make_learner(cfg), -(-EVERY // cfg.steps_per_update)
    init = jax.jit(learner.init)
    advance = jax.jit(lambda x: jax.lax.scan(lambda x, _: learner.step(x), x, length=updates)[0])

    @jax.jit
    def score(state: Any, steps: int) -> jax.Array:
        key = jax.random.key(steps)
        policy = learner.policy(state)
        return evaluate(policy, env, key, num_episodes=EPISODES, deterministic=True).returns.mean()

    def runner(seed: int) -> Iterator:
        state = init(jax.random.key(seed))
        while state.update < cfg.num_updates:
            state = advance(state)
            steps = int(learner.timesteps(state))
            yield steps, functools.partial(score, state, steps)

    return runner


def rejax(env: str) -> Runner:
    import jax
    from rejax import PPO
    from rejax.evaluate import evaluate

    algo = PPO.create(env=env, **SETTINGS["rejax"][env])
    first = algo.init_state(jax.random.PRNGKey(0))
    updates, shape = -(-EVERY // algo.iteration_size), jax.tree.structure(first)

    # Each of its states has a class of its own, which would be compiled for anew.
    init = jax.jit(lambda key: jax.tree.leaves(algo.init_state(key)))

    @jax.jit
    def advance(state: Any) -> Any:
        return jax.lax.fori_loop(0, updates, lambda _, x: algo.train_iteration(x), state)

    @jax.jit
    def score(state: Any) -> jax.Array:
        def mode(obs: jax.Array, key: jax.Array) -> jax.Array:
            if algo.normalize_observations:
                obs = algo.normalize_obs(state.obs_rms_state, obs)
            dist = algo.actor.apply(state.actor_ts.params, obs[None], method="_action_dist")
            return dist.mode().squeeze()

        key, limit = jax.random.PRNGKey(state.global_step), algo.env_params.max_steps_in_episode
        return evaluate(mode, key, algo.env, algo.env_params, EPISODES, limit)[1].mean()

    def runner(seed: int) -> Iterator:
        state = shape.unflatten(init(jax.random.PRNGKey(seed)))
        while state.global_step < MOST_STEPS:
            state = advance(state)
            yield int(state.global_step), functools.partial(score, state)

    return runner


def sb3(env: str) -> Runner:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    own = dict(SETTINGS["sb3"][env])
    count, normalize, anneal = (own.pop(name, None) for name in ("n_envs", "normalize", "anneal"))

    def score(model: Any) -> float:
        envs = make_vec_env(env, EPISODES, model.num_timesteps)
        if normalize:
            envs = VecNormalize(envs, training=False, norm_reward=False)
            envs.obs_rms = model.get_vec_normalize_env().obs_rms
        return evaluate_policy(model, envs, EPISODES)[0]

    def runner(seed: int) -> Iterator:
        envs = make_vec_env(env, count, seed)
        model = PPO("MlpPolicy", VecNormalize(envs) if normalize else envs, seed=seed, **own)
        if anneal:  # over the whole run, and not over each call of `learn`
            model.lr_schedule = lambda _: own["learning_rate"] * left(model)
            model.clip_range = lambda _: 0.2 * left(model)
        while model.num_timesteps < (anneal or MOST_STEPS):
            model.learn(EVERY, reset_num_timesteps=False)
            yield model.num_timesteps, functools.partial(score, model)

    def left(model: Any) -> float:
        return max(1 - model.num_timesteps / anneal, 0)

    return runner


def run(side: str, env: str) -> dict[str, Any]:
    """For each seed, the steps and the seconds of training until the score; infinite if never."""
    runner = {"purejaxppo": purejaxppo, "rejax": rejax, "sb3": sb3}[side](env)

    def race(seed: int) -> tuple[float, float]:
        seconds, began = 0.0, time.perf_counter()
        for steps, score in runner(seed):
            seconds += time.perf_counter() - began
            if score() >= SCORES[env]:
                return steps, seconds
            began = time.perf_counter()
        return float("inf"), float("inf")

    def first_pause() -> float:
        began = time.perf_counter()
        next(runner(0))
        return time.perf_counter() - began

    cold, warm = first_pause(), first_pause()
    steps, seconds = zip(*map(race, range(SEEDS)), strict=True)
    return {"start_seconds": cold - warm, "steps": steps, "seconds": seconds}


if __name__ == "__main__":
    serve(run)
