"""MuJoCo's shapes as triangles [N, 3 corners, 3], which run anticlockwise from outside."""

from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

Kind = mujoco.mjtGeom

_ENDLESS = 1e4  # half the width of a plane that has no edge
_SIDES = 24
_PATCH = 24  # cells each way in a piece of a height field, which is skipped when out of sight


def primitive(kind: int, size: np.ndarray) -> np.ndarray:
    if kind == Kind.mjGEOM_PLANE:
        x, y = np.where(size[:2] > 0, size[:2], _ENDLESS)
        return _sheet(np.array([[(-x, -y, 0), (x, -y, 0)], [(-x, y, 0), (x, y, 0)]]))
    if kind == Kind.mjGEOM_BOX:
        return _turned(np.sqrt([0, 2, 2, 0]), [-1, -1, 1, 1], 4) * size
    if kind == Kind.mjGEOM_CYLINDER:
        return _turned([0, 1, 1, 0], [-1, -1, 1, 1], _SIDES) * size[[0, 0, 1]]
    angles = np.linspace(0, np.pi / 2, _SIDES // 4 + 1)
    half = size[1] / size[0] if kind == Kind.mjGEOM_CAPSULE else 0
    radii, heights = np.sin(angles), np.cos(angles) + half
    rounded = _turned([*radii, *radii[::-1]], [*-heights, *heights[::-1]], _SIDES)
    return rounded * (size if kind == Kind.mjGEOM_ELLIPSOID else size[0])


def mesh(model: mujoco.MjModel, index: int, grain: float) -> np.ndarray:
    """Corners within a cell of size `grain` are merged, so that unseen detail costs nothing."""
    points = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
    faces = model.mesh_face[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
    cells = ((points - points.min(axis=0)) / grain).astype(np.int64)
    _, merged, counts = np.unique(
        cells @ (1, 2**21, 2**42), return_inverse=True, return_counts=True
    )
    means = np.stack([np.bincount(merged, each) / counts for each in points.T], axis=1)
    faces = merged[faces]
    return means[faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]]


def height_field(model: mujoco.MjModel, index: int) -> Iterator[np.ndarray]:
    """Its surface, in pieces."""
    rows, columns = model.hfield_nrow[index], model.hfield_ncol[index]
    heights = model.hfield_data[model.hfield_adr[index] :][: rows * columns].reshape(rows, columns)
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    grid = np.stack([x, y, heights], axis=-1) * model.hfield_size[index, :3]
    for row in range(0, rows - 1, _PATCH):
        for column in range(0, columns - 1, _PATCH):
            yield _sheet(grid[row : row + _PATCH + 1, column : column + _PATCH + 1])


def _turned(radii: Any, heights: Any, sides: int) -> np.ndarray:
    """A profile turned about z."""
    angles = (np.arange(sides + 1) % sides + 0.5) * 2 * np.pi / sides
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    return _sheet(np.stack([x, y, np.outer(heights, np.ones(sides + 1))], axis=-1))


def _sheet(grid: np.ndarray) -> np.ndarray:
    """Two triangles for each cell of a grid of points."""
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 3)
