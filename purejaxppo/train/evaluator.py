"""Scoring a run in its training environment, changed by `eval_env_params`."""

from typing import Any

from purejaxppo.networks.policy import Policy
from purejaxppo.speed.keys import as_key, derive
from purejaxppo.train import league
from purejaxppo.train.collectors.choice import for_training
from purejaxppo.train.evaluation import check_fit
from purejaxppo.train.learner import Learner
from purejaxppo.train.state import State
from purejaxppo.types import Array, Evaluation

_EVALUATION_STREAM = 2  # of the state's key, whose streams 0 and 1 are training's
_MATCH_STREAM = 3


class Evaluator:
    """Called with a state, it plays `eval_episodes` episodes on keys of its own."""

    def __init__(self, learner: Learner, env: Any) -> None:
        """`env` is what the learner was given as `env=`."""
        self._learner, self.collector, cfg = learner, learner.collector, learner.cfg
        if fixed := cfg.eval_env_params:
            changed = cfg.replace(env_params={**cfg.env_params, **fixed})
            given, task = cfg.env if env is None else env, learner.task
            self.collector = for_training(changed, given, task.randomize, fixed, task)
        self.match = league.Match(self._match, self.collector)
        # Against itself, a policy's mean return in a game of turns says nothing.
        self.opponent = "random" if learner.task.in_turns else cfg.eval_opponent
        self.is_game = learner.task.num_seats > 1 and cfg.score is None

    def nothing(self) -> Evaluation | None:
        """Room for all the evaluations of a run."""
        cfg = self._learner.cfg
        if cfg.eval_every is None:
            return None
        return self.collector.no_evaluation((cfg.num_updates // cfg.eval_every, cfg.eval_episodes))

    def __call__(self, state: State) -> Evaluation:
        key = derive(as_key(state.key), _EVALUATION_STREAM)
        return self.play(self._learner.policy(state), key)

    def play(self, policy: Policy, key: Array) -> Evaluation:
        return self._played(policy, key, self._learner.cfg.eval_episodes, self.opponent)

    def needs_matches(self, scores: Any) -> Any:
        """Whether policies with these scores must play each other to be ranked."""
        return self.is_game and (self.opponent is not None or league.are_tied(scores))

    def _match(self, policy: Policy, opponent: Policy, key: Array) -> Evaluation:
        check_fit(opponent, self.collector.task)
        episodes = league.LONGER * self._learner.cfg.eval_episodes
        return self._played(policy, derive(as_key(key), _MATCH_STREAM), episodes, opponent)

    def _played(self, policy: Policy, key: Array, episodes: int, opponent: Any) -> Evaluation:
        cfg, task = self._learner.cfg, self.collector.task
        check_fit(policy, task)
        params = task.inherited(self._learner.task, policy.env_params, cfg.eval_env_params)
        return self.collector.play(policy, params, key, episodes, opponent=opponent)
