"""One workload on rejax. It runs in an environment of its own, as rejax needs gymnax 0.0.9."""

from typing import Any

import jax
from rejax import PPO
from rejax.evaluate import evaluate

from benchmarks.measure import EVAL_EPISODES, measure, serve

SAME_NAMES = (
    "env",
    "total_timesteps",
    "num_envs",
    "num_steps",
    "num_minibatches",
    "gamma",
    "gae_lambda",
    "clip_eps",
    "ent_coef",
    "vf_coef",
    "max_grad_norm",
)


def run(settings: dict[str, Any], seeds: int, repeats: int) -> dict[str, Any]:
    algo = PPO.create(
        **{name: settings[name] for name in SAME_NAMES},
        num_epochs=settings["update_epochs"],
        learning_rate=settings["lr"],
        agent_kwargs={
            "activation": settings["activation"],
            "hidden_layer_sizes": tuple(settings["hidden"]),
        },
        # By default it evaluates as it goes, and rounds each interval up to a whole update.
        eval_freq=settings["total_timesteps"],
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    state, figures = measure(lambda key: algo.train(key)[0], keys, repeats)

    def score(state: Any) -> jax.Array:
        key, limit = jax.random.PRNGKey(1), algo.env_params.max_steps_in_episode
        act = algo.make_act(state)
        return evaluate(act, key, algo.env, algo.env_params, EVAL_EPISODES, limit)[1]

    return figures | {
        "env_steps": int(state.global_step.sum()),
        "gradient_steps": int(state.actor_ts.step.sum()),
        "final_return": float(jax.vmap(score)(state).mean()),
    }


if __name__ == "__main__":
    serve(run)
