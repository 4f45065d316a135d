"""A folder never mixes the work of two environments, optimisers or other parts."""

import argparse
import dataclasses
import functools
import json
import shutil
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

from purejaxppo import resume, run, sweep, table
from purejaxppo.experiments.saving.parts import of_run
from purejaxppo.extensions import RND, Mirror
from purejaxppo.wrappers import History, Noise
from tests.helpers import small
from tests.simulators import Clock
from tests.toys import Bandit, Counter, static


@dataclasses.dataclass(frozen=True)
class Gears:
    ratio: float = 1.0


@struct.dataclass
class Holder(Counter):
    held: Any = static(None)


def with_momentum(momentum):
    def make(lr):
        return optax.sgd(lr, momentum)

    return make


def holding(*values):
    return [{"env": Holder(held=x)} for x in values]


def as_in_cleanrl(pay):
    def thunk():
        return Clock(pay=pay)

    return thunk


def reading(args):
    return lambda: Clock(pay=args.pay)


def adam(**keywords):
    return lambda lr: optax.adam(lr, **keywords)


def always(transformation):
    return lambda lr: transformation


DIFFERENT = {
    "thunks": [{"env": as_in_cleanrl(x)} for x in (1, 2)],
    "what a function reads": [{"env": reading(argparse.Namespace(pay=x))} for x in (1, 2)],
    "nested attributes": [{"env": Bandit(None, info={"a": {"b": x}})} for x in (1, None)],
    "an empty list": holding([], [(1, 2)]),
    "keywords": [{"optimizer": adam(b1=0.5)}, {"optimizer": adam(b2=0.5)}],
    "a library's closures": [{"optimizer": always(x(0.1))} for x in (optax.adam, optax.sgd)],
    "operators": [{"randomize": jax.jit(lambda x: -x)}, {"randomize": jax.jit(lambda x: x)}],
    "vectors": [{"env": gymnasium.vector.SyncVectorEnv([as_in_cleanrl(x)])} for x in (1, 2)],
    "tuples": holding((1, 2), (1, 102)),
    "dicts": holding({"a": [1]}, {"a": [2]}),
    "arrays": holding(np.arange(999), np.arange(999)[::-1]),
    "dataclasses": holding(Gears(), Gears(2.0)),
    "functions": holding(jnp.sin, jnp.cos),
    "spaces": holding(gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(3)),
    "a field that was off": holding(None, 3),
    "a plain class": [{"env": Bandit(jnp.add)}, {"env": Bandit(jnp.multiply)}],
    "wrappers": [{"env": History(Counter())}, {"env": Noise(Counter())}],
    "optimisers": [{"optimizer": optax.adam}, {"optimizer": optax.sgd}],
    "lambdas": [{"optimizer": lambda x: optax.adam(x)}, {"optimizer": lambda x: optax.sgd(x)}],
    "constants": [{"randomize": lambda _: {"pay": 1}}, {"randomize": lambda _: {"pay": 2}}],
    "partials": [{"optimizer": functools.partial(optax.sgd, momentum=x)} for x in (0.5, 0.9)],
    "closures": [{"optimizer": with_momentum(x)} for x in (0.5, 0.9)],
    "extensions": [{"extensions": {"m": Mirror(obs=abs, action=x)}} for x in (abs, jnp.negative)],
    "makers": [{"env": lambda: Clock(pay=1)}, {"env": lambda: Clock(pay=2)}],
    "vectors by name": [
        {"env": gymnasium.make_vec("Pendulum-v1", 2, "sync", g=g)} for g in (9.0, 10.0)
    ],
    "vectors of makers": [
        {"env": gymnasium.vector.SyncVectorEnv([functools.partial(Clock, pay=x)])} for x in (1, 2)
    ],
    "makers' tuples": [{"env": functools.partial(Clock, fault=("nan", x))} for x in (1, 2)],
}


@pytest.mark.parametrize(("one", "other"), DIFFERENT.values(), ids=DIFFERENT)
def test_parts_that_differ_in_any_type_of_field_are_told_apart(one, other):
    saved, again, changed = (
        json.loads(json.dumps(of_run(one, ()))),
        *(of_run(x, ()) for x in (one, other)),
    )
    assert saved == again
    assert any(saved[name] != changed[name] for name in saved.keys() & changed.keys())


