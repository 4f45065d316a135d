import io

import numpy as np
import pandas as pd
import pytest

from purejaxppo import Config, plot, table
from purejaxppo.cli.parser import parse
from purejaxppo.experiments.saving.folder import Manifest, write_run
from tests.helpers import assert_close


def written(folder, rows, env="CartPole-v1", **settings):
    write_run(folder, Config(env=env, **settings), Manifest(seed=0, seeds=1, own_parts=[]))
    lines = ["seed,step,episode_return,episode_count,diverged", *rows]
    (folder / "metrics.csv").write_text("\n".join(lines) + "\n0,99")  # the last is being written
    return folder


def test_a_curve_is_the_interquartile_mean_in_its_band(tmp_path):
    scores = {10: [0, 1, 3, 100], 20: [4, 4, 4, 4]}
    rows = [
        f"{i},{step},{x},1,{int(i == 3)}" for step in scores for i, x in enumerate(scores[step])
    ]
    (axes,) = (figure := plot(written(tmp_path / "a", rows))).axes
    assert_close(axes.lines[0].get_xydata(), [[10, 2], [20, 4]])
    band = axes.collections[0].get_paths()[0].vertices
    assert band[band[:, 0] == 10, 1].min() < 2 < band[band[:, 0] == 10, 1].max()
    assert set(band[band[:, 0] == 20, 1]) == {4}
    assert figure.legends[0].texts[0].get_text() == "a (4 seeds, 1 diverged)"


def test_long_runs_are_averaged_by_episode_and_a_gap_is_never_zero(tmp_path):
    cycle = ["10,3", "nan,0", "50,1"]
    rows = [f"0,{step + 1},{cycle[step % 3]},0" for step in range(300)]
    steps, values = plot(written(tmp_path / "a", rows)).axes[0].lines[0].get_data()
    assert_close(values, np.full(100, 20))
    assert steps[-1] == 300


