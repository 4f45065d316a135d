"""One workload on brax's own PPO."""

import functools
import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from brax import envs
from brax.training import acting
from brax.training.agents.ppo import networks, train

from benchmarks.common import pause, peak_mib, serve
from benchmarks.measure import EVAL_EPISODES, machine

EPISODE_LENGTH = 1000


def replicated(tree: Any, devices: list) -> Any:
    """brax 0.14 calls `jax.device_put_replicated`, which JAX has removed."""
    spread = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "i"), jax.P("i"))
    return jax.tree.map(lambda x: jax.device_put(jnp.stack([x] * len(devices)), spread), tree)


def run(settings: dict[str, Any], seeds: int, rounds: int) -> dict[str, Any]:
    """It cannot be compiled ahead, so it runs the workload once more, and that is not timed."""
    jax.device_put_replicated = replicated
    env = envs.get_environment(settings["env"], **settings["env_params"])
    began, ended, steps, kept = [], [], [], []

    def note(step: int, make_policy: Any, params: Any) -> None:
        jax.block_until_ready(params)
        ended.append(time.perf_counter())
        if steps:  # it has compiled
            pause()
        began.append(time.perf_counter())
        steps.append(step)
        kept.append(params)

    make_policy, *_ = train.train(
        env,
        settings["total_timesteps"] * (rounds + 1),
        max_devices_per_host=1,
        episode_length=EPISODE_LENGTH,
        num_envs=settings["num_envs"],
        unroll_length=settings["num_steps"],
        batch_size=settings["num_envs"] // settings["num_minibatches"],
        num_minibatches=settings["num_minibatches"],
        num_updates_per_batch=settings["update_epochs"],
        learning_rate=settings["lr"],
        entropy_cost=settings["ent_coef"],
        discounting=settings["gamma"],
        gae_lambda=settings["gae_lambda"],
        clipping_epsilon=settings["clip_eps"],
        max_grad_norm=settings["max_grad_norm"],
        normalize_observations=settings["normalize_obs"],
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=settings["hidden"],
            value_hidden_layer_sizes=settings["critic_hidden"],
            activation=getattr(nn, settings["activation"]),
        ),
        num_evals=rounds + 2,  # so many calls of `note`
        run_evals=False,
        policy_params_fn=note,
    )
    peak = peak_mib()
    wrapped = envs.training.wrap(env, EPISODE_LENGTH)
    evaluator = acting.Evaluator(
        wrapped, make_policy, EVAL_EPISODES, EPISODE_LENGTH, 1, jax.random.PRNGKey(1)
    )
    # It shows no optimiser state, so its gradient steps follow from its loops' lengths.
    updates = steps[1] // (settings["num_envs"] * settings["num_steps"])
    return machine() | {
        "seconds": np.subtract(ended[2:], began[1:-1]).tolist(),
        "peak_mib": peak,
        "env_steps": steps[1],
        "gradient_steps": updates * settings["update_epochs"] * settings["num_minibatches"],
        "final_return": float(evaluator.run_evaluation(kept[1], {})["eval/episode_reward"]),
    }


if __name__ == "__main__":
    serve(run)
