"""When the native kernels run, and that XLA stands in for them everywhere else."""

import dataclasses
import itertools
import shutil
from typing import Any

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import struct

from purejaxppo import Config, load_config, make_learner, make_train
from purejaxppo.config.presets import presets
from purejaxppo.kernels import build, coverage, library, twins
from purejaxppo.kernels.coverage import CHOICES, ELSEWHERE, LOSS_SETTINGS, SHAPES, STEP_SETTINGS
from purejaxppo.speed import backend
from tests.commands import environment, python
from tests.helpers import KEY, assert_close, small
from tests.kernels.test_kernels import Noise
from tests.toys import SPACES, Everything, Walk

CFG = small(2, adam_eps=1e-2)


def kernels_in(text):
    return {name for name in ("forward", "epochs") if f"purejaxppo_{name}_" in text}


def program(cfg, **parts):
    return jax.jit(make_train(cfg, **parts)).lower(KEY).as_text()


def test_the_kernels_are_built_and_the_defaults_take_them():
    assert kernels_in(program(Config(), env=Walk())) == {"forward", "epochs"}
    assert not kernels_in(program(Config(kernels="xla"), env=Walk()))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in presets() if name.startswith("gymnax/")])
def test_gymnaxs_presets_take_them(name):
    assert str(make_learner(load_config(name)).kernels).startswith("native")


def test_each_setting_is_on_exactly_one_list_of_what_they_cover():
    lists = LOSS_SETTINGS, STEP_SETTINGS, SHAPES, CHOICES, ELSEWHERE
    assert sorted(itertools.chain(*lists)) == sorted(x.name for x in dataclasses.fields(Config))


def test_a_setting_on_no_list_takes_xla(monkeypatch):
    monkeypatch.setattr(coverage, "ELSEWHERE", set(ELSEWHERE) - {"gamma"})
    assert "do not cover gamma=0.99" in str(make_learner(small(), env=Walk()).kernels)


@pytest.mark.parametrize(
    ("settings", "parts", "cause"),
    [
        ({"algorithm": "trpo"}, {}, "algorithm='trpo'"),
        ({"rnn": "transformer"}, {}, "rnn='transformer'"),
        ({"torso": "cnn"}, {}, "torso='cnn' on anything but a single small grid"),
        ({"action_dist": "beta"}, {}, "action_dist='beta'"),
        ({"explore_coef": 0.1}, {}, "explore_coef"),
        ({"dtype": "bfloat16"}, {}, "dtype='bfloat16'"),
        ({}, {"optimizer": optax.sgd}, "your own optimizer"),
        ({}, {"extra_loss": lambda *_: (0.0, {})}, "your own extra_loss"),
        ({}, {"update_rule": (lambda _: (), lambda *_: ())}, "your own update_rule"),
    ],
)
def test_what_they_lack_takes_xla_and_is_named(settings, parts, cause):
    cfg, env = small(**settings), Everything(kind="box")
    reason = f"the native kernels do not cover {cause}"
    assert str(make_learner(cfg, env=env, **parts).kernels) == f"XLA, as {reason}"
    with pytest.raises(ValueError, match=reason):
        make_learner(cfg.replace(kernels="native"), env=env, **parts)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hidden": ()}, "no hidden layer"),
        ({"critic_hidden": (512, 512)}, "262,144 weights"),
        ({"hidden": (512,), "head_hidden": (512,)}, "262,144 weights"),
    ],
)
def test_auto_takes_xla_where_that_is_as_fast(settings, cause):
    assert cause in str(make_learner(small(**settings), env=Walk()).kernels)
    assert make_learner(small(**settings, kernels="native"), env=Walk()).kernels.library


def test_auto_counts_the_layer_after_a_convolution():
    cfg, env = small(torso="cnn", hidden=(64,)), Noise(SPACES["box"], shape=(30, 30, 1))
    assert "after the convolution" in str(make_learner(cfg, env=env).kernels)
    assert make_learner(cfg.replace(hidden=(32,)), env=env).kernels.library


def test_no_file_that_they_copy_was_edited_alone():
    assert not twins.edited(), f"Make the edit in kernels/cpp/ too, and run `{twins.RECORDING}`."
    for name in twins.fingerprints():
        assert "kernels/twins.py" in (twins.PACKAGE / name).read_text("utf-8"), name