@pytest.mark.slow
def test_a_sweep_refuses_them_by_name_and_labels_by_them(tmp_path):
    cfg, env = small(eval_episodes=2), Holder(held=(1, 2))
    sweep(cfg, env=env, optimizer=optax.adam, out=tmp_path / "a")
    with pytest.raises(ValueError, match=r"Holder's held is \[1, 2\] there, and \[1, 102\] here"):
        sweep(cfg, env=Holder(held=(1, 102)), optimizer=optax.adam, seeds=2, out=tmp_path / "a")
    with pytest.raises(ValueError, match=r"optimizer is 'optax.adam' there, and 'optax.sgd' here"):
        sweep(cfg, env=env, optimizer=optax.sgd, out=tmp_path / "a")
    run(cfg, env=env, optimizer=optax.sgd, out=tmp_path / "b")
    rows = table(tmp_path / "a", tmp_path / "b").splitlines()[2:]
    assert rows == ["| optimizer=optax.adam | 4.00 |", "| optimizer=optax.sgd | 4.00 |"]


@pytest.mark.slow
def test_a_run_refuses_them_by_name_also_from_before_format_3(tmp_path):
    parts = {"env": Counter(), "extensions": {"rnd": RND(width=4)}}
    run(small(), out=(folder := tmp_path / "new"), **parts)
    older = shutil.copytree(folder, tmp_path / "older")
    manifest = json.loads((older / "purejaxppo.json").read_text()) | {"format": 2, "parts": {}}
    (older / "purejaxppo.json").write_text(json.dumps(manifest))
    for each in (folder, older):
        with pytest.raises(ValueError, match=r"pay was 1.0, and is 5.0 now"):
            resume(each, **parts | {"env": Counter(pay=5.0)})
        with pytest.raises(ValueError, match=r"rnd.coef was 0.0\d+, and is 0.5 now"):
            resume(each, **parts | {"extensions": {"rnd": RND(0.5, width=4)}})
        assert resume(each, total_timesteps=64, **parts).updates == 2
    with pytest.raises(ValueError, match=r"ends_by was \['truncated'\]"):
        resume(folder, **parts | {"env": Counter(ends_by=("terminated",))})


@pytest.mark.slow
def test_what_training_itself_changes_or_what_is_never_read_is_no_difference(tmp_path):
    args, made = argparse.Namespace(pay=1.0, started="Monday"), []

    def env():
        made.append(len(made))
        return Clock(pay=args.pay)

    run(small(), env=env, out=tmp_path / "run")
    sweep(small(eval_episodes=1), env=env, out=tmp_path / "sweep")
    args.started = "Tuesday"
    assert resume(tmp_path / "run", env=env, total_timesteps=64).updates == 2
    assert len(sweep(tmp_path / "sweep", env=env, seeds=2).runs()) == 2


@pytest.mark.slow
def test_a_folders_text_reaches_an_object_of_ones_own_only_with_trust(tmp_path):
    env, cfg = Holder(held="mine.pkl"), small(env_params={"held": "theirs.pkl"})
    run(cfg, env=env, out=tmp_path / "run")
    sweep(cfg, env=env, out=tmp_path / "sweep")
    for go_on, name in ((resume, "run"), (sweep, "sweep")):
        with pytest.raises(ValueError, match=r"held='theirs.pkl'.*--trust"):
            go_on(tmp_path / name, env=env)
        go_on(tmp_path / name, env=env, trust=True)
        go_on(tmp_path / name, env=Holder(held="theirs.pkl"))  # which says nothing new


@pytest.mark.slow
@pytest.mark.parametrize(
    "entry", [{"seeds": "2"}, {"seed": 1.0}, {"own_parts": 3}, {"format": "3"}]
)
def test_a_manifest_of_the_wrong_types_is_named(entry, tmp_path):
    from tests.commands import ROOT

    folder = shutil.copytree(ROOT / "tests" / "saved_runs" / "format-2", tmp_path / "run")
    path = folder / "purejaxppo.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entry))
    with pytest.raises(ValueError, match=r"purejaxppo.json is damaged"):
        resume(folder)
