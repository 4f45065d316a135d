"""An episode as one still picture, for a paper or a slide."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from PIL import Image

from purejaxppo.train.collectors.base import Frame
from purejaxppo.viz.rendering.painters import Painter

_FRAMES = 5


def write_strip(file: BinaryIO, episode: Iterable[Frame], painter: Painter) -> Frame:
    """Evenly spaced frames side by side, from the first to the last. Returns the last moment."""
    every = list(episode)
    chosen = np.unique(np.linspace(0, len(every) - 1, _FRAMES).round().astype(int))
    frames = [np.asarray(painter.draw(every[step].instance).convert("RGB")) for step in chosen]
    Image.fromarray(np.hstack(frames)).save(file, "PNG")
    return every[-1]
