"""The settings that are compared: ours, two peers', and our best without each ingredient."""

from typing import Any

from gymnasium.spaces import Box

from benchmarks.gymnasium import CLEANRL
from purejaxppo import Config, load_config
from purejaxppo.config.formats import EARLIER_DEFAULTS

OURS = EARLIER, DEFAULTS, GENERAL = "earlier defaults", "defaults", "general"
PEERS = ("Stable-Baselines3", "CleanRL")
_RAW = {"normalize_obs": False, "normalize_reward": False}
# By the tables in docs/migration.md.
_SB3 = _RAW | {
    "num_envs": 1,
    "num_steps": 2048,
    "num_minibatches": 32,
    "update_epochs": 10,
    "lr": 3e-4,
    "anneal_lr": False,
    "vf_coef": 1.0,
}
_CLEANRL_DISCRETE = _RAW | {
    "num_envs": 4,
    "num_minibatches": 4,
    "lr": 2.5e-4,
    "value_clip": 0.2,
    "ent_coef": 0.01,
}
_CLEANRL_BOX = {k: x for k, x in CLEANRL.items() if k not in ("env", "total_timesteps")}

# Each takes one ingredient out of the general preset. All but the last two keep its program.
WITHOUT: dict[str, dict[str, Any]] = {
    "the higher rate": {"lr": 1e-3},
    "the limit on the KL": {"kl_limit": 1e9},
    "the shorter trace": {"gae_lambda": 0.95},
    "the entropy bonus": {"ent_coef": 0.0},
    "wider, correlated noise": {"noise_correlation": 0.0, "init_std": 0.5},
    "the smaller ε": {"adam_eps": 1e-5},
    "running advantages": {"normalize_advantages": "minibatch"},
    "layer normalisation": {"layer_norm": False},
}


def general(**changes: Any) -> Config:
    return load_config(GENERAL, **changes)


def config(name: str, env: Any) -> Config:
    """For one of the table's columns."""
    if name == GENERAL:
        return general()
    if name == DEFAULTS:
        return Config()
    if name == EARLIER:
        return Config(**EARLIER_DEFAULTS)
    is_box = isinstance(space := env.action_space, Box)
    own = _SB3 if name == PEERS[0] else _CLEANRL_BOX if is_box else _CLEANRL_DISCRETE
    # Both start with a deviation of 1 in the action's own units.
    deviation = {"init_std": 2 / float((space.high - space.low).max())} if is_box else {}
    return Config(**EARLIER_DEFAULTS | own | deviation)
