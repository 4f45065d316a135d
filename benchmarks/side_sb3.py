"""One workload on Stable-Baselines3, with Gymnasium's version of the environment."""

from typing import Any

import gymnasium
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.common import peak_mib, serve, timed_rounds

SAME_NAMES = ("gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm")


class FromGymnasium(VecEnv):
    """Gymnasium's own vector environment, as Stable-Baselines3 takes one."""

    def __init__(self, name: str, count: int) -> None:
        mode = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        self.envs = gymnasium.make_vec(name, count, "sync", mode)
        super().__init__(count, self.envs.single_observation_space, self.envs.single_action_space)

    def reset(self) -> Any:
        return self.envs.reset(seed=self._seeds[0])[0]

    def step_async(self, actions: Any) -> None:
        self.actions = actions

    def step_wait(self) -> tuple:
        obs, reward, terminated, truncated, info = self.envs.step(self.actions)
        infos: list[dict] = [{} for _ in range(self.num_envs)]
        for row in (terminated | truncated).nonzero()[0]:
            infos[row]["terminal_observation"] = info["final_obs"][row]
            infos[row]["TimeLimit.truncated"] = not terminated[row]
        return obs, reward, terminated | truncated, infos

    def get_attr(self, name: str, indices: Any = None) -> list:
        return list(self.envs.get_attr(name))

    def close(self) -> None:
        self.envs.close()

    set_attr = env_method = env_is_wrapped = None  # which training never calls


def vectorized(settings: dict[str, Any], seed: int) -> VecEnv:
    name, count = settings["env"], settings["num_envs"]
    if not name.startswith("gymnasium/"):
        return make_vec_env(name, count, seed)
    envs = FromGymnasium(name.removeprefix("gymnasium/"), count)
    return VecNormalize(envs) if settings["normalize_obs"] else envs


def arguments(settings: dict[str, Any], activation: Any, seed: int = 0) -> dict[str, Any]:
    """Those of its `PPO`, which SBX's takes too."""
    layers = {"pi": settings["hidden"], "vf": settings["critic_hidden"]}
    return {name: settings[name] for name in SAME_NAMES} | {
        "env": vectorized(settings, seed),
        "learning_rate": lambda left: left * settings["lr"],
        "n_steps": settings["num_steps"],
        "batch_size": settings["num_envs"] * settings["num_steps"] // settings["num_minibatches"],
        "n_epochs": settings["update_epochs"],
        "clip_range": settings["clip_eps"],
        "clip_range_vf": settings["value_clip"],
        "policy_kwargs": {"net_arch": layers, "activation_fn": activation},
        "device": "cpu",
        "seed": seed,
    }


def build(settings: dict[str, Any], seed: int = 0) -> Any:
    torch.set_num_threads(1)  # quicker than several, for networks this small
    activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[settings["activation"]]
    given = arguments(settings, activation, seed)
    if not settings.get("rnn"):
        return PPO("MlpPolicy", **given)
    given["policy_kwargs"]["lstm_hidden_size"] = settings["rnn_size"]
    return RecurrentPPO("MlpLstmPolicy", **given)


def timed(model: Any, settings: dict[str, Any], rounds: int) -> list[float]:
    """The seconds of each round. One update comes first, in which SBX compiles."""
    model.learn(model.n_steps * model.n_envs)
    return timed_rounds(lambda: model.learn(settings["total_timesteps"]), rounds)[1]


def run(settings: dict[str, Any], seeds: int, rounds: int) -> dict[str, Any]:
    model = build(settings)
    seconds = timed(model, settings, rounds)
    in_all = int(next(iter(model.policy.optimizer.state.values()))["step"])
    return work(model, in_all, rounds) | {"seconds": seconds, "peak_mib": peak_mib()}


def work(model: Any, gradient_steps: int, rounds: int) -> dict[str, int]:
    """That of one round, from the gradient steps of all rounds and of the first update."""
    updates = model.num_timesteps // (model.n_steps * model.n_envs)
    return {
        "env_steps": model.num_timesteps,
        "gradient_steps": gradient_steps * updates // (1 + rounds * updates),
    }


if __name__ == "__main__":
    serve(run)
