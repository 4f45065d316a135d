import dataclasses
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purejaxppo
from purejaxppo import Config, load_config
from purejaxppo.config.mappings import as_config

PUREJAXRL = {
    "LR": 2.5e-4,
    "NUM_ENVS": 4,
    "NUM_STEPS": 128,
    "TOTAL_TIMESTEPS": 5e5,
    "UPDATE_EPOCHS": 3,
    "NUM_MINIBATCHES": 4,
    "GAMMA": 0.98,
    "GAE_LAMBDA": 0.9,
    "CLIP_EPS": 0.3,
    "ENT_COEF": 0.01,
    "VF_COEF": 0.4,
    "MAX_GRAD_NORM": 0.6,
    "ACTIVATION": "relu",
    "ENV_NAME": "CartPole-v1",
    "ANNEAL_LR": False,
    "DEBUG": True,
    "NUM_UPDATES": 976.0,
    "MINIBATCH_SIZE": 128,
}


def test_a_config_is_a_frozen_hashable_value():
    params = {"gravity": 12.0, "goal": [1, [2, 3]], "more": {"a": 1}}
    cfg = Config(env="x", env_params=params, hidden=[8, 8], total_timesteps=1e6)
    twin = Config(env="x", env_params=dict(reversed(params.items())), hidden=(8, 8))
    assert {cfg: 1}[twin.replace(total_timesteps=10**6)] == 1
    assert cfg != twin
    assert dict(cfg.env_params) == params
    assert pickle.loads(pickle.dumps(cfg)) == cfg
    assert Config(**dataclasses.asdict(cfg)) == cfg
    params["gravity"] = 0.0
    assert cfg.env_params["gravity"] == 12.0
    with pytest.raises(dataclasses.FrozenInstanceError):
        cfg.lr = 1.0


def test_numpy_and_jax_numbers_become_plain_ones():
    cfg = Config(lr=np.float32(0.5), num_envs=jnp.int32(8), env_params={"g": np.ones(2)})
    assert cfg == Config(lr=0.5, num_envs=8, env_params={"g": [1.0, 1.0]})
    assert repr(cfg) == "Config(env_params={'g': [1.0, 1.0]}, num_envs=8, lr=0.5)"


def test_the_number_of_updates_rounds_down():
    assert Config(total_timesteps=1000, num_envs=4, num_steps=32).num_updates == 7


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("lr", -1e-3, "from 0 to"),
        ("lr", float("nan"), "a number from"),
        ("lr", "1e-3", "number.* This is text"),
        ("gamma", 1.01, "from 0 to 1"),
        ("num_envs", 0, "from 1 to"),
        ("num_envs", 2.5, "whole"),
        ("num_envs", True, "whole"),
        ("anneal_lr", "no", "True or False"),
        ("activation", "tahn", "'tanh'"),
        ("hidden", 64, "list"),
        ("hidden", (64, 0), "widths"),
        ("rnn", "rnn", "'lstm'"),
        ("actor_obs", (), "key"),
        ("env_params", {"a": {1, 2}}, "dict"),
        ("num_minibatches", 3, "divide"),
        ("total_timesteps", 100, "2048 steps"),
        ("total_timesteps", 10**15, "updates"),
    ],
)
def test_a_bad_setting_names_field_value_and_what_is_allowed(name, value, allowed):
    with pytest.raises(ValueError, match=allowed) as error:
        Config(**{name: value})
    assert f"{name}={value!r}" in str(error.value)


def test_with_a_memory_minibatches_divide_the_sequences():
    assert Config(num_envs=4, num_minibatches=8).num_minibatches == 8
    with pytest.raises(ValueError, match="sequences"):
        Config(num_envs=4, num_minibatches=8, rnn="gru")


@pytest.mark.parametrize("make", [Config, Config().replace, lambda **given: as_config(given)])
def test_an_unknown_setting_suggests_the_nearest(make):
    with pytest.raises(ValueError, match="Did you mean 'num_envs'"):
        make(num_env=3)


def test_a_purejaxrl_dict_takes_that_scripts_choices():
    assert as_config(PUREJAXRL) == Config(
        env="CartPole-v1",
        normalize_value=False,
        lr=2.5e-4,
        num_envs=4,
        total_timesteps=500_000,
        update_epochs=3,
        num_minibatches=4,
        gamma=0.98,
        gae_lambda=0.9,
        clip_eps=0.3,
        value_clip=0.3,
        ent_coef=0.01,
        vf_coef=0.4,
        max_grad_norm=0.6,
        activation="relu",
        anneal_lr=False,
        normalize_obs=False,
        normalize_reward=False,
        obs_clip=None,
        init_std=1.0,
        adam_eps=1e-5,
        normalize_advantages="minibatch",
        noise_correlation=None,
    )


def test_a_purejaxrl_dicts_choices_follow_what_overrides_it():
    assert load_config(PUREJAXRL, clip_eps=0.1) == as_config(PUREJAXRL | {"CLIP_EPS": 0.1})
    assert load_config(PUREJAXRL, clip_eps=0.1, value_clip=None).value_clip is None
    assert load_config(PUREJAXRL, env="hopper").hidden == (256, 256)


@pytest.mark.parametrize(
    ("name", "hint"), [("learning_rate", "'lr'"), ("GRU_HIDDEN_DIM", "rnn_size"), ("SEED", "key")]
)
def test_another_librarys_name_gets_ours(name, hint):
    with pytest.raises(ValueError, match=f"{name}.*{hint}"):
        as_config(PUREJAXRL | {name: 1})


def test_a_traced_setting_is_sent_to_train():
    with pytest.raises(ValueError, match=r"gamma is traced.*train\(key"):
        jax.eval_shape(lambda gamma: Config(gamma=gamma), 0.9)


def test_a_folder_is_no_config_file(tmp_path):
    with pytest.raises(ValueError, match=r"is a folder.*config\.yaml"):
        load_config(tmp_path)


def test_a_purejaxrl_dict_for_brax():
    cfg = as_config(PUREJAXRL | {"ENV_NAME": "hopper", "NORMALIZE_ENV": True})
    assert (cfg.hidden, dict(cfg.env_params)) == ((256, 256), {"backend": "positional"})
    assert (cfg.normalize_obs, cfg.normalize_reward, cfg.init_std) == (True, True, 1.0)


def test_a_purejaxrl_dict_takes_our_names_too_but_nothing_twice():
    assert as_config(PUREJAXRL | {"hidden": (8,)}).hidden == (8,)
    with pytest.raises(ValueError, match="LR and lr"):
        as_config(PUREJAXRL | {"lr": 0.1})
    with pytest.raises(ValueError, match="Did you mean 'NUM_ENVS'"):
        as_config({"NUM_ENV": 4})


def test_settings_need_no_jax():
    code = "import sys, purejaxppo as p; p.load_config('CartPole-v1'); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_every_public_name_loads():
    assert all(getattr(purejaxppo, name).__name__ == name for name in purejaxppo.__all__)
    assert not hasattr(purejaxppo, "missing")
