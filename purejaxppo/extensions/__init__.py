"""Built-in extensions. Each uses only what a user's own could, and so is also an example."""

from purejaxppo.extensions.curriculum import Curriculum
from purejaxppo.extensions.distill import Distill
from purejaxppo.extensions.lagrangian import Lagrangian
from purejaxppo.extensions.level_replay import LevelReplay
from purejaxppo.extensions.mirror import Mirror
from purejaxppo.extensions.rnd import RND

__all__ = ["RND", "Curriculum", "Distill", "Lagrangian", "LevelReplay", "Mirror"]
