"""Real environments, with medians over seeds and thresholds that a broken learner misses."""

import pytest

from benchmarks.learning import RUNS, scores

pytestmark = pytest.mark.optimised
IN_CI = ("cartpole", "cartpole-bfloat16")


def cases():
    for name, run in RUNS.items():
        if run.target is not None:
            yield pytest.param(name, marks=() if name in IN_CI else pytest.mark.long)


@pytest.mark.parametrize("name", list(cases()))
def test_the_target_is_reached(name):
    assert scores(RUNS[name], seeds=4).median >= RUNS[name].target


@pytest.mark.long
def test_memory_chain_needs_a_memory():
    assert scores(RUNS["memory-none"], seeds=4).median < 0.3


@pytest.mark.long
def test_the_convolution_beats_the_mlp_on_breakout():
    cnn, mlp = (scores(RUNS[name], seeds=2).median for name in ("breakout-cnn", "breakout-mlp"))
    assert cnn > mlp
