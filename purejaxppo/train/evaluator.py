"""Scoring a run in its training environment, changed by `eval_env_params`."""

from typing import Any

from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.train.build import make_task
from purejaxppo.train.evaluation import check_fit, no_evaluation, played
from purejaxppo.train.learner import Learner
from purejaxppo.train.state import State
from purejaxppo.types import Array, Evaluation

_EVALUATION_STREAM = 2  # of the state's key, whose streams 0 and 1 are training's


class Evaluator:
    """Called with a state, it plays `eval_episodes` episodes on keys of its own."""

    def __init__(self, learner: Learner, env: Any, deterministic: bool = True) -> None:
        """`env` is what the learner was given as `env=`."""
        self._learner, self._task, self._deterministic = learner, learner.task, deterministic
        cfg, randomize = learner.cfg, learner.task.randomize
        fixed = cfg.eval_env_params
        # Against itself, a policy's mean return in a game of turns says nothing.
        self.opponent = "random" if learner.task.in_turns else cfg.eval_opponent

        if fixed:
            changed = cfg.replace(env_params={**cfg.env_params, **fixed})
            task = make_task(changed, cfg.env if env is None else env, keep=fixed)
            self._task = task.randomised(randomize, fixed) if randomize else task

    def nothing(self) -> Evaluation | None:
        """Room for all the evaluations of a run."""
        cfg = self._learner.cfg
        if cfg.eval_every is None:
            return None
        return no_evaluation(self._task, (cfg.num_updates // cfg.eval_every, cfg.eval_episodes))

    def __call__(self, state: State) -> Evaluation:
        key = derive(as_key(state.key), _EVALUATION_STREAM)
        return self.play(self._learner.policy(state), key)

    def play(self, policy: Policy, key: Array) -> Evaluation:
        cfg, task = self._learner.cfg, self._task
        check_fit(policy, task)
        params = task.inherited(self._learner.task, policy.env_params, cfg.eval_env_params)
        how = cfg.eval_episodes, self._deterministic
        return played(
            policy, params, key, task, *how, num_envs=cfg.num_envs, opponent=self.opponent
        )
