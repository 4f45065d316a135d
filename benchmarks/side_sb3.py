"""One workload on Stable-Baselines3, with Gymnasium's version of the environment."""

import time
from typing import Any

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.common import peak_mib, serve

SAME_NAMES = ("gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm")


def build(settings: dict[str, Any], seed: int = 0) -> Any:
    torch.set_num_threads(1)  # quicker than several, for networks this small
    network = {
        "net_arch": {"pi": settings["hidden"], "vf": settings["critic_hidden"]},
        "activation_fn": {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[settings["activation"]],
    }
    kind, policy = PPO, "MlpPolicy"
    if settings.get("rnn"):
        kind, policy = RecurrentPPO, "MlpLstmPolicy"
        network["lstm_hidden_size"] = settings["rnn_size"]
    return kind(
        policy,
        make_vec_env(settings["env"], settings["num_envs"], seed),
        **{name: settings[name] for name in SAME_NAMES},
        learning_rate=lambda left: left * settings["lr"],
        n_steps=settings["num_steps"],
        batch_size=settings["num_envs"] * settings["num_steps"] // settings["num_minibatches"],
        n_epochs=settings["update_epochs"],
        clip_range=settings["clip_eps"],
        clip_range_vf=settings["value_clip"],
        policy_kwargs=network,
        device="cpu",
        seed=seed,
    )


def run(settings: dict[str, Any], seeds: int, repeats: int) -> dict[str, Any]:
    model = build(settings)
    began = time.perf_counter()
    model.learn(settings["total_timesteps"])
    return {
        "seconds": time.perf_counter() - began,
        "peak_mib": peak_mib(),
        "env_steps": model.num_timesteps,
        "gradient_steps": int(next(iter(model.policy.optimizer.state.values()))["step"]),
    }


if __name__ == "__main__":
    serve(run)
