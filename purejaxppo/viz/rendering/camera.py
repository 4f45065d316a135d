"""A camera with perspective, and the chequered ground that it sees. z is up."""

import numpy as np
from PIL import Image

from purejaxppo.viz.rendering.canvas import PAPER, mixed

SIZE = (480, 320)

_DISTANCE = 4.0  # from the target, in units of `radius`
_NEAR = 0.2  # likewise: what is closer than this is not drawn
_DARK_TILE, _LIGHT_TILE = (200, 206, 210), (230, 233, 234)
_SHADES = 8  # few, since a GIF compresses only flat colour


class Camera:
    """It keeps its direction, and the picture's height holds `radius` on each side of `target`."""

    def __init__(self, target: np.ndarray, radius: float, azimuth: float, elevation: float) -> None:
        """The angles are in degrees. With both at 0, it looks along y and x runs to the right."""
        turn, tilt = np.radians([azimuth, elevation])
        right = np.array([np.cos(turn), np.sin(turn), 0])
        ahead = np.array([-np.sin(turn) * np.cos(tilt), np.cos(turn) * np.cos(tilt), -np.sin(tilt)])
        self.target, self.radius = target, radius
        self._axes = np.stack([right, np.cross(right, ahead), ahead])
        self._focus = _DISTANCE * SIZE[1] / 2  # in pixels

        # Where each pixel's ray meets the ground, from under an eye at height 1.
        x, y = np.meshgrid(np.arange(SIZE[0]) - SIZE[0] / 2, SIZE[1] / 2 - np.arange(SIZE[1]))
        rays = np.stack([x, y, np.full_like(x, self._focus)]).T @ self._axes
        fall = -rays.T[2]
        self._hits = (rays.T[:2] / np.maximum(fall, 1e-3)).astype(np.float32, order="C")
        self._footprints = np.hypot(*np.gradient(self._hits, axis=(1, 2))) + 1e-9
        self._sky = fall <= 1e-3

    @property
    def eye(self) -> np.ndarray:
        return self.target - _DISTANCE * self.radius * self._axes[2]

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For points [N, 3]: pixels [N, 2] from the centre, and pixels per unit of length [N].

        Both are NaN for a point that is not in front of the camera.
        """
        seen = (points - self.eye) @ self._axes.T
        zoom = self._focus / np.where(seen[:, 2] > _NEAR * self.radius, seen[:, 2], np.nan)
        return seen[:, :2] * zoom[:, None], zoom

    def backdrop(self, ground: float | None) -> Image.Image:
        """Tiles at the height `ground`. They are fixed to the world, so they show its motion."""
        if ground is None or not self.eye[2] > ground:
            return Image.new("RGB", SIZE, PAPER)
        tile = 2.0 ** np.round(np.log2(self.radius / 2))
        height = np.float32((self.eye[2] - ground) / tile)
        offset = (self.eye[:2] / tile % 2).astype(np.float32)
        # Each axis is a square wave whose edges are a pixel wide. Far tiles fade to their mean.
        halves = (self._hits * height + offset[:, None, None]) / 2 + 0.25
        to_edge = 2 * np.abs(halves - np.rint(halves)) - 0.5
        blur = self._footprints * height
        waves = (2 * to_edge / blur).clip(-1, 1) * (1.2 - 3 * blur).clip(0, 1)
        shades = np.rint((waves[0] * waves[1] + 1) * (_SHADES / 2)).astype(np.uint8)
        shades[self._sky] = _SHADES + 1
        palette = [mixed(_DARK_TILE, _LIGHT_TILE, n / _SHADES) for n in range(_SHADES + 1)]
        picture = Image.fromarray(shades)
        picture.putpalette(np.array([*palette, PAPER], np.uint8).tobytes())
        return picture.convert("RGB")
