"""The sides of a comparison run apart, and are held to equal work."""

import pytest

from benchmarks.common import workload
from benchmarks.side_rltools import check_blas, macros
from benchmarks.sides import check_equal_work, ratios, run_sides

OURS = {"env_steps": 1024, "gradient_steps": 32, "jax": "0.10.2", "device": "cpu"}


def test_a_peer_outside_jax_may_run_shorter_at_the_same_rate():
    check_equal_work(OURS, {"env_steps": 512, "gradient_steps": 16})


@pytest.mark.parametrize(
    "theirs",
    [
        {"env_steps": 1024, "gradient_steps": 16},
        OURS | {"env_steps": 512, "gradient_steps": 16},
        OURS | {"jax": "0.11.2"},
    ],
)
def test_unequal_work_is_refused(theirs):
    with pytest.raises(SystemExit, match="Not comparable"):
        check_equal_work(OURS, theirs)


def test_a_ratio_is_taken_within_a_round():
    assert ratios({"speeds": [2, 9]}, {"speeds": [1, 3]}) == [2, 3]


def test_rltools_is_given_the_work_of_its_benchmark_and_no_other():
    settings = workload("pendulum")[0]
    expected = {"TOTAL_TIMESTEPS=307200", "NUM_MINIBATCHES=16", "UPDATE_EPOCHS=2", "WIDTH=64"}
    assert {f"-DOUR_{x}" for x in expected} < set(macros(settings))
    with pytest.raises(ValueError, match="one width"):
        macros(settings | {"critic_hidden": [32, 32]})


def test_rltools_without_blas_is_refused(tmp_path):
    program = tmp_path / "program"
    program.write_bytes(b"\0cblas_sgemm\0")
    check_blas(program)
    program.write_bytes(b"\0malloc\0")
    with pytest.raises(RuntimeError, match="cblas_sgemm"):
        check_blas(program)


def test_a_side_imports_the_checkout_that_it_is_given(tmp_path):
    (tmp_path / "purejaxppo").mkdir()
    (tmp_path / "purejaxppo" / "__init__.py").write_text("raise SystemExit('the other one')")
    with pytest.raises(SystemExit, match="purejaxppo failed:\nthe other one"):
        run_sides([("purejaxppo", {"rounds": 1, "checkout": str(tmp_path)})])


@pytest.mark.slow
def test_our_side_counts_the_work_that_it_did():
    job = {"settings": workload("cartpole", 3)[0], "seeds": 2, "rounds": 2, "score": False}
    (found,) = run_sides([("purejaxppo", job | {"cached": True})])
    assert (found["env_steps"], found["gradient_steps"]) == (2 * 3 * 512, 2 * 3 * 16)
    assert len(found["speeds"]) == 2
