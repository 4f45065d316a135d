"""Antialiased shapes. Pillow's have hard edges, so they are drawn larger and then reduced."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

Colour = tuple[int, ...]

PAPER, INK = (250, 250, 247), (38, 42, 51)
GREY, PALE = (150, 155, 163), (224, 226, 226)
BLUE, ORANGE, GREEN = (58, 120, 200), (238, 134, 48), (62, 166, 110)
RED, PURPLE, YELLOW = (218, 68, 72), (150, 104, 200), (240, 200, 60)

_FINE = 3  # pixels drawn, each way, for one in the picture


class Scene(NamedTuple):
    """The picture of one of gymnax's environments, from its flat observation and parameters."""

    draw: Callable[[np.ndarray, Mapping[str, Any]], Image.Image]
    seconds: float  # for a step, unless its parameters say


class Canvas:
    """Shapes are in the scene's units, with y upwards: `span` across, `centre` in the middle."""

    def __init__(
        self,
        size: tuple[int, int],
        span: float,
        centre: ArrayLike = (0, 0),
        background: Colour | Image.Image = PAPER,
    ) -> None:
        fine = (size[0] * _FINE, size[1] * _FINE)
        if isinstance(background, Image.Image):
            self._image = background.resize(fine, Image.Resampling.NEAREST)
        else:
            self._image = Image.new("RGB", fine, background)
        self._pen = ImageDraw.Draw(self._image)
        self._scale, self._centre = fine[0] / span, np.asarray(centre)
        self.pixel = span / size[0]

    def polygon(self, points: ArrayLike, colour: Colour) -> None:
        pixels = (np.asarray(points) - self._centre) * (self._scale, -self._scale)
        pixels += np.divide(self._image.size, 2)
        if np.isfinite(pixels).all():  # a simulation that blows up must not take the file with it
            self._pen.polygon(pixels.clip(-1e5, 1e5).ravel().tolist(), colour)

    def box(self, centre: ArrayLike, width: float, height: float, colour: Colour) -> None:
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width / 2, height / 2)
        self.polygon(np.add(centre, corners), colour)

    def rod(self, start: ArrayLike, end: ArrayLike, radius: ArrayLike, colour: Colour) -> None:
        """A line with round ends. `radius` is one number, or one for each end."""
        (first, second), (dx, dy) = np.broadcast_to(radius, 2), np.subtract(end, start)
        angles = np.arctan2(dy, dx) + np.linspace(-np.pi / 2, np.pi / 2, 17)
        cap = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        self.polygon(np.vstack([np.add(end, second * cap), np.add(start, -first * cap)]), colour)

    def disc(self, centre: ArrayLike, radius: float, colour: Colour) -> None:
        self.rod(centre, centre, radius, colour)

    def picture(self) -> Image.Image:
        return self._image.reduce(_FINE)


def mixed(colour: Colour, other: Colour, share: float) -> Colour:
    """`colour`, moved `share` of the way to `other`."""
    return tuple(round(a + share * (b - a)) for a, b in zip(colour, other, strict=True))
