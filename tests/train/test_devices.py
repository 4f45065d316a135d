"""One run over several devices, and over several processes."""

import contextlib
import os
import signal
import socket

import pytest

from purejaxppo import Config, load_config, make_train
from tests.commands import (
    ROOT,
    SMALL,
    WALK,
    assert_same_run,
    cli,
    environment,
    kept,
    python,
    rows_written,
    started,
    table,
    wait_for,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("marks", [pytest.param("not slow", marks=pytest.mark.optimised), "slow"])
def test_on_four_devices(marks):
    code = "import pytest, sys; sys.exit(pytest.main(sys.argv[1:]))"
    four = environment(JAX_NUM_CPU_DEVICES="4")
    done = python(code, "tests/train/on_devices.py", "-m", marks, env=four, cwd=ROOT, timeout=1800)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"num_devices": 3}, "must divide num_envs=16"),
        ({"num_devices": 4, "rnn": "gru"}, "each of num_devices=4 has of the sequences"),
        ({"num_devices": 2**10, "num_envs": 2**10}, "JAX_NUM_CPU_DEVICES=1024"),
    ],
)
def test_mistakes(settings, cause):
    with pytest.raises(ValueError, match=cause):
        make_train(Config(env="CartPole-v1", **settings))


TRAIN = ["train", WALK, *SMALL, "--total-timesteps", 32 * 200, "--eval-every", 30]


@contextlib.contextmanager
def two_processes(*args, slurm=False):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"127.0.0.1:{port}"

    def one(number):
        shared = os.path.join(os.environ["XDG_CACHE_HOME"], "hosts")
        local = {"JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_COMPILATION_CACHE_DIR": shared}
        if not slurm:
            place = ["--coordinator", address, "--num-processes", 2, "--process-id", number]
            return started(*args, *place, env=environment(**local))
        job = {
            "JOB_ID": 1,
            "STEP_NODELIST": "127.0.0.1",
            "NTASKS": 2,
            "PROCID": number,
            "LOCALID": 0,
        }
        local |= {f"SLURM_{name}": str(value) for name, value in job.items()}
        return started(*args, env=environment(**local, JAX_COORDINATOR_PORT=str(port)))

    with one(0) as first, one(1) as second:
        yield first, second


def ended(processes):
    said = [process.communicate(timeout=600) for process in processes]
    return [process.returncode for process in processes], *zip(*said, strict=True)


@pytest.mark.optimised
def test_two_processes_train_are_killed_and_resume(tmp_path):
    whole, folder = tmp_path / "whole", tmp_path / "killed"
    with two_processes(*TRAIN, "--out", whole, slurm=True) as processes:
        statuses, said, errors = ended(processes)
    assert statuses == [0, 0], errors
    assert ("Finished" in said[0], "steps" in said[1]) == (True, False)
    assert load_config(whole / "config.yaml").num_devices == 2
    assert table(whole).step.tolist() == list(range(32, 32 * 201, 32))

    with two_processes(*TRAIN, "--checkpoint-every", 5, "--out", folder) as (first, _):
        wait_for(lambda: rows_written(folder) > 20, first)
    assert 0 < kept(folder)[-1] < 200

    # A signal to either process stops both, after a checkpoint.
    again, before = ["resume", folder, "--env", WALK], rows_written(folder)
    with two_processes(*again) as processes:
        wait_for(lambda: rows_written(folder) > before + 5, processes[0])
        processes[1].send_signal(signal.SIGTERM)
        statuses, said, errors = ended(processes)
    assert statuses[1] == 128 + signal.SIGTERM, errors
    assert kept(folder)[-1] == rows_written(folder) < 200

    with two_processes(*again) as processes:
        statuses, _, errors = ended(processes)
    assert statuses == [0, 0], errors
    assert_same_run(folder, whole)

    cli(*again, "--num-devices", 1, "--total-timesteps", 32 * 210)
    assert kept(folder)[-1] == 210


def test_what_only_the_writing_process_refuses_stops_both(tmp_path):
    (tmp_path / "file").touch()
    with two_processes(*TRAIN, "--out", tmp_path / "file") as processes:
        statuses, _, errors = ended(processes)
    assert statuses == [2, 2]
    assert "is a file" in errors[0]
    assert "Another process" in errors[1]
