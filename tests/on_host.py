"""A rollout from simulators on the host, taken as `run` takes it."""

import contextlib

import jax

from purejaxppo.train.build import any_learner
from purejaxppo.train.collectors.recorder import Recorder
from tests.helpers import KEY, run_of


def collected(cfg, env):
    learner = any_learner(cfg, env=env)
    state = jax.jit(learner.init)(KEY)
    _, key, actor = learner.collector.begin(state, learner.acting(state))
    with contextlib.closing(Recorder(learner.collector, 1)) as recorder:
        taken = recorder.take(0, key, actor, state.episodes.memory, {})
    state = state.replace(
        episodes=state.episodes.replace(taken=run_of(recorder.together([taken], 0), 0))
    )
    return learner.policy(state), jax.jit(learner.collect)(state)[1]
