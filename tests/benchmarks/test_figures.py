"""What the benchmarks count, keep and write. Nothing here depends on how long anything takes."""

import ctypes

import jax
import pytest

from benchmarks import kernels, page
from benchmarks.common import WORKLOADS, filled, shortened, workload
from benchmarks.flops import flops_of_a_step
from benchmarks.peak import multiply_add
from benchmarks.record import Record, bar, share_of_limit
from purejaxppo import Config, make_learner

FACTS = {"machine": "2 cores", "rounds": 3, "peak": 100e9}
DENSE = 64 * 64
HEADS = 64 * 2 + 64  # CartPole's two actions, and the value


@pytest.mark.parametrize(
    ("settings", "first", "rest"),
    [
        ({}, 2 * 4 * 64, 2 * DENSE + HEADS),
        ({"share_torso": True}, 4 * 64, DENSE + HEADS),
        ({"rnn": "gru"}, 2 * 4 * 64, 2 * (1 + 6) * DENSE + HEADS),
        ({"rnn": "lstm"}, 2 * 4 * 64, 2 * (1 + 8) * DENSE + HEADS),
        (
            {"env": "Breakout-MinAtar", "torso": "cnn"},
            2 * 8 * 8 * 36 * 16,
            2 * (8 * 8 * 16 * 64 + DENSE) + 64 * 3 + 64,
        ),
    ],
)
def test_flops_are_those_of_the_products(settings, first, rest):
    """One pass in the rollout, and three in each of 4 epochs, or two for the first layer."""
    cfg = Config(**{"env": "CartPole-v1", "hidden": (64, 64), "critic_hidden": None} | settings)
    params = jax.eval_shape(make_learner(cfg).init, jax.random.key(0)).params
    assert flops_of_a_step(cfg, params) == 2 * (9 * first + 13 * rest)


def test_the_loop_of_the_limit_does_the_work_that_it_counts():
    before, after = ctypes.c_float(), ctypes.c_float()
    assert multiply_add()(0, 1.0, 1.0, before) == 0
    flops = multiply_add()(100, 1.0, 1.0, after)
    assert flops == 2 * (after.value - before.value) > 0


def test_a_share_is_of_the_median_round_and_only_for_a_cpu():
    figures = {"device": "cpu", "speeds": [1e5, 2e5, 9e5], "flops": 250e3}
    assert share_of_limit(figures, 100e9) == "50%"
    assert share_of_limit(figures | {"sparse": True}, 100e9) == "50% †"
    assert share_of_limit(figures | {"device": "H100"}, 100e9) == ""


def test_every_workload_and_option_is_a_config():
    for name in WORKLOADS["workloads"]:
        assert Config(**workload(name, 2)[0]).num_updates == 2
    for case in kernels.CASES.values():
        assert Config(**shortened(case.settings, 2)).num_updates == 2


def test_a_row_that_is_measured_again_replaces_the_old_one(tmp_path):
    for place, value in [(1, "old"), (0, "first"), (1, "new")]:
        Record("speed", folder=tmp_path).add([place], {"row": value}, **FACTS)
    Record("speed", keep=False, folder=tmp_path).add([0], {"row": "trial"}, **FACTS)
    assert Record("speed", folder=tmp_path).markdown() == (
        "| row |\n| --- |\n| first |\n| new |\n\n"
        "Measured in 3 rounds on 2 cores. The limit was 100 GFLOP/s.\n"
    )


@pytest.fixture
def files(tmp_path):
    (tmp_path / "page.md").write_bytes(page.PAGE.read_bytes())
    return tmp_path, tmp_path / "page.md", tmp_path / "chart.png"


def keep(name, folder, **facts):
    cells = {"row": f"a row of {name}", "share of the limit": "50% †"}
    bars = [bar("a peer", name, [0.9, 1.2, 30], cells)]
    Record(name, folder=folder).add([0], cells, **FACTS | facts, bars=bars)


def test_the_page_has_a_place_for_every_table(files):
    folder, written, chart = files
    for name in page.TABLES:
        keep(name, folder)
    (folder / "start.md").write_text("a row of start\n", encoding="utf-8")
    assert page.write(*files) == []
    text = written.read_text(encoding="utf-8")
    assert all(text.count(f"a row of {name}") == 1 for name in (*page.TABLES, *page.PRINTED))
    assert chart.read_bytes().startswith(b"\x89PNG")
    page.write(*files)
    assert written.read_text(encoding="utf-8") == text


def test_tables_without_figures_stay_as_they_were(files):
    folder, written, chart = files
    with pytest.raises(SystemExit, match="has no figures"):
        page.write(*files)
    keep("options", folder)
    assert page.write(*files) == ["speed", "rltools", "gymnasium", "shapes", "start"]
    pages = (x.read_text(encoding="utf-8") for x in (written, page.PAGE))
    assert len({filled(text, "options", "") for text in pages}) == 1
    assert not chart.exists()


def test_figures_of_two_machines_are_refused(files):
    keep("speed", files[0])
    keep("options", files[0], machine="4 cores")
    with pytest.raises(SystemExit, match="several machines"):
        page.write(*files)
    assert files[1].read_bytes() == page.PAGE.read_bytes()
