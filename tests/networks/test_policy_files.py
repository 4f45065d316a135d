"""A policy as one file."""

import json
import pickle
import zipfile

import jax
import numpy as np
import pytest

from purejaxppo import Agent, Config, evaluate, load_policy, make_learner
from purejaxppo.cli import training
from purejaxppo.cli.main import main
from tests.commands import ROOT, SMALL, WALK
from tests.helpers import KEY, assert_same, small
from tests.networks.test_torsos_and_heads import Block, Whole
from tests.toys import Everything, Walk
from tests.train.test_combinations import Arena


def any_policy(env, agent=None, **settings):
    """With every number different, and nothing compiled."""
    learner, generator = (
        make_learner(small(**settings), env=env, agent=agent),
        np.random.default_rng(0),
    )
    shapes = jax.eval_shape(lambda: learner.policy(learner.init(KEY)))
    return jax.tree.map(lambda x: generator.uniform(0.5, 1, x.shape).astype(x.dtype), shapes)


@pytest.mark.parametrize(
    ("env", "agent", "settings"),
    [
        (Walk(), None, {"reward_scale": None, "obs_clip": None, "eval_actions": "mode"}),
        (Everything(), None, {"normalize_obs": True, "normalize_reward": True, "rnn": "lstm"}),
        (Walk(), None, {"critic_hidden": (3, 4), "normalize_value": True, "layer_norm": True}),
        (Walk(), None, {"rnn": "transformer", "attention_window": 3, "wrappers": ["History"]}),
        (Walk(), Agent(torso=Block()), {"share_torso": True, "critic_hidden": (5,)}),
        (Walk(), Agent(actor=Whole(3)), {"hidden": (7,), "activation": "relu", "rnn": "gru"}),
        (Walk(), Agent(critic=Whole(1)), {"hidden": (7,), "head_hidden": (2,)}),
        (
            Arena(actions="beta"),
            None,
            {"action_dist": "beta", "torso": "cnn", "actor_obs": "image"},
        ),
        (Arena(actions="mixed", game="agents"), None, {"share_agents": False, "min_std": 0.1}),
        (Arena(game="turns", masks=True), None, {"randomize": {"wind": {"add": (0, 1)}}}),
    ],
)
def test_it_comes_back_whole(env, agent, settings, tmp_path):
    policy = any_policy(env, agent, **settings)
    assert policy.save(tmp_path / "new folder" / "p.NPZ") == tmp_path / "new folder" / "p.NPZ"
    assert_same(load_policy(tmp_path / "new folder" / "p.NPZ", agent=agent), policy)


@pytest.mark.parametrize("run", sorted(ROOT.glob("tests/saved_runs/*")), ids=lambda x: x.name)
def test_an_earlier_releases_policy_is_such_a_file_and_saves_again(run, tmp_path):
    policy = load_policy(run / "policy.npz")
    assert_same(policy, load_policy(run))
    assert_same(load_policy(policy.save(tmp_path / "p.npz")), policy)


def test_what_is_not_one_policy_or_not_such_a_file_is_refused(tmp_path):
    policy, path = any_policy(Walk()), tmp_path / "p.npz"
    with pytest.raises(ValueError, match=r"ends in \.npz"):
        policy.save(tmp_path / "p.onnx")
    with pytest.raises(ValueError, match="a batch of policies"):
        jax.tree.map(lambda x: x[None], policy).save(path)
    with pytest.raises(ValueError, match="There is no file"):
        load_policy(path)
    with pytest.raises(ValueError, match="best needs a run's folder"):
        load_policy(policy.save(path), best=True)
    with pytest.raises(ValueError, match=r"p\.npz has no seed 3"):
        load_policy(path, seed=3)
    np.savez(path, weights=np.zeros(3))
    with pytest.raises(ValueError, match=r"p\.npz"):
        load_policy(path)


def test_opening_it_runs_no_code_and_its_text_needs_trust(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    policy = any_policy(Walk())
    path = policy.save(tmp_path / "p.npz")
    with zipfile.ZipFile(path, "a") as archive, archive.open("more.npy", "w") as member:
        np.save(member, np.array([Trap()]))
    with pytest.raises(ValueError, match="damaged"):
        load_policy(path)
    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="damaged"):
        load_policy(path)
    assert not (tmp_path / "sprung").exists()

    given = Config(env_params={"level": "levels.pickle"}).env_params
    policy.replace(origin=policy.origin._replace(name="gymnax/CartPole-v1", env_params=given)).save(
        path
    )
    with pytest.raises(ValueError, match="trust"):
        evaluate(load_policy(path), "CartPole-v1", KEY)


@pytest.mark.slow
def test_the_commands_take_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(training, "start_devices", lambda *_: True)  # this process has its own
    monkeypatch.chdir(tmp_path)
    policy = any_policy(Walk(), normalize_obs=True)
    policy.save("p.npz")
    assert main(["eval", "p.npz"]) == 2
    assert "--env package.module:Name" in capsys.readouterr().err
    assert not main(["eval", "p.npz", "--env", WALK, "--json"])
    moved = {name: x.item() for name, x in policy.env_params.items()}
    returns = evaluate(policy, Walk(), KEY, env_params=moved).returns
    assert json.loads(capsys.readouterr().out)["mean_return"] == pytest.approx(returns.mean())
    assert not main(["export", "p.npz", "--out", "p.onnx"])
    how = ["--init-policy", "p.npz", "--lr", 0, "--total-timesteps", 32, "--out", "run"]
    assert not main(["train", WALK, *map(str, [*SMALL, *how])])
    assert_same(load_policy("run").params, policy.params)
