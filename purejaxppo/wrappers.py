"""Environments around other environments: the base class, and those that are built in."""

from purejaxppo.envs.trials import LastAction, Trials
from purejaxppo.envs.wrapper import Wrapper
from purejaxppo.envs.wrappers import Delay, History, Noise

__all__ = ["Delay", "History", "LastAction", "Noise", "Trials", "Wrapper"]