def test_an_edit_of_the_loss_counts(tmp_path):
    copy = shutil.copytree(twins.PACKAGE, tmp_path / "purejaxppo")
    loss = copy / "algorithms" / "loss.py"
    loss.write_text(loss.read_text("utf-8").replace("0.5 * jnp.square(error)", "error"), "utf-8")
    code = "import purejaxppo as p; print(p.make_learner(p.Config(env='CartPole-v1')).kernels)"
    said = python(code, cwd=tmp_path, env=environment(PYTHONPATH=str(tmp_path)), check=True).stdout
    assert "XLA, as the native kernels would ignore the edit of algorithms/loss.py" in said


@struct.dataclass
class Adding:
    """An extension with one parameter, whose loss and metrics come from a function."""

    term: Any = struct.field(pytree_node=False)

    def init(self, key, rollout, policy):
        return jnp.ones(()), ()

    def loss(self, params, state, batch, outputs, key, policy):
        return self.term(params, batch, outputs, policy)


@pytest.mark.parametrize(
    ("term", "native"),
    [
        (lambda own, batch, *_: (own * batch.value.mean(), {"own": own}), True),
        (lambda own, _, outputs, __: (own * outputs.value.mean(), {}), False),
        (lambda own, _, outputs, __: (own * jax.lax.stop_gradient(outputs.value).sum(), {}), False),
        (lambda own, _, outputs, __: (own, {"entropy_too": outputs.dist.entropy().mean()}), False),
    ],
)
def test_an_extensions_loss_takes_xla_only_if_it_reads_the_agent(term, native):
    parts = {"env": Walk(), "extensions": {"mine": Adding(term)}}
    assert bool(make_learner(CFG, **parts).kernels.library) == native
    if not native:
        with pytest.raises(ValueError, match="the loss of mine, which reads the agent"):
            make_learner(CFG.replace(kernels="native"), **parts)


def test_an_accelerator_takes_xla(monkeypatch):
    monkeypatch.setattr(backend, "is_cpu", lambda: False)
    assert not kernels_in(program(CFG, env=Walk()))


def test_a_build_of_other_sources_is_never_loaded(tmp_path, monkeypatch):
    (tmp_path / "handlers.cc").write_text("// changed")
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    monkeypatch.setattr(library, "usable", library.usable.__wrapped__)
    assert "are not built" in str(make_learner(CFG, env=Walk()).kernels)


@pytest.mark.slow
@pytest.mark.next
def test_a_program_for_another_platform_or_process_holds_no_kernel():
    train = jax.jit(make_train(CFG, env=Walk()))
    assert not kernels_in(train.trace(KEY).lower(lowering_platforms=("cuda",)).as_text())
    exported = jax.export.export(jax.jit(lambda key: train(key).state.params))(KEY)
    assert not kernels_in(exported.mlir_module())
    assert_close(exported.call(KEY), train(KEY).state.params)


@pytest.mark.slow
@pytest.mark.next
@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_training_has_the_derivatives_of_its_definition(derivative):
    def slopes(kernels):
        train = make_train(CFG.replace(kernels=kernels), env=Walk(action_space=SPACES["box"]))
        size = derivative(lambda lr: optax.tree.norm(train(KEY, lr=lr).state.params))
        return jax.jit(jax.vmap(size))(jnp.array([1e-3, 1e-2]))

    wanted = slopes("xla")
    assert jnp.abs(wanted).min() > 0.01
    assert_close(slopes("native"), wanted, rtol=1e-3)


@pytest.mark.slow
def test_they_run_without_jit():
    learner = make_learner(small(num_steps=2, adam_eps=1e-2), env=Walk())
    state, rollout = jax.jit(lambda key: learner.collect(learner.init(key)))(KEY)
    with jax.disable_jit():
        found = learner.update(state, rollout)
    assert_close(found, jax.jit(learner.update)(state, rollout))


def test_of_a_build_that_partly_failed_what_loads_is_used(tmp_path):
    first = build.INSTRUCTION_SETS[0]
    build.library_path(first, tmp_path).symlink_to(build.library_path(first))
    build.library_path(build.INSTRUCTION_SETS[-1], tmp_path).touch()
    assert [x.name for x in library.usable(tmp_path)] == [first.name]
