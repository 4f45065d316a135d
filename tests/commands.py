"""The real command line, in subprocesses, and what it leaves in a run's folder."""

import atexit
import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from purejaxppo.experiments.saving import checkpoints

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "purejaxppo"]
# An environment of our own spares the seconds that importing a suite takes.
WALK = "tests.toys:Walk"
SMALL = ["--num-envs", 4, "--num-steps", 8, "--num-minibatches", 2, "--hidden", 16]


def environment(**changes):
    return os.environ | {"PYTHONPATH": str(ROOT)} | changes


def python(code, *args, **options):
    options = {"capture_output": True, "text": True, "env": environment(), "timeout": 600} | options
    return subprocess.run([sys.executable, "-c", code, *map(str, args)], **options)


@functools.cache
def _forks():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-m", "tests.forks"], env=environment(), **pipes)
    atexit.register(server.communicate)
    return server


def _forked(args, cwd="."):
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as errors:
        job = args, os.path.abspath(cwd), environment(), [os.devnull, out.name, errors.name]
        print(json.dumps(job), file=_forks().stdin, flush=True)
        status = int(_forks().stdout.readline())
        return subprocess.CompletedProcess(args, status, out.read(), errors.read())


def cli(*args, status=0, fresh=False, **options):
    """It is a fork that has JAX imported, unless it is `fresh` or has options beyond `cwd`."""
    args = list(map(str, args))
    if fresh or options.keys() - {"cwd"} or sys.platform != "linux":
        usual = {"capture_output": True, "text": True, "env": environment(), "timeout": 600}
        done = subprocess.run([*COMMAND, *args], **usual | options)
    else:
        done = _forked(args, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@contextlib.contextmanager
def started(*args, **options):
    """A running command, which does not outlive the block."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options = pipes | {"env": environment()} | options
    with subprocess.Popen([*COMMAND, *map(str, args)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None or condition(), process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def rows_written(folder):
    path = folder / "metrics.csv"
    return path.read_bytes().count(b"\n") - 1 if path.exists() else 0


def table(folder):
    return pd.read_csv(folder / "metrics.csv")


def scalars(folder, tag, seed=0):
    events = EventAccumulator(str(folder / "tensorboard" / f"seed-{seed}"), {"scalars": 0})
    return [(event.step, event.value) for event in events.Reload().Scalars(tag)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kept(folder):
    return sorted(int(path.name) for path in folder.glob("checkpoints/[0-9]*"))


def assert_same_run(folder, reference):
    """Bit for bit: the whole state, the policies and the logs."""
    ours, theirs = checkpoints.latest(folder), checkpoints.latest(reference)
    assert ours.update == theirs.update
    np.testing.assert_equal(ours.arrays, theirs.arrays)
    for path in reference.glob("*policy.npz"):
        np.testing.assert_equal(dict(np.load(folder / path.name)), dict(np.load(path)))
    assert (folder / "metrics.csv").read_text() == (reference / "metrics.csv").read_text()
    assert scalars(folder, "losses/value_loss") == scalars(reference, "losses/value_loss")
