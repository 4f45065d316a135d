"""Research parts in sweeps and in runs: named choices, and an exact resume."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from purejaxppo import load_sweep, resume, run, sweep, table
from tests.commands import assert_same_run
from tests.envs.test_trials import Counts
from tests.extensions.test_surrogates import Clipped
from tests.helpers import assert_close, distance, small, trained
from tests.toys import Walk

pytestmark = pytest.mark.slow
CFG, HOW = small(lr=0.1, eval_episodes=2), {"env": Walk(), "progress": False}


def test_a_sweep_varies_a_part_labels_by_its_names_and_keeps_their_meanings(tmp_path):
    optimizers = {"plain": optax.sgd, "still": lambda lr: optax.sgd(0.0)}
    grid = {"optimizer": optimizers, "lr": [0.1, 0.2]}
    result = sweep(CFG, grid=grid, out=tmp_path, **HOW)
    assert result.summary()["optimizer"].tolist() == ["plain"] * 2 + ["still"] * 2
    assert "optimizer=still, lr=0.2" in table(tmp_path)

    best = load_sweep(tmp_path, env=Walk(), grid=grid).best
    alone = trained(best.config, env=Walk(), optimizer=optimizers[best.changes["optimizer"]])
    assert_close(best.policy.params, alone.policy.params)
    losses = result.curves("policy_loss")["policy_loss"].to_numpy()
    assert len(set(losses[:3])) == 3
    assert losses[2] == losses[3]

    with pytest.raises(ValueError, match="grid="):
        _ = load_sweep(tmp_path, env=Walk()).best
    with pytest.raises(ValueError, match="choice plain of optimizer"):
        sweep(CFG, grid=grid | {"optimizer": optimizers | {"plain": None}}, out=tmp_path, **HOW)
    with pytest.raises(ValueError, match="has the choice 'still' of optimizer"):
        sweep(tmp_path, grid={"optimizer": {"plain": optax.sgd}}, **HOW)


def test_extensions_and_their_pytrees_are_choices_too():
    tight = {"low": 0.999, "high": np.array([1.001])}
    given = {"extensions": {"own": Clipped()}, "grid": {"own.ends": {"tight": tight}}}
    by_field = sweep(CFG, **given, **HOW).best
    assert by_field.changes == {"own.ends": "tight"}
    by_part = sweep(CFG, grid={"extensions": {"tight": Clipped(tight)}}, **HOW).best
    assert by_part.changes == {"extensions": "tight"}
    assert_close(by_field.policy.params, by_part.policy.params)
    assert distance(by_part.policy.params, trained(CFG, env=Walk()).policy.params) > 0.01


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"grid": {"optimizer": [optax.sgd]}}, "a dict of named choices"),
        ({"grid": {"wrappers": [["Trials"]], "trials.episodes": {"one": 1}}}, "takes a list"),
        ({"grid": {"extensions": {"a": ["RND"]}}}, "must be an extension"),
        ({"grid": {"optimizer": {}}}, "at least one value"),
        ({"grid": {"optimizer": {1: optax.sgd}}}, "must be a name"),
        ({"grid": {"optimizer": {"a": optax.sgd}}, "optimizer": optax.adam}, "keep one"),
    ],
)
def test_a_mistake_is_named(how, message):
    with pytest.raises(ValueError, match=message):
        sweep(CFG, **how, **HOW)


def test_all_of_them_resume_bit_for_bit_with_a_memory(tmp_path):
    cfg = small(4, rnn="gru", rnn_size=4, eval_episodes=2, wrappers=["Trials", "LastAction"])
    cfg = cfg.replace(extensions={"LevelReplay": {"size": 4}})
    cfg = cfg.replace(randomize={"max_episode_steps": {"uniform": (1, 3)}})
    parts = {"env": Counts(), "extensions": {"own": Clipped()}, "progress": False}
    whole = run(cfg, out=tmp_path / "whole", seeds=2, **parts)
    assert jnp.isfinite(whole.state.extensions["levelreplay"].scores).all()
    stop = {"callbacks": [lambda state, metrics: True], "checkpoint_every": 1}
    run(cfg, out=tmp_path / "parts", seeds=2, **parts, **stop)
    resume(tmp_path / "parts", **parts)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
