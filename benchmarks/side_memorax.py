"""One workload with a GRU on Memorax, a JAX library for agents with a memory."""

from typing import Any

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax
from memorax import MLP, PPO, FeatureExtractor, Network, PPOConfig
from memorax.networks import heads
from memorax.networks.sequence_models import RNN

from benchmarks.common import serve
from benchmarks.measure import EVAL_EPISODES, measure

SAME_NAMES = (
    *("num_envs", "num_steps", "num_minibatches", "update_epochs"),
    *("gamma", "gae_lambda", "ent_coef", "vf_coef"),
)


def build(settings: dict[str, Any]) -> PPO:
    env, env_params = gymnax.make(settings["env"])

    def network(hidden: list[int], head: nn.Module) -> Network:
        torso = MLP(tuple(hidden), getattr(nn, settings["activation"]))
        return Network(FeatureExtractor(torso), RNN(nn.GRUCell(settings["rnn_size"])), head)

    cfg = PPOConfig(
        **{name: settings[name] for name in SAME_NAMES},
        name="PPO",
        num_eval_envs=EVAL_EPISODES,
        normalize_advantage=True,
        clip_coef=settings["clip_eps"],
        clip_vloss=settings["value_clip"] is not None,
    )
    clip = optax.clip_by_global_norm(settings["max_grad_norm"])
    optimizer = optax.chain(clip, optax.adam(settings["lr"], eps=1e-5))
    actor = network(settings["hidden"], heads.Categorical(env.num_actions))
    critic = network(settings["critic_hidden"], heads.VNetwork())
    return PPO(cfg, env, env_params, actor, critic, optimizer, optimizer)


def run(settings: dict[str, Any], seeds: int, **timing: Any) -> dict:
    agent = build(settings)

    def train(key: jax.Array) -> Any:
        return agent.train(*agent.init(key), settings["total_timesteps"])[1]

    def score(state: Any) -> jax.Array:
        limit = int(agent.env_params.max_steps_in_episode)
        _, played = agent.evaluate(jax.random.key(1), state, limit, False)
        in_first_episode = jnp.cumsum(played.done, 0) == played.done
        return (played.reward * in_first_episode).sum(0)

    state, figures = measure(train, jax.random.split(jax.random.key(0), seeds), **timing)
    return figures | {
        "env_steps": int(state.step.sum()),
        "gradient_steps": int(optax.tree.get(state.actor_optimizer_state, "count").sum()),
        "final_return": float(jax.vmap(score)(state).mean()),
    }


if __name__ == "__main__":
    serve(run)