def test_runs_are_compared_in_a_panel_for_each_environment_under_their_own_names(tmp_path):
    names = {"_a $\\bad$": "CartPole-v1", "b": "CartPole-v1", "c": "Pendulum-v1"}
    folders = [written(tmp_path / name, ["0,1,2,1,0"], env) for name, env in names.items()]
    figure = plot(*folders, out=tmp_path / "curves.SVG")
    assert (len(figure.legends[0].texts), figure.axes[1].get_title()) == (3, "Pendulum-v1")
    assert (tmp_path / "curves.SVG").read_text().startswith("<?xml")


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        ([], {}, "no rows yet"),
        (["0,1,nan,0,0"], {}, "no value of episode_return"),
        (["0,1,2,1,0"], {"metric": "episode_retrun"}, "Did you mean 'episode_return'"),
        (["0,1,2,1,0"], {"metric": ["diverged", "episode_retrun"]}, "Did you mean 'episode_ret"),
        (["0,1,2,1,0"], {"metric": ["diverged", "score"]}, "metric 'score'"),
        (["0,1,2,1,0"], {"metric": "reward_*"}, r"metric 'reward_\*'"),
        (["0,1,2,1,0"], {"metric": [1, 2]}, "a list of names"),
        (["0,1,2,1,0"], {"metric": "episode_*", "kind": "profile"}, "'profile' takes one metric"),
        (["0,1,2,1,0"], {"out": "curves"}, "must end in a format"),
        (["0,1,2,1,0"], {"labels": ["a", "b"]}, "needs 1 texts"),
        (["0,1,2,1,0"], {"size": (1, 3)}, "from 2 to 50 inches"),
        (["0,1,2,1,0"], {"smooth": 101}, "smooth=101"),
        (["0,1,2,1,0"], {"kind": "sensitivity"}, "differ in no setting"),
        (["0,1,2,1,0"], {"kind": "intervals", "step": 2}, "none after 1"),
        (["0,1,2,1,0"], {"kind": "intervals", "metric": "score"}, "ended with an evaluation"),
        (["0,1,2,1,0"], {"kind": "profile", "ranges": {"CartPole-v1": (1, 1)}}, "two different"),
    ],
)
def test_mistakes(tmp_path, rows, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        plot(written(tmp_path, rows), **arguments)


def with_columns(folder, columns, env="CartPole-v1", **settings):
    """Two updates, in which each column has one value."""
    values = ",".join(map(str, columns.values()))
    header = ",".join(["seed,step,episode_count,diverged", *columns])
    written(folder, [], env, **settings)
    (folder / "metrics.csv").write_text(f"{header}\n0,1,1,0,{values}\n0,2,1,0,{values}\n")
    return folder


def levels(figure):
    return [[line.get_ydata()[0] for line in axes.lines] for axes in figure.axes]


def test_several_metrics_share_a_panel_for_each_run_and_keep_their_colours(tmp_path):
    speed, cost, alive = (f"episode_info/reward_{x}" for x in ("speed", "cost", "alive"))
    folders = [
        with_columns(tmp_path / "a", {speed: 1, cost: -2, "info/reward_cost": 9}, lr=0.1),
        with_columns(tmp_path / "b", {speed: 30, cost: -40}, lr=0.2),
        with_columns(tmp_path / "c", {alive: 5, cost: -6}, "Pendulum-v1", lr=0.1),
    ]
    figure = plot(*folders, metric="reward_*")
    assert levels(figure) == [[1, -2], [30, -40], [-6, 5]]
    first, second, third = figure.axes
    assert (second.get_title(), first.get_ylabel()) == ("CartPole-v1: lr=0.2", "episode info")
    assert first.get_ylim() == second.get_ylim() != third.get_ylim()
    assert first.get_ylim()[0] < -40
    (legend,) = figure.legends
    assert [x.get_text() for x in legend.texts] == ["reward_speed", "reward_cost", "reward_alive"]
    assert [x.get_color() for x in third.lines] == [x.get_color() for x in legend.get_lines()[1:]]

    with pytest.warns(UserWarning, match="b were saved without info/reward_cost"):
        figure = plot(*folders[:2], metric=["info/reward_cost", "reward_cost"])
    assert levels(figure) == [[9, -2], [-40]]
    assert [x.get_text() for x in figure.legends[0].texts] == ["info/reward_cost", cost]
    assert "| 30.0 |" in table(*folders[:2], metric="reward_speed")
    assert levels(plot(folders[0], metric="*_cost")) == [[-2]]
    with pytest.raises(ValueError, match="A table takes one metric"):
        table(*folders, metric="reward_*")


def test_the_share_of_terminations_is_averaged_by_episode(tmp_path):
    folder = written(tmp_path, [])
    rows = [f"0,{step + 1},{('3,1', '1,0')[step % 2]},0\n" for step in range(200)]
    header = "seed,step,episode_count,terminated_fraction,diverged\n"
    (folder / "metrics.csv").write_text("".join([header, *rows]))
    assert levels(plot(folder, metric="terminated_fraction")) == [[0.75]]


@pytest.mark.parametrize(
    ("words", "metric", "folders"),
    [
        ("a b --metric x y", "x y", "a b"),
        ("--metric x a b", "x", "a b"),
        ("--metric x y a b --smooth 2", "x y", "a b"),
        ("--metric x y --smooth 2 a", "x y", "a"),
        ("--metric a b", "a", "b"),
        ("--metric x missing", "x", "missing"),
    ],
)
def test_folders_may_follow_the_metrics(words, metric, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / name).mkdir()
    args = parse(["plot", *words.split()])
    assert (args.metric, args.folders) == (metric.split(), folders.split())


@pytest.mark.parametrize("words", ["plot", "table --metric x"])
def test_a_folder_is_needed(words, capsys):
    with pytest.raises(SystemExit):
        parse(words.split())
    assert "required: DIR" in capsys.readouterr().err


def test_folders_in_a_list_are_refused(tmp_path):
    with pytest.raises(ValueError, match="the path of one folder"):
        plot([tmp_path, tmp_path])


def ramp(folder, every, last, slope=1, seeds=1, **settings):
    """Seed i has returned `slope * step + i`."""
    steps = range(every, last + 1, every)
    rows = [f"{i},{step},{slope * step + i},1,0" for step in steps for i in range(seeds)]
    return written(folder, rows, **settings)


def legend(figure):
    (only,) = figure.legends
    return [text.get_text() for text in only.texts]


def test_unlike_runs_are_compared_at_the_same_steps_and_never_beyond_their_own(tmp_path):
    runs = ramp(tmp_path / "a", 10, 90_000), ramp(tmp_path / "b", 50, 2000, lr=0.5)
    long, short = (dict(line.get_xydata()) for line in plot(*runs).axes[0].lines)
    assert (max(long), list(short)) == (90_000, [900, 1800, 2000])
    # Each logs a stretch's last step, which lies half a stretch above the mean.
    assert_close(np.array([short[step] - long[step] for step in short]), [20] * 3)
    assert table(*runs).splitlines() == [
        "| episode_return | CartPole-v1 at 2,000 steps, in training |",
        "| --- | ---: |",
        "| lr=0.001 | 1,805 |",  # the means over the last fifth
        "| lr=0.5 | 1,825 |",
    ]
    assert "| lr=0.5 | 150 |" in table(*runs, step=150)
    smooth = plot(runs[1], smooth=3).axes[0].lines[0].get_ydata()
    assert_close(smooth[:4], [50, 75, 100, 150])


def test_a_run_that_went_on_is_no_worse_for_it(tmp_path):
    runs = ramp(tmp_path / "a", 10, 1000), ramp(tmp_path / "b", 10, 300_000)
    assert table(*runs).splitlines()[2:] == ["| a | 905 |", "| b | 905 |"]
    assert "| b | 299,505 |" in table(runs[1], labels=["b"])  # over the last 100 episodes


def test_a_game_is_shown_by_its_evaluations(tmp_path):
    write_run(tmp_path, Config(env="pgx/hex"), Manifest(seed=0, seeds=1, own_parts=[]))
    rows = "0,1,0,1,0,nan", "0,2,0,1,0,0.25", "0,3,0,1,0,nan", "0,4,0,1,0,0.75", "0,5,0,1,0,nan"
    header = "seed,step,episode_return,episode_count,diverged,eval_return"
    (tmp_path / "metrics.csv").write_text("\n".join([header, *rows, ""]))
    assert_close(plot(tmp_path).axes[0].lines[0].get_xydata(), [[2, 0.25], [4, 0.75]])
    assert table(tmp_path, step=3).endswith("| 0.500 |\n")


def test_labels_say_what_differs_and_one_method_keeps_its_colour(tmp_path):
    def labels(*changes):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        runs = [ramp(folder / name, 1, 2, **x) for name, x in zip("abcd", changes, strict=False)]
        return legend(figure := plot(*runs)), figure

    other = {"env": "gymnax/Pendulum-v1", "gamma": 0.9}
    texts, figure = labels({}, {"rnn": "gru"}, other | {"rnn": "gru"}, other)
    assert texts == ["rnn=None", "rnn=gru"]
    first, second = ([line.get_color() for line in axes.lines] for axes in figure.axes)
    assert first == second[::-1] != second
    assert labels({"lr": 0.10001}, {"lr": 0.10002})[0] == ["lr=0.10001", "lr=0.10002"]
    assert labels({}, {}, {"env_params": {"g": 2}})[0] == ["a: g=default", "b: g=default", "g=2"]
    curious = {"extensions": {"RND": {"coef": 2.0}}}
    assert labels({}, curious)[0] == ["extensions=none", "extensions=RND, rnd.coef=2"]
    assert labels({}, {"lr": 1, "gamma": 1, "vf_coef": 1, "ent_coef": 1})[0] == ["a", "b"]
    assert labels({}, {"total_timesteps": 9999})[0] == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["curves", "sensitivity", "profile", "intervals"])
