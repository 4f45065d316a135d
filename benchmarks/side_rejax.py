"""One workload on rejax. It runs in an environment of its own, as rejax needs gymnax 0.0.9."""

from typing import Any

import flax.linen as nn
import jax
from rejax import PPO
from rejax.evaluate import evaluate
from rejax.networks import MLP, DiscretePolicy, VNetwork

from benchmarks.common import serve
from benchmarks.measure import EVAL_EPISODES, measure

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


class ConvTorso(MLP):
    """rejax has no convolution. This is the one of `torso="cnn"`, as its users would write it."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.activation(nn.Conv(16, (3, 3), padding="VALID")(x))
        return MLP(self.hidden_layer_sizes, self.activation)(x)


class ConvPolicy(DiscretePolicy):
    def setup(self) -> None:
        self.features = ConvTorso(self.hidden_layer_sizes, self.activation)
        self.action_logits = nn.Dense(self.action_dim)


class ConvValue(VNetwork):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(1)(ConvTorso(self.hidden_layer_sizes, self.activation)(x))[:, 0]


def build(settings: dict[str, Any]) -> PPO:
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
    if settings["torso"] == "cnn":
        torso = algo.actor.hidden_layer_sizes, algo.actor.activation
        return algo.replace(actor=ConvPolicy(algo.action_dim, *torso), critic=ConvValue(*torso))
    return algo


def run(settings: dict[str, Any], seeds: int, **timing: Any) -> dict[str, Any]:
    algo = build(settings)
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    state, figures = measure(lambda key: algo.train(key)[0], keys, **timing)

    def score(state: Any) -> jax.Array:
        key, limit = jax.random.PRNGKey(1), algo.env_params.max_steps_in_episode
        act = algo.make_act(state)
        return evaluate(act, key, algo.env, algo.env_params, EVAL_EPISODES, limit)[1]

    returns = jax.vmap(score)(state)
    return figures | {
        "env_steps": int(state.global_step.sum()),
        "gradient_steps": int(state.actor_ts.step.sum()),
        "final_return": float(returns.mean()),
        "seed_returns": returns.mean(axis=1).tolist(),
    }


if __name__ == "__main__":
    serve(run)
