"""A folder from someone else runs no code, sends nothing away, and changes nothing outside it."""

import json
import pickle
import shutil
from unittest import mock

import pytest

from purejaxppo import (
    evaluate,
    load_policy,
    load_sweep,
    plot,
    register_suite,
    resume,
    run,
    sweep,
)
from purejaxppo.cli.main import main
from purejaxppo.experiments.runs import recorder
from purejaxppo.experiments.saving.folder import Manifest, write_run
from tests.commands import contents
from tests.experiments.test_resume import Planted
from tests.helpers import KEY, small
from tests.toys import Walk

pytestmark = pytest.mark.slow

GIVEN = []  # the text that the suite got


def build(maps=None):
    GIVEN.append(maps)
    return Walk()


register_suite("theirs", {"Maze": build})
MAPS = {"size": 7, "paths": ["planted"]}
CFG = small(2, env="theirs/Maze", env_params={"maps": MAPS}, eval_episodes=2)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return run(CFG, out=tmp_path_factory.mktemp("saved"), checkpoint_every=1).folder


@pytest.fixture
def folder(saved, tmp_path):
    GIVEN.clear()
    return shutil.copytree(saved, tmp_path / "run")


def test_no_way_of_opening_a_run_gives_its_text_to_the_suite(folder, capsys):
    before = contents(folder)
    with pytest.raises(ValueError, match=r"maps=.*planted.*trust=True"):
        resume(folder)
    with pytest.raises(ValueError, match="trust=True"):
        evaluate(load_policy(folder), CFG.env, KEY)
    with mock.patch("signal.signal"), mock.patch("warnings.formatwarning"):
        assert [main([command, str(folder)]) for command in ("eval", "render")] == [2, 2]
    assert capsys.readouterr().err.count("--trust") == 2
    assert (GIVEN, contents(folder)) == ([], before)


def test_nor_the_text_that_only_its_evaluations_use(tmp_path):
    cfg = CFG.replace(env_params={}, eval_env_params={"maps": "planted"}, eval_every=1)
    write_run(tmp_path, cfg, Manifest(seed=0, seeds=1, own_parts=[]))
    GIVEN.clear()
    with pytest.raises(ValueError, match="trust=True"):
        resume(tmp_path)
    assert "planted" not in GIVEN


def test_what_is_trusted_reaches_the_suite(folder):
    assert resume(folder, trust=True, total_timesteps=96).updates == 3
    assert GIVEN[0]["paths"] == ["planted"]
    GIVEN.clear()
    evaluate(load_policy(folder, trust=True), CFG.env, KEY, num_episodes=2)
    assert GIVEN[0]["paths"] == ["planted"]


def test_jaxmarl_unpickles_nothing_for_a_folder(tmp_path):
    (tmp_path / "map_buffer_0").write_bytes(pickle.dumps(Planted(tmp_path / "ran")))
    maps = {"map_id": "Grid-Buffer", "map_params": {"map_size": [7, 7], "dir_path": str(tmp_path)}}
    cfg = small(env="jaxmarl/jaxnav", env_params=maps)
    write_run(tmp_path, cfg, Manifest(seed=0, seeds=1, own_parts=[]))
    with pytest.raises(ValueError, match="trust=True"):
        resume(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_sweeps_text_needs_trust_too(tmp_path):
    sweep(CFG.replace(env_params={}), grid={"env_params.maps": ["planted"]}, out=tmp_path)
    GIVEN.clear()
    opened = load_sweep(tmp_path)
    assert len(opened.runs()) == 1
    with pytest.raises(ValueError, match="trust=True"):
        _ = opened.best
    assert GIVEN == []
    assert load_sweep(tmp_path, trust=True).best.config.env_params == {"maps": "planted"}


@pytest.mark.parametrize(
    "name", [".lock", "metrics.csv", "tensorboard", "tensorboard/seed-0", "checkpoints", "wandb"]
)
def test_a_link_that_leads_out_is_refused(folder, tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    if (folder / name).exists():
        (folder / name).rename(outside / "target")
    (folder / name).symlink_to(outside / "target")
    before = contents(outside)
    with pytest.raises(ValueError, match="is a link that leads out"):
        resume(folder, trust=True, total_timesteps=96)
    assert contents(outside) == before


def test_a_link_in_place_of_a_file_that_is_replaced_is_not_followed(folder, tmp_path):
    (outside := tmp_path / "outside").write_text("mine")
    for name in (
        "curves.png",
        ".partial-curves.png",
        ".partial-policy.npz",
        ".partial-config.yaml",
    ):
        (folder / name).symlink_to(outside)
    (link := tmp_path / "link to the whole").symlink_to(folder)
    plot(link, out=link / "curves.png", metric="entropy")
    resume(link, trust=True, total_timesteps=96)
    assert outside.read_text() == "mine"
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_it_logs_to_weights_and_biases_only_when_asked(tmp_path, capsys):
    run(small(), env=Walk(), out=tmp_path)
    path, names = tmp_path / "purejaxppo.json", {"project": "theirs", "id": "0123abcd"}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"wandb": names}))
    with mock.patch.object(recorder, "Wandb") as client:
        resume(tmp_path, env=Walk())
        assert not client.called
        assert "add --wandb PROJECT" in capsys.readouterr().out
        resume(tmp_path, env=Walk(), wandb="mine")
    assert client.call_args.args[-1] == {"project": "mine", "id": "0123abcd"}
