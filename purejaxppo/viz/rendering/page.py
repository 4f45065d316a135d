"""brax's own viewer, as one page. A browser loads the viewer's scripts from the internet."""

from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from brax.base import Transform
from brax.io import html

from purejaxppo.files import write_text
from purejaxppo.train.collectors.base import Frame
from purejaxppo.viz.rendering.painters import pose_of


def write_page(path: Path, episode: Iterable[Frame], physics: Any) -> Frame:
    """Returns the last moment."""
    states = []
    for moment in episode:
        states.append(SimpleNamespace(x=Transform(*pose_of(moment.instance))))  # all that it reads
    # The viewer shows each state for one step of the physics, of which ours span several.
    system = physics.sys.tree_replace({"opt.timestep": physics.dt})
    write_text(path, html.render(system, states, height="100vh", colab=False))
    return moment
