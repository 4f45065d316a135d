"""Checkpoints: nothing is lost, whatever happened to the run or its folder."""

import json
import shutil
from pathlib import Path
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

from purejaxppo import Agent, load_policy, make_learner, plot, resume, run
from purejaxppo.arrays import filled, flattened
from purejaxppo.experiments.logs.table import Table
from purejaxppo.experiments.saving import checkpoints
from purejaxppo.experiments.saving.folder import FORMAT
from tests.commands import ROOT, assert_same_run, contents, kept, python, table
from tests.helpers import KEY, assert_close, assert_same, distance, small
from tests.kernels.test_kernels import Noise
from tests.toys import SPACES, Everything, Walk

pytestmark = pytest.mark.slow

CFG = small(10, normalize_obs=True, normalize_reward=True, eval_every=2, eval_episodes=4)


class Small(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, param_dtype=jnp.bfloat16)(x)


@struct.dataclass
class Upgraded(Walk):
    """The same walk, with a key and an empty array in its state, and a new parameter."""

    gust: float = 0.0

    def reset(self, key):
        x, first = super().reset(key)
        return {"../x": x, "key": key, "none": jnp.zeros(0)}, first

    def step(self, key, state, action):
        x, now = super().step(state["key"], state["../x"] + self.gust, action)
        return state | {"../x": x, "key": key}, now


def at_five(state, metrics):
    return state.update == 5


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    run(CFG, env=Walk(), out=root / "whole", checkpoint_every=1)
    run(CFG, env=Walk(), out=root / "half", checkpoint_every=1, callbacks=[at_five])
    return root


@pytest.fixture
def half(runs, tmp_path):
    return shutil.copytree(runs / "half", tmp_path / "a copy, moved")


@pytest.mark.newest
def test_five_updates_and_five_more_are_ten(runs, half):
    assert kept(half) == [3, 4, 5]
    resume(half, env=Walk())
    assert_same_run(half, runs / "whole")
    assert kept(half) == [8, 9, 10]


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"rnn": "lstm", "torso": "cnn"}, {"env": Everything(num_agents=2)}),
        (
            {"rnn": "gru", "torso": "cnn", "layer_norm": True, "action_dist": "tanh"}
            | {"kernels": "native", "extensions": [{"RND": {}}]},
            {"env": Noise(SPACES["box"], "sparse", (5, 5, 2))},
        ),
        ({"algorithm": "trpo", "normalize_value": True}, {"env": Everything(kind="box")}),
        ({"critic_lr": 0.01, "adaptive_kl": 0.01, "stagger_starts": True}, {"env": Everything()}),
        (
            {"hidden": ()},
            {"env": Upgraded(), "optimizer": optax.lion, "agent": Agent(actor=Small())},
        ),
        pytest.param(
            {"env": "inverted_pendulum", "env_params": {"backend": "spring"}},
            {},
            marks=pytest.mark.long,
        ),
    ],
    ids=["memory", "native layers", "trpo", "two rates", "own parts", "brax"],
)
def test_the_same_under_every_kind_of_state(tmp_path, settings, parts):
    cfg = CFG.replace(**settings)
    whole = run(cfg, out=tmp_path / "whole", **parts)
    run(cfg, out=tmp_path / "half", checkpoint_every=5, callbacks=[at_five], **parts)
    resume(tmp_path / "half", **parts)
    assert_same_run(tmp_path / "half", tmp_path / "whole")
    assert_same(load_policy(tmp_path / "half", agent=parts.get("agent")), whole.policy)


def test_a_run_goes_on_under_the_other_kernels(runs, half, capsys):
    resume(half, env=Walk(), kernels="xla", callbacks=[lambda state, _: state.update == 7])
    assert "kernels     XLA" in capsys.readouterr().out
    found = resume(half, env=Walk(), kernels="native")
    assert_close(found.policy, load_policy(runs / "whole"))
    assert kept(half)[-1] == 10


