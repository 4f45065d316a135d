import numpy as np
import pytest

from purejaxppo import Config, plot
from purejaxppo.experiments.saving.folder import Manifest, write_run
from tests.helpers import assert_close


def written(folder, rows, env="CartPole-v1"):
    write_run(folder, Config(env=env), Manifest(seed=0, seeds=1, own_parts=[]))
    lines = ["seed,step,episode_return,episode_count,diverged", *rows]
    (folder / "metrics.csv").write_text("\n".join(lines) + "\n0,99")  # the last is being written
    return folder


def test_a_curve_is_the_interquartile_mean_in_its_band(tmp_path):
    scores = {10: [0, 1, 3, 100], 20: [4, 4, 4, 4]}
    rows = [
        f"{i},{step},{x},1,{int(i == 3)}" for step in scores for i, x in enumerate(scores[step])
    ]
    (axes,) = plot(written(tmp_path / "a", rows)).axes
    assert_close(axes.lines[0].get_xydata(), [[10, 2], [20, 4]])
    band = axes.collections[0].get_paths()[0].vertices
    assert band[band[:, 0] == 10, 1].min() < 2 < band[band[:, 0] == 10, 1].max()
    assert set(band[band[:, 0] == 20, 1]) == {4}
    assert axes.get_legend().texts[0].get_text() == "a (4 seeds, 1 diverged)"


def test_long_runs_are_averaged_by_episode_and_a_gap_is_never_zero(tmp_path):
    cycle = ["10,3", "nan,0", "50,1"]
    rows = [f"0,{step + 1},{cycle[step % 3]},0" for step in range(300)]
    steps, values = plot(written(tmp_path / "a", rows)).axes[0].lines[0].get_data()
    assert_close(values, np.full(100, 20))
    assert steps[-1] == 300


def test_runs_are_compared_in_a_panel_for_each_environment_under_their_own_names(tmp_path):
    names = {"_a $\\bad$": "CartPole-v1", "b": "CartPole-v1", "c": "Pendulum-v1"}
    folders = [written(tmp_path / name, ["0,1,2,1,0"], env) for name, env in names.items()]
    first, second = plot(*folders, out=tmp_path / "curves.SVG").axes
    assert (len(first.get_legend().texts), second.get_title()) == (2, "Pendulum-v1")
    assert (tmp_path / "curves.SVG").read_text().startswith("<?xml")


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        ([], {}, "no rows yet"),
        (["0,1,nan,0,0"], {}, "no value of episode_return"),
        (["0,1,2,1,0"], {"metric": "episode_retrun"}, "Did you mean 'episode_return'"),
        (["0,1,2,1,0"], {"out": "curves"}, "must end in a format"),
    ],
)
def test_mistakes(tmp_path, rows, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        plot(written(tmp_path, rows), **arguments)


def test_folders_in_a_list_are_refused(tmp_path):
    with pytest.raises(ValueError, match="the path of one folder"):
        plot([tmp_path, tmp_path])
