import re

import pytest

from purejaxppo import Config, load_config
from purejaxppo.cli.parser import parse
from purejaxppo.cli.training import settings_from
from purejaxppo.config.files import as_yaml
from purejaxppo.config.spelling import LARGEST_FILE
from tests.commands import ROOT

WANTED = Config(
    env="é",
    lr=3e-4,
    total_timesteps=1_000_000,
    hidden=(8, 8),
    max_grad_norm=None,
    env_params={"gravity": 12.0},
)
TEXTS = {
    "yaml": "env: é\nlr: 3e-4  # a comment\ntotal_timesteps: 1e6\nhidden: [8, 8]\n"
    "max_grad_norm: None\nenv_params:\n  gravity: 1.2e1\n",
    "toml": 'env = "é"\nlr = 3e-4\ntotal_timesteps = 1_000_000\nhidden = [8, 8]\n'
    'max_grad_norm = "none"\n[env_params]\ngravity = 12.0\n',
    "json": '{"env": "é", "lr": 3e-4, "total_timesteps": 1e6, "hidden": [8, 8],\n'
    '"max_grad_norm": null, "env_params": {"gravity": 12.0}}',
}
ALIASES = "env_params:\n  a0: &a0 [1, 1]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_every_format_as_any_editor_saves_it(tmp_path, suffix, encoding, newline):
    path = tmp_path / f"my run.{suffix.upper()}"
    path.write_text(TEXTS[suffix], encoding=encoding, newline=newline)
    assert load_config(path) == load_config(str(path)) == WANTED


@pytest.mark.parametrize("spell", [str.upper, str.title, lambda key: key.replace("_", "-")])
def test_keys_in_capitals_or_with_dashes_mean_the_same(tmp_path, spell):
    text = re.sub(r"(?m)^\w+", lambda key: spell(key[0]), TEXTS["yaml"])
    (path := tmp_path / "a.yaml").write_text(text, encoding="utf-8")
    assert load_config(path) == WANTED


def test_a_written_config_reads_back_the_same(tmp_path):
    cfg = WANTED.replace(lr=1e-8, env_params={"a": "1e3", "b": "no", "c": [[1.0], [2.5]]})
    (path := tmp_path / "a.yaml").write_text(as_yaml(cfg), encoding="utf-8")
    assert load_config(path) == cfg


def test_overrides_go_on_top_and_environment_parameters_merge():
    cfg = load_config("inverted_pendulum", lr=0.5, env_params={"n_frames": 2})
    assert (cfg.lr, dict(cfg.env_params)) == (0.5, {"backend": "spring", "n_frames": 2})


def test_a_purejaxrl_file(tmp_path):
    (path := tmp_path / "old.yaml").write_text("ENV_NAME: CartPole-v1\nCLIP_EPS: 0.1\n")
    assert load_config(path, lr=0.5).value_clip == 0.1


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "lr: 1\nlr: 2\n", "lr is set twice"),
        ("a.json", '{"lr": 1, "lr": 2}', "lr is set twice"),
        ("a.yaml", "lr: [1\n", "line 1"),
        ("a.toml", "lr: 1\n", "line 1"),
        ("a.yaml", "", "settings by name"),
        ("a.toml", "", "settings by name"),
        ("a.yaml", "gama: 0.5\n", "Did you mean 'gamma'"),
        ("a.yaml", "gamma: 2\n", "gamma=2"),
        ("a.yaml", "env: !!python/name:os.getcwd\n", "python/name"),
        ("a.txt", "lr: 1\n", "must end in"),
        ("a.yaml", "lr: 1\nLr: 2\n", "lr and Lr set the same thing"),
        pytest.param(
            "a.yaml", "lr: 1\n" + "#" * LARGEST_FILE, "at most 1,048,576 bytes", id="large"
        ),
        pytest.param("a.yaml", ALIASES, "aliases spell out over 1,048,576 bytes", id="aliases"),
        pytest.param(
            "a.yaml",
            f"env: &a {'x' * 10_000}\nactor_obs: [{'*a,' * 1000}]",
            "aliases spell out over",
            id="one long text",
        ),
        pytest.param("a.json", "[" * 100_000, "recursion", id="deep"),
    ],
)
def test_a_bad_file_names_itself_and_the_cause(tmp_path, name, text, cause):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=cause) as error:
        load_config(path)
    assert str(path) in str(error.value)


