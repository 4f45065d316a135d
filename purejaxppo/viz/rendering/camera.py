"""A camera with perspective. z is up."""

import numpy as np

SIZE = (480, 320)
FINE = 2  # pixels drawn, each way, for one in the picture
FINE_SIZE = (SIZE[0] * FINE, SIZE[1] * FINE)
DISTANCE = 4.0  # from the target, in units of `radius`

_FOCUS = DISTANCE * FINE_SIZE[1] / 2  # in fine pixels
_CENTRE = (np.array(FINE_SIZE) - 1) / 2
_SLOPES = (_CENTRE / _FOCUS).tolist()
_LENS = np.array([(_FOCUS, 0, _CENTRE[0]), (0, -_FOCUS, _CENTRE[1]), (0, 0, 1)])


class Camera:
    """It keeps its direction, and the picture's height holds `radius` on each side of `target`."""

    def __init__(self, azimuth: float, elevation: float) -> None:
        """The angles are in degrees. With both at 0, it looks along y and x runs to the right."""
        turn, tilt = np.radians([azimuth, elevation])
        right = np.array([np.cos(turn), np.sin(turn), 0])
        ahead = np.array([-np.sin(turn) * np.cos(tilt), np.cos(turn) * np.cos(tilt), -np.sin(tilt)])
        self.target, self.radius = np.zeros(3), 1.0
        self.axes = np.stack([right, np.cross(right, ahead), ahead])
        # From an offset from the eye to (column × depth, row × depth, depth).
        self.projection = _LENS @ self.axes
        columns, rows = np.meshgrid(*map(np.arange, FINE_SIZE))
        pixels = np.stack([columns, rows, np.ones_like(rows)])
        self.rays = np.tensordot(np.linalg.inv(self.projection), pixels, 1).astype(np.float32)

    @property
    def eye(self) -> np.ndarray:
        return self.target - DISTANCE * self.radius * self.axes[2]

    def sees(self, centre: np.ndarray, radius: float) -> bool:
        """Whether this sphere may reach into the picture."""
        x, y, depth = (self.axes @ (centre - self.eye)).tolist()
        # A sphere that just touches a slanting side of the view is a little over its radius away.
        return max(abs(x) - depth * _SLOPES[0], abs(y) - depth * _SLOPES[1]) < 1.1 * radius
