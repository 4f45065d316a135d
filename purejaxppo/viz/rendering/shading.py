"""What is worked out from each fine pixel's depth: the ground's tiles, shadows and outlines."""

import numpy as np

from purejaxppo.viz.rendering.camera import FINE, Camera
from purejaxppo.viz.rendering.raster import NEAREST, rasterise

_FAR = 16  # in the camera's radii: here the tiles have faded out, before they can shimmer
_INK = 3  # out of 255, for each of the four steps by which they fade
_MAP = 400  # cells each way, in the view from above that finds the shadows


def chequers(camera: Camera, depths: np.ndarray, tile: float) -> np.ndarray:
    """Ink for each pixel of the picture. Tiles are fixed to the world, and so show motion."""
    depths, rays = depths[::FINE, ::FINE], camera.rays[:2, ::FINE, ::FINE]
    start = (camera.eye[:2, None, None] % (2 * tile)).astype(np.float32)
    x, y = np.floor((rays * depths + start) / tile).astype(np.int32)
    dark = ((x + y) & 1).astype(np.uint8)
    contrast = (10 - depths * np.float32(9 / _FAR / camera.radius)).clip(0, 4).astype(np.uint8)
    return np.uint8(_INK) * (4 - contrast + 2 * dark * contrast)


def shadows(camera: Camera, depths: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Whether each is straight under one of these triangles, which shows how high a foot is."""
    shaded = np.zeros(depths.shape, bool)
    if not corners.size:
        return shaded
    corners = corners - camera.eye[:, None, None]
    low, high = corners.min(axis=(1, 2)), corners.max(axis=(1, 2))
    scale = np.array([_MAP - 1, 1 - _MAP, NEAREST / 2]) / (high - low + 1e-9)
    shift = np.array([0, _MAP - 1, NEAREST / 4]) - low * scale
    x, y, z = corners * scale[:, None, None] + shift[:, None, None]
    marks = np.zeros(x.shape[1], np.uint32)
    tops, _ = rasterise(np.stack([x, y, np.ones_like(x)]), z, marks, (_MAP, _MAP))

    x, y = camera.rays[:2] * depths
    (left, near, _), (right, far, _) = low.tolist(), high.tolist()
    under = np.flatnonzero((x > left) & (x < right) & (y > near) & (y < far))
    points = camera.rays.reshape(3, -1).take(under, axis=1) * depths.take(under)
    points = points * scale[:, None] + shift[:, None]
    column, row = np.rint(points[:2]).clip(0, _MAP - 1).astype(int)
    shaded.put(under, tops[row, column] > np.maximum(points[2], 0))
    return shaded


def outlines(nearness: np.ndarray, usual: float) -> np.ndarray:
    """Whether each is well in front of a neighbour. `usual` is the nearness of the subject."""
    behind = nearness - np.float32(0.02 * usual)
    lines = np.zeros(nearness.shape, bool)
    # Rows are compared two apart, so that a translucent part's stripes do not count.
    for one, other in ((np.s_[2:], np.s_[:-2]), (np.s_[:, 1:], np.s_[:, :-1])):
        lines[one] |= behind[one] > nearness[other]
        lines[other] |= behind[other] > nearness[one]
    return lines
