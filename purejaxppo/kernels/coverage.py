"""What the kernels cover. Each of `Config`'s fields is on one of these lists, or XLA runs."""

import dataclasses
from collections.abc import Iterator

from purejaxppo.config.config import Config
from purejaxppo.networks.model import Model
from purejaxppo.networks.network import SMALLEST_IMAGE
from purejaxppo.networks.observations import is_image

# These cross to C++ under their names, unless they are None.
LOSS_SETTINGS = ("clip_eps", "value_clip", "ent_coef", "vf_coef", "critic_l2", "min_std")
STEP_SETTINGS = ("lr", "critic_lr", "adam_eps", "max_grad_norm", "target_kl", "adaptive_kl")
# These set the kernels' shapes.
SHAPES = """
    num_envs num_steps num_minibatches update_epochs num_devices hidden critic_hidden head_hidden
    rnn_size rnn_layers
""".split()  # noqa: SIM905
# Of these, the kernels have the given values.
CHOICES = {
    "algorithm": ("ppo",),
    "torso": ("mlp", "cnn"),
    "activation": ("tanh", "relu", "elu", "gelu", "silu", "swish", "leaky_relu"),
    "rnn": (None, "gru", "lstm", "mingru"),
    "layer_norm": (False, True),
    "share_torso": (False, True),
    "share_agents": (True,),
    "action_dist": ("gaussian", "tanh"),
    "state_dependent_std": (False, True),
    "normalize_advantages": (None, "running", "batch", "minibatch"),
    "dtype": ("float32",),
}
# These act in JAX, before or after the kernels, or else only with a part that the kernels lack.
ELSEWHERE = """
    env env_params randomize wrappers max_episode_steps action_repeat stagger_starts
    vectorization_mode total_timesteps kernels eval_every eval_episodes eval_actions score
    eval_opponent opponent_pool opponent_every extensions gamma gae_lambda final_ent_coef advantage
    bootstrap_tail recompute_advantages anneal_lr lr_halve_after normalize_obs normalize_reward
    normalize_value reward_scale obs_clip images init_std actor_obs critic_obs
    extra_coef explore_coef explore_steps max_kl cg_damping cg_steps attention_window
    attention_heads eval_env_params final_clip_eps noise_correlation kl_limit
""".split()  # noqa: SIM905


def lacking(cfg: Config, model: Model) -> Iterator[str]:
    """Whatever in the config or its networks the kernels do not cover."""
    for field in dataclasses.fields(cfg):
        name, value = field.name, getattr(cfg, field.name)
        any_value = name in (*LOSS_SETTINGS, *STEP_SETTINGS, *SHAPES, *ELSEWHERE)
        if not (any_value or value in CHOICES.get(name, ())):
            yield f"{name}={value!r}"
    if cfg.torso == "cnn":
        for view in (model.actor_view, model.critic_view):
            images = [x.seen_shape for x in view.fields if is_image(x.seen_shape)]
            if images and (len(view.fields) > 1 or min(images[0][:2]) >= SMALLEST_IMAGE):
                yield "torso='cnn' on anything but a single small grid"
                return