def test_a_checkpoint_names_adams_moments_as_the_parameters(runs):
    arrays = checkpoints.latest(runs / "whole").arrays
    path = "actor.torso.Dense_0.kernel"
    assert arrays[f"state.rule_state.optimizer.lr.0.mu.{path}"].shape == (1, 3, 16)
    assert arrays[f"state.params.{path}"].shape == (1, 3, 16)
    assert arrays["state.episodes.instances.current.time"].shape == (1, 4)


@pytest.mark.parametrize("num_envs", [4, 64])
def test_the_saved_form_loses_nothing(num_envs):
    learner = make_learner(small(num_envs=num_envs, critic_lr=0.1), env=Upgraded())
    state = jax.jit(lambda key: learner.step(learner.init(key))[0])(KEY)
    assert not any("/" in name for name in flattened(state))
    back = filled(state, flattened(state))
    assert_same(flattened(back), flattened(state))


def largest_file(folder):
    return max((x for x in folder.rglob("*") if x.is_file()), key=lambda x: x.stat().st_size)


def flip_bits(checkpoint):
    for path in checkpoint.glob("**/d/*"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)


DAMAGE = {
    "bits": flip_bits,
    "cut": lambda checkpoint: largest_file(checkpoint).write_bytes(b"half"),
    "header": lambda checkpoint: (checkpoint / "header.json").write_text("{"),
    "settings": lambda checkpoint: (checkpoint / "header.json").write_text(
        (checkpoint / "header.json").read_text().replace("0.99", "0.98")
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(half, damage):
    DAMAGE[damage](half / "checkpoints" / "5")
    with pytest.warns(UserWarning, match="update 5 is damaged.*goes on from update 4"):
        assert checkpoints.latest(half).update == 4
    assert len(list(half.glob("checkpoints/damaged-5-*"))) == 1


def test_one_wrong_bit_in_a_large_array_is_noticed(tmp_path):
    arrays = {"x": np.random.default_rng(0).integers(2**32, size=10_000, dtype=np.uint32)}
    checkpoints.save(tmp_path, checkpoints.Checkpoint(1, {}, arrays))
    assert_same(checkpoints.latest(tmp_path).arrays, arrays)
    data = bytearray(largest_file(tmp_path).read_bytes())
    data[20_000] ^= 1
    largest_file(tmp_path).write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        checkpoints.latest(tmp_path)


def test_the_logs_are_rewound_with_it_even_if_torn_and_saved_by_an_editor(runs, half):
    flip_bits(half / "checkpoints" / "5")
    text = (half / "metrics.csv").read_text() + "0,1"
    (half / "metrics.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    with next(half.glob("tensorboard/*/*")).open("ab") as events:
        events.write(b"torn")
    with pytest.warns(UserWarning, match="damaged"):
        resume(half, env=Walk())
    assert_same_run(half, runs / "whole")


def test_nothing_is_touched_if_all_are_damaged(half):
    for checkpoint in half.glob("checkpoints/*"):
        flip_bits(checkpoint)
    with pytest.raises(ValueError, match="Every checkpoint"):
        resume(half, env=Walk())
    assert (kept(half), len(table(half))) == ([3, 4, 5], 5)


@pytest.mark.parametrize("gone", ["checkpoints", "checkpoints/*"])
def test_a_trained_policy_without_a_checkpoint_is_not_trained_over(half, gone):
    for path in list(half.glob(gone)):
        shutil.rmtree(path)
    before = contents(half)
    with pytest.raises(ValueError, match=r"no checkpoint.*--init-policy"):
        resume(half, env=Walk())
    assert contents(half) == before


def test_a_run_that_dies_in_its_first_checkpoint_starts_again(runs, tmp_path):
    failing = mock.patch.object(checkpoints, "save", side_effect=OSError("no room"))
    with failing, pytest.raises(OSError, match="no room"):
        run(CFG, env=Walk(), out=tmp_path, checkpoint_every=1)
    resume(tmp_path, env=Walk())
    assert_same_run(tmp_path, runs / "whole")


def test_a_backslash_in_the_path_is_refused_and_is_no_damage(runs, half):
    moved = half.rename(half.with_name("back\\slash"))
    with pytest.raises(ValueError, match="no backslash"):
        resume(moved, env=Walk())
    resume(moved.rename(half), env=Walk())
    assert_same_run(half, runs / "whole")


@pytest.mark.parametrize("pattern", ["header.json", "manifest.ocdbt"])
def test_a_file_that_may_not_be_read_is_no_damage(half, pattern, monkeypatch):
    """Root may read any file, so the refusal is staged."""
    plain = Path.open

    def refusing(path, *args, **keywords):
        if path.match(pattern):
            raise PermissionError(13, "Permission denied", str(path))
        return plain(path, *args, **keywords)

    monkeypatch.setattr(Path, "open", refusing)
    with pytest.raises(PermissionError, match=pattern):
        checkpoints.latest(half)
    assert kept(half) == [3, 4, 5]


def test_the_zeros_that_a_power_cut_leaves_in_the_log_are_dropped(runs, half):
    with (half / "metrics.csv").open("ab") as file:
        file.write(bytes(200_000))
    resume(half, env=Walk())
    assert_same_run(half, runs / "whole")


@pytest.mark.parametrize("quoted", [True, False])
@pytest.mark.parametrize("name", ["info/a\rb", "info/a\r\rb\r"])
def test_a_carriage_return_in_a_figures_name_loses_no_row(tmp_path, name, quoted):
    path, columns = tmp_path / "metrics.csv", {name: np.ones((1, 2)), "info/z": np.ones((1, 2))}
    Table(path, [0], 0, 0).write(np.array([1, 2]), columns)
    if not quoted:  # as a release wrote it
        path.write_bytes(path.read_bytes().replace(b'"', b""))
    Table(path, [0], 2, 2).write(np.array([3, 4]), columns)
    assert table(tmp_path)[name].tolist() == [1] * 4


def test_a_policy_saved_with_64_bit_types_loads_without_them(tmp_path):
    with jax.enable_x64(True):
        wanted = run(small(), env=Walk(), out=tmp_path).policy
        assert wanted.env_params["drift"].dtype == jnp.float64
    assert_close(load_policy(tmp_path), jax.device_get(wanted))


def test_a_changed_environment_restarts_the_episodes_and_keeps_the_rest(half):
    before = checkpoints.latest(half).arrays
    with pytest.warns(UserWarning, match="episodes start anew"):
        state = resume(half, env=Upgraded(), total_timesteps=160).state
    assert state.episodes.instances.done.all()
    assert_same(state.params["actor"]["head"]["bias"], before["state.params.actor.head.bias"][0])
    assert optax.tree.get(state.rule_state, "count") == 5 * 4


def test_a_new_total_anneals_over_that_and_says_so(half, capsys):
    result = resume(half, env=Walk(), total_timesteps=640)
    assert_close(result.metrics.lr, [1e-3 * (1 - n / 20) for n in range(5, 20)], atol=1e-9)
    assert "anneals over the new one" in capsys.readouterr().out
    assert resume(half, env=Walk()).metrics is None  # the new total was kept, and is reached
    assert len(table(half)) == 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "its own env.*--env package.module:Name"),
        ({"env": Walk(), "optimizer": optax.sgd}, "without its own optimizer"),
        ({"env": Walk(), "total_timesteps": 64}, "already made 160 steps"),
        ({"env": Everything()}, "does not fit this environment"),
    ],
)
def test_a_mistaken_resume_changes_nothing(runs, half, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        resume(half, **arguments)
    assert_same_run(half, runs / "half")
    assert (half / "config.yaml").read_text() == (runs / "half" / "config.yaml").read_text()


def test_an_edited_config_is_not_silently_ignored(half):
    text = (half / "config.yaml").read_text()
    (half / "config.yaml").write_text(text.replace("gamma: 0.99", "gamma: 0.5"))
    with pytest.raises(ValueError, match=r"gamma=0\.5, but the run was trained with 0\.99"):
        resume(half, env=Walk())


def test_a_newer_format_is_refused(half):
    manifest = json.loads((half / "purejaxppo.json").read_text()) | {"format": FORMAT + 1}
    (half / "purejaxppo.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="newer purejaxppo"):
        resume(half, env=Walk())


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_policy_file_cannot_run_code(half):
    np.savez(half / "policy.npz", params=np.array([Planted(half / "ran")]))
    with pytest.raises(ValueError, match="damaged"):
        load_policy(half)
    assert not (half / "ran").exists()


def test_own_networks_are_asked_for(tmp_path):
    agent = Agent(actor=Small())
    policy = run(small(), env=Walk(), agent=agent, out=tmp_path).policy
    assert_same(load_policy(tmp_path, agent=agent), policy)
    with pytest.raises(ValueError, match=r"its own actor.*agent=Agent\(actor=\.\.\.\)"):
        load_policy(tmp_path)
    with pytest.raises(ValueError, match="does not fit these networks"):
        load_policy(tmp_path, agent=Agent(actor=nn.Dense(3)))
    with pytest.raises(ValueError, match="needs eval_every"):
        load_policy(tmp_path, agent=agent, best=True)


# Runs that releases have saved. They are never written again: a new format adds a folder.
SAVED = sorted((ROOT / "tests" / "saved_runs").glob("format-*"))


def test_there_is_a_saved_run_of_each_format():
    assert [path.name for path in SAVED] == [f"format-{n + 1}" for n in range(FORMAT)]


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.name)
def test_a_released_policy_acts_as_it_did_without_any_suite(saved):
    code = """
import json, sys
sys.modules["gymnax"] = sys.modules["brax"] = None
from purejaxppo import plot, load_policy
wanted = json.load(open(sys.argv[1] + "/expected.json"))
policies = [load_policy(sys.argv[1], seed=1, best=best) for best in (False, True)]
print(json.dumps([[float(p.act(obs)[0][0]) for obs in wanted["obs"]] for p in policies]))
"""
    done = python(code, saved)
    assert done.returncode == 0, done.stderr
    wanted = json.loads((saved / "expected.json").read_text())
    assert_close(np.array(json.loads(done.stdout)), [wanted["last"], wanted["best"]])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.name)
@pytest.mark.newest
def test_a_released_run_opens_whole_and_goes_on(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "run")
    last = checkpoints.latest(folder)
    opened = resume(folder, total_timesteps=last.update * 32)
    assert_same(opened.state.update, [last.update] * 2)
    assert_same(opened.state.key, last.arrays["state.key"])
    assert_same(opened.state.episodes.instances.current.time, [[24] * 4] * 2)
    assert_same(
        optax.tree.get(opened.state.rule_state.optimizer["lr"], "count"), [last.update * 4] * 2
    )

    later = resume(folder, total_timesteps=192)
    assert 0 < distance(later.policy.params, opened.policy.params) < 0.2
    assert table(folder).step.tolist() == [32 * n for n in range(1, 7) for _ in range(2)]
    if "actor_grad_norm" in table(saved):  # the older formats lack it
        return
    norms = table(folder).query("seed == 0").actor_grad_norm.to_numpy(np.float32)
    assert_same(norms, [*[np.nan] * last.update, *later.metrics.actor_grad_norm[0]], nan=True)
    lines = plot(folder, metric=["grad_norm", "actor_grad_norm"]).axes[0].lines
    assert [len(line.get_xdata()) for line in lines] == [6, 6 - last.update]
