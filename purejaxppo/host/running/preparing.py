"""What `run` and `resume` both do before the loop."""

from collections.abc import Sequence

from purejaxppo.host import memory
from purejaxppo.host.fleet import Fleet
from purejaxppo.host.progress import Progress
from purejaxppo.host.running.banner import banner
from purejaxppo.host.running.loop import Callback
from purejaxppo.settings.config import Config
from purejaxppo.train.build import Parts, make_learner
from purejaxppo.train.evaluator import Evaluator


def announced_fleet(cfg: Config, seeds: range, parts: Parts, shown: Progress) -> Fleet:
    learner = make_learner(cfg, **parts)
    fleet = Fleet(learner, Evaluator(learner, parts.get("env")), len(seeds))
    memory.check(fleet.least_memory(), memory.available(len(fleet.devices)))
    shown.say(banner(fleet, seeds))
    return fleet


def compile_within_memory(fleet: Fleet) -> None:
    need = fleet.memory(evaluating=fleet.learner.cfg.eval_every is not None)
    memory.check(need, memory.available(len(fleet.devices)))


def checked_callbacks(callbacks: Sequence[Callback]) -> Sequence[Callback]:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise ValueError(f"callbacks must be a list of functions, not {callbacks!r}.")
    return callbacks