def test_numbers_in_quotes_or_padded_and_choices_in_capitals_mean_the_plain_ones(tmp_path):
    text = (
        'activation: ReLU\nrnn: GRU\ntotal_timesteps: "200000"\nhidden: ["8", 010]\nnum_steps: 08'
    )
    (path := tmp_path / "a.yaml").write_text(text + '\nanneal_lr: "False"\nactor_obs: ["1E3"]')
    plain = {"activation": "relu", "rnn": "gru", "total_timesteps": 200_000, "hidden": (8, 10)}
    assert load_config(path) == Config(**plain, num_steps=8, anneal_lr=False, actor_obs=["1E3"])


def test_a_missing_file_or_preset():
    with pytest.raises(FileNotFoundError, match=r"missing\.yaml"):
        load_config("missing.yaml")
    with pytest.raises(ValueError, match="Did you mean 'CartPole-v1'"):
        load_config("cartpole")


def loaded(tmp_path, text, suffix="yaml"):
    (path := tmp_path / f"config.{suffix}").write_text(text)
    return load_config(path)


def test_letter_case_alone_never_brings_purejaxrls_choices(tmp_path):
    assert loaded(tmp_path, "LR: 0.001\nGAMMA: 0.9") == Config(lr=0.001, gamma=0.9)
    theirs = loaded(tmp_path, "ENV_NAME: CartPole-v1")
    assert (theirs.normalize_obs, loaded(tmp_path, "env_name: CartPole-v1")) == (False, theirs)
    origin = settings_from(str(tmp_path / "config.yaml"), parse(["train", "x"]))[2]
    assert origin.endswith("with the fixed choices of PureJaxRL's script, as it has env_name.")


@pytest.mark.parametrize("text", ["(64, 64)", "64, 64", "'[64, 64]'", "(64,64,)"])
def test_a_list_may_be_written_as_in_python(tmp_path, text):
    assert loaded(tmp_path, f"critic_hidden: {text}").critic_hidden == (64, 64)
    assert loaded(tmp_path, "actor_obs: (Arm, leg)").actor_obs == ("Arm", "leg")


def test_flags_and_arguments_in_quotes_mean_the_plain_ones(tmp_path):
    assert loaded(tmp_path, "env_params = {on = 'False'}", "toml").env_params == {"on": False}
    found = loaded(tmp_path, "extensions: {RND: {COEF: '0.1'}}\nwrappers: {Delay: {of: OBS}}")
    assert found == Config(extensions={"RND": {"coef": 0.1}}, wrappers={"Delay": {"of": "obs"}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extensions:\n  RND:\n    coef: 0,1", "RND's coef='0,1' is not allowed"),
        ("extensions: {RND: {coef: 0,1}}", "takes a point, and no comma"),
        ("extensions: {RND: {width: 1e9}}", "RND's width=1000000000.0 is not allowed"),
        ("extensions: {Curriculum: {levels: -3}}", "Curriculum's levels=-3"),
        ("wrappers: {Noise: {scale: [1, -1]}}", "Noise's scale"),
        ("CartPole-v1:\n  n_timesteps: !!float 1e5\n  policy: MlpPolicy", "RL Baselines3 Zoo"),
    ],
)
def test_a_bad_argument_or_another_librarys_file_is_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        loaded(tmp_path, text)


def test_an_objects_arguments_are_checked_alike():
    from purejaxppo.extensions import RND, Curriculum

    with pytest.raises(ValueError, match="Curriculum's levels=-3"):
        Curriculum("g", start=0, end=1, threshold=0, levels=-3)
    with pytest.raises(ValueError, match=r"RND's coef='0\.1'"):
        RND(coef="0.1")


@pytest.mark.parametrize("version", [1, 2])
def test_a_config_that_a_release_saved_means_what_it_did(version):
    cfg = load_config(ROOT / "tests" / "saved_runs" / f"format-{version}" / "config.yaml")
    assert (cfg.eval_actions, cfg.images, cfg.action_repeat) == ("mode", "fixed", None)
