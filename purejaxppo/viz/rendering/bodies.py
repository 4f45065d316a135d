"""A MuJoCo model's picture, without OpenGL: lit triangles, a chequered ground and shadows."""

from typing import NamedTuple

import mujoco
import numpy as np
from PIL import Image, ImageChops

from purejaxppo.viz.rendering import shading
from purejaxppo.viz.rendering.camera import DISTANCE, FINE, FINE_SIZE, SIZE, Camera
from purejaxppo.viz.rendering.canvas import INK, PAPER
from purejaxppo.viz.rendering.framing import Framing
from purejaxppo.viz.rendering.parts import Part, matrix, moving, parts_of
from purejaxppo.viz.rendering.raster import NEAREST, rasterise

# A pixel's mark is its red, green and blue, and then one of these.
_MOVING, _STILL, _GROUND = 1, 2, 3

_NEAR = DISTANCE / 32  # in the camera's radii: what is closer counts as this close
_LIGHT = np.array([-0.36, -0.48, 0.8])
_SHADES, _GROUND_SHADES = 12, 5  # few, since a GIF compresses only flat colour
_GRAIN = 2  # a mesh keeps its detail down to this many pixels
_SHADOW_INK, _OUTLINE_INK = 72, 120  # out of 255
_WILD = 1e6  # a coordinate beyond this is from a simulation that blew up


class Faces(NamedTuple):
    """Triangles in the world."""

    corners: np.ndarray  # [3 coordinates, 3 corners, N]
    marks: np.ndarray  # [N]
    striped: np.ndarray  # [N]: half of the fine rows are drawn, which makes them translucent
    ranks: np.ndarray  # [N]: of two faces in one plane, the higher shows


class Bodies:
    """Draws the poses of one episode in turn. The first of them frames the camera."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._moving = model, moving(model)
        self._framing = Framing(model, parts_of(model, model.stat.meansize / 20))
        self._solids: list[_Solid] = []
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        self._pose = data.xpos.copy(), data.xmat.reshape(-1, 3, 3).copy()
        self._tile = 0.0

    def draw(self, positions: np.ndarray, quaternions: np.ndarray) -> Image.Image:
        """They are [bodies, 3] and [bodies, 4], without the world. If not finite, nothing moves."""
        if all((np.abs(each) < _WILD).all() for each in (positions, quaternions)):
            turns = np.array([np.eye(3), *map(matrix, quaternions)])
            self._pose = np.vstack([np.zeros(3), positions]), turns
        self._framing.aim(*self._pose)
        camera = self._framing.camera
        if not self._tile:
            self._tile = 2.0 ** round(np.log2(camera.radius / 2))
            parts = parts_of(self._model, _GRAIN * 2 * camera.radius / SIZE[1])
            self._solids = [_Solid(part, self._moving[part.body]) for part in parts]
        faces = self._faces(camera)
        return Image.new("RGB", SIZE, PAPER) if faces is None else self._picture(faces, camera)

    def _faces(self, camera: Camera) -> Faces | None:
        origins, turns = self._pose
        placed = [
            solid.placed(origins[solid.body], turns[solid.body], rank % 16)
            for rank, solid in enumerate(self._solids)
            if camera.sees(origins[solid.body] + turns[solid.body] @ solid.centre, solid.radius)
        ]
        columns = zip(*placed, strict=True)
        return Faces(*(np.concatenate(each, axis=-1) for each in columns)) if placed else None

    def _picture(self, faces: Faces, camera: Camera) -> Image.Image:
        # A matrix product this large would wake BLAS's threads, which cost more than they save.
        offsets = faces.corners - camera.eye[:, None, None]
        corners = np.einsum("ij,jkn->ikn", camera.projection, offsets)
        unit = NEAREST * _NEAR * camera.radius  # nearness times depth
        scales = np.broadcast_to(unit * (1 + 2e-5 * faces.ranks), corners.shape[1:])
        nearness, marks = rasterise(corners, scales, faces.marks, FINE_SIZE, faces.striped)
        kinds = (marks >> 24).astype(np.uint8)
        depths = np.float32(unit) / np.maximum(nearness, 1)
        marks[kinds == 0] = _mark(np.array(PAPER), 0)
        fine = Image.frombuffer("RGBX", FINE_SIZE, marks, "raw", "RGBX", 0, 1)
        ground = Image.fromarray((kinds == _GROUND) * np.uint8(255)).reduce(FINE)

        # The ground is not smoothed: its faint edges do not need it, and a GIF would grow by half.
        picture = fine.reduce(FINE)
        bare = ground.point(lambda share: 255 * (share == 255))
        picture.paste(fine.resize(SIZE, Image.Resampling.NEAREST), mask=bare)
        tiles = Image.fromarray(shading.chequers(camera, depths, self._tile))

        casts = np.flatnonzero((faces.marks >> 24 == _MOVING) & ~faces.striped)
        shadows = shading.shadows(camera, depths, faces.corners.take(casts, axis=2))
        ink = np.uint8(_SHADOW_INK) * (shadows & (kinds >= _STILL))
        outlines = shading.outlines(nearness, unit / camera.radius / DISTANCE)
        ink[outlines & (kinds != _GROUND)] = _OUTLINE_INK

        picture = picture.convert("RGB")
        picture.paste(INK, mask=ImageChops.multiply(tiles, ground))
        picture.paste(INK, mask=Image.fromarray(ink).reduce(FINE))
        return picture


class _Solid:
    """A part, with all that is the same in every frame worked out."""

    def __init__(self, part: Part, moves: bool) -> None:
        a, b, c = part.triangles.swapaxes(0, 1)
        normals = np.cross(b - a, c - a)
        areas = np.linalg.norm(normals, axis=1)
        real = areas > 1e-12 * areas.max()
        self._normals = normals[real] / areas[real, None]
        self._corners = np.ascontiguousarray(part.triangles[real].T)
        low, high = part.triangles.min(axis=(0, 1)), part.triangles.max(axis=(0, 1))
        self.body, self.centre = part.body, (low + high) / 2
        self.radius = float(np.linalg.norm(high - low)) / 2

        # Level faces have the part's colour. A black part is lifted, so that its form shows.
        light = np.linspace(-1, 1, 2 * _SHADES + 1)[:, None] - round(_LIGHT[2] * _SHADES) / _SHADES
        if part.ground:
            light = np.round(light * _GROUND_SHADES) / _GROUND_SHADES
        shades = np.multiply(part.colour, 1 + 0.35 * light)
        shades += max(90 - max(part.colour), 0) * (1 + 0.7 * light).clip(0)
        self._marks = _mark(shades, _GROUND if part.ground else _MOVING if moves else _STILL)
        self._striped = np.full(real.sum(), part.translucent)

    def placed(self, origin: np.ndarray, turn: np.ndarray, rank: int) -> Faces:
        corners = (turn @ self._corners.reshape(3, -1) + origin[:, None]).reshape(3, 3, -1)
        shades = np.rint((self._normals @ (_LIGHT @ turn) + 1) * _SHADES).astype(int)
        marks = self._marks.take(shades, mode="clip")
        return Faces(corners, marks, self._striped, np.full(len(marks), rank))


def _mark(colours: np.ndarray, kind: int) -> np.ndarray:
    return (np.rint(colours).clip(0, 255) @ (1, 2**8, 2**16) + kind * 2**24).astype(np.uint32)
