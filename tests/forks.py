"""Runs each command that it reads in a fork of itself, and prints the exit status.

So a command has a process, devices and an exit of its own, without the seconds that imports take.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys

from tests.tuning import tune, with_room

# What most commands import. None of these may start JAX's devices.
LIBRARIES = "jax", "flax.linen", "optax", "distrax", "orbax.checkpoint", "gymnasium"


def become(args, cwd, env, streams):
    signal.alarm(600)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[0], sys.argv[1:] = cwd, args
    runpy.run_module("purejaxppo", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    tune()
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            with_room(become, *json.loads(line))
            break
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
