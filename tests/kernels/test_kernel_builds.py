"""The native kernels with other compilers, and on other threads."""

import os
import subprocess

import pytest

from purejaxppo.kernels import build
from tests.commands import environment, python


@pytest.mark.install
@pytest.mark.parametrize("compiler", ["c++", "clang++", "aarch64-linux-gnu-g++"])
def test_the_source_compiles_without_a_warning(compiler, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    portable = compiler.startswith("aarch64")
    for instructions in build.INSTRUCTION_SETS[: 1 if portable else None]:
        goal = ["-c", "-o", os.devnull] if portable else ["-fsyntax-only"]
        command = build.command(instructions, "-Wall", "-Wextra", "-Werror", *goal)
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


THREADS = """
import hashlib, os, jax, numpy as np
from gymnasium.spaces import Box
from purejaxppo import make_train
from tests.kernels.test_kernels import Noise
from tests.toys import Walk
from tests.helpers import KEY, small

cfg = small(2, num_envs=200, num_steps=20, hidden=(100, 130), target_kl=0.1, kernels="native")
layers = cfg.replace(torso="cnn", layer_norm=True, rnn="lstm", rnn_size=20, action_dist="tanh")
grids = Noise(Box(-1, 1, (2,)), "sparse", (5, 5, 2))
trains = make_train(cfg, env=Walk()), make_train(layers.replace(normalize_obs=True), env=grids)
out = [jax.jit(jax.vmap(train))(jax.random.split(KEY, 3)) for train in trains]
print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(out))).hexdigest())
print(len(os.listdir("/proc/self/task")))
"""


@pytest.mark.slow
def test_the_number_of_threads_changes_no_bit():
    """With 1 the runs take turns, with 2 they share threads, and with 16 each has a team."""
    said = [python(THREADS, env=environment(PJRT_NPROC=str(n)), check=True) for n in (1, 2, 16)]
    bits, threads = zip(*(done.stdout.split() for done in said), strict=True)
    assert len(set(bits)) == 1
    assert len(set(threads)) == 3