@pytest.mark.parametrize("size", [None, (6.5, 4)])
def test_twelve_settings_are_told_apart_and_the_legend_is_clear_of_the_data(kind, size, tmp_path):
    runs = [
        ramp(tmp_path / f"{env}{i}", 1, 3, i, seeds=2, env=env, lr=i % 4 / 10, gamma=i // 4 / 4)
        for env in ("CartPole-v1", "Acrobot-v1")
        for i in range(12)
    ]
    figure = plot(*runs, kind=kind, size=size, out=tmp_path / "figure.pdf")
    assert b"/Type3" not in (tmp_path / "figure.pdf").read_bytes()
    assert size is None or tuple(figure.get_size_inches()) == size
    if kind == "intervals":
        assert len(figure.axes[0].get_yticklabels()) == 12
        return
    figure.canvas.draw()
    (only,) = figure.legends
    looks = {(x.get_color(), x.get_linestyle(), x.get_marker()) for x in only.legend_handles}
    box = only.get_window_extent()
    assert len(looks) == 12
    assert 0 <= box.x0 < box.x1 <= figure.bbox.width
    assert not any(box.overlaps(axes.get_tightbbox()) for axes in figure.axes)


def test_scores_are_pooled_on_one_scale(tmp_path):
    runs = [
        ramp(tmp_path / f"{env}{lr}", 1, 1, slope, env=env, lr=lr)
        for env, slopes in {"CartPole-v1": (0, 100), "Acrobot-v1": (-3, -5)}.items()
        for lr, slope in zip((0.1, 0.2), slopes, strict=True)
    ]
    ranges = {"CartPole-v1": (0, 50), "Acrobot-v1": (-5, -1)}
    figure = plot(*runs, kind="intervals", ranges=ranges)
    marks = {
        axes.get_title(): [line.get_segments()[0][0, 0] for line in axes.collections]
        for axes in figure.axes
    }
    assert marks == {"IQM": [0.25, 1], "mean": [0.25, 1], "optimality gap": [0.75, 0.5]}
    line = plot(*runs, kind="profile").axes[0].lines[0]
    assert_close(np.interp([-0.01, 0.5, 1.01], *line.get_data()), [1, 0.5, 0])
    with pytest.raises(ValueError, match="has no run in Acrobot-v1"):
        plot(*runs[:3], kind="profile")
    assert table(*runs[:3]).endswith("| lr=0.2 | 100 |  |\n")


def test_text_stays_text_in_every_format(tmp_path):
    run, label = ramp(tmp_path / "a", 1, 2, -1, seeds=2), "=[a_b|\\x{%}$<i>*\n_c"
    assert table(run, labels=[label]).splitlines()[2] == (
        r"| =\[a_b\|\\x{%}\$\<i\>\* \_c | -1.50 (-2.00 to -1.00) |"
    )
    assert table(run, labels=[label], out=tmp_path / "t.tex").splitlines()[4] == (
        r"={[}a\_b\textbar{}\textbackslash{}x\{\%\}\$\textless{}i\textgreater{}{*} \_c"
        r" & $-$1.50 ($-$2.00 to $-$1.00) \\"
    )
    (row,) = pd.read_csv(io.StringIO(table(run, labels=[label], format="csv"))).to_numpy()
    assert row.tolist() == [f"'{label}", -1.5, -2, -1, 2, 0, 2, "in training"]


def test_a_few_drawn_rates_lie_on_a_log_axis(tmp_path):
    rates = [0.000638513, 0.00021734, 0.00091177, 0.00044203]
    runs = [ramp(tmp_path / str(i), 10, 100, lr=x) for i, x in enumerate(rates)]
    (axes,) = plot(*runs, kind="sensitivity").axes
    assert axes.get_xscale() == "log"
    assert sorted(axes.lines[0].get_xdata()) == sorted(rates)


def test_a_table_is_never_written_under_another_formats_name(tmp_path):
    with pytest.raises(ValueError, match=r"\.md, \.csv or \.tex"):
        table(ramp(tmp_path / "a", 10, 100), out=tmp_path / "table.xlsx")
