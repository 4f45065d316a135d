"""brax's bodies without OpenGL: each geom is projected, and they are drawn from far to near."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from purejaxppo.viz.rendering.camera import SIZE, Camera
from purejaxppo.viz.rendering.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PAPER,
    PURPLE,
    RED,
    YELLOW,
    Canvas,
    Colour,
    mixed,
)

# MuJoCo's numbers for the kinds of geom and of joint.
_PLANE, _HEIGHTS, _SPHERE, _CAPSULE, _ELLIPSOID, _CYLINDER = range(6)
_FREE, _BALL, _SLIDE, _HINGE = range(4)

_LIMBS, _OBJECTS = (ORANGE, GREEN, PURPLE, YELLOW), (RED, GREEN, YELLOW)
_SHADOW = (168, 174, 181)
_LIGHT = np.array([-0.36, -0.48, 0.8])


class Geom(NamedTuple):
    """A sphere or capsule is its two ends and a radius. Any other is faces of four corners."""

    body: int  # 0 is the world
    points: np.ndarray  # [N, 3], in the body's frame or, once placed, in the world's
    radius: float
    colour: Colour


class Bodies:
    """Draws the poses of one episode in turn. The first of them frames the camera."""

    def __init__(self, model: Any) -> None:
        """`model` is MuJoCo's, which a brax system keeps as `mj_model`."""
        kinds, colours = model.geom_type, _colours(model)
        solid = np.flatnonzero((kinds > _HEIGHTS) & (model.geom_rgba[:, 3] > 0)).tolist()
        self._geoms = [_geom(model, i, colours[model.geom_bodyid[i]]) for i in solid]
        level = np.abs(model.geom_quat[:, 1:3]).max(axis=1) < 1e-3
        floors = model.geom_pos[(kinds <= _HEIGHTS) & level, 2]
        self._ground = float(floors.min()) if floors.size else None
        self._model, self._across = model, _axis_across(model)
        self._camera: Camera | None = None

        # The first body travels if it is free, or slides without a limit.
        endless = (model.jnt_type == _SLIDE) & (model.jnt_limited == 0)
        self._travels = (((model.jnt_type == _FREE) | endless) & (model.jnt_bodyid == 1)).any()
        self._subject = model.body_rootid == 1 if self._travels else np.ones(model.nbody, bool)

    def draw(self, positions: np.ndarray, quaternions: np.ndarray) -> Image.Image:
        """The links' positions are [links, 3], and their quaternions [links, 4]."""
        origins = np.vstack([np.zeros(3), positions])
        turns = np.vstack([(1, 0, 0, 0), quaternions])
        geoms = [
            geom._replace(points=origins[geom.body] + _rotated(geom.points, turns[geom.body]))
            for geom in self._geoms
        ]
        camera = self._aimed([geom for geom in geoms if self._subject[geom.body]], origins)
        canvas = Canvas(SIZE, SIZE[0], background=camera.backdrop(self._ground))
        if self._ground is not None:
            for geom in geoms:
                _draw_shadow(canvas, camera, geom, self._ground)
        for geom in sorted(geoms, key=lambda g: -self._distance(g, camera)):
            (_draw_round if geom.radius else _draw_faces)(canvas, camera, geom)
        return canvas.picture()

    def _aimed(self, subject: list[Geom], origins: np.ndarray) -> Camera:
        points = np.vstack([g.points + side * g.radius for g in subject for side in (-1, 1)])
        low, high = points.min(axis=0), points.max(axis=0)
        if self._camera is None:
            radius = float(np.linalg.norm(high - low)) / 2 * (1.45 if self._travels else 0.9)
            angles = {"y": (0, 10), "z": (0, 65), "": (25, 20 if self._travels else 40)}
            self._camera = Camera((low + high) / 2, radius, *angles[self._across])
        camera = self._camera
        if self._travels and np.isfinite(points).all():
            # A mean by mass moves smoothly, where any one link would shake the picture.
            x, y, _ = np.average(origins, axis=0, weights=self._model.body_mass * self._subject)
            # Height is followed only to keep the body in view, so that jumps and falls show.
            room = 0.9 * camera.radius
            camera.target = np.array(
                [x, y, np.clip(camera.target[2], high[2] - room, low[2] + room)]
            )
        return camera

    def _distance(self, geom: Geom, camera: Camera) -> float:
        centre = geom.points.mean(axis=0)
        if not self._across:
            return float(np.linalg.norm(centre - camera.eye))
        # Parts in one plane keep the model's order, or they would flicker through each other.
        return float(np.round(centre[1] if self._across == "y" else -centre[2], 2))


def _axis_across(model: Any) -> str:
    """For a body that moves in a plane, the axis along which it reads best; else nothing."""
    if (model.jnt_type >= _SLIDE).all():
        hinges = np.abs(model.jnt_axis[model.jnt_type == _HINGE])
        for name, axis in (("y", 1), ("z", 2)):
            if (hinges[:, axis] > 0.99).all():
                return name
    return ""


def _colours(model: Any) -> list[Colour]:
    """One for each body. The models' own are nearly all one brown, which hides what is what."""
    limbs, objects = itertools.cycle(_LIMBS), itertools.cycle(_OBJECTS)
    parents = model.body_parentid.tolist()
    colours: list[Colour] = [GREY, BLUE]
    for parent in parents[2:]:
        if parent == 0:
            colours.append(next(objects))
        elif parent == 1 or parents.count(parent) > 1:
            colours.append(next(limbs))
        else:
            colours.append(colours[parent])
    return colours


def _geom(model: Any, index: int, colour: Colour) -> Geom:
    kind, size, radius = model.geom_type[index], model.geom_size[index], 0.0
    if kind in (_SPHERE, _CAPSULE):
        half = size[1] if kind == _CAPSULE else 0
        points, radius = np.array([(0, 0, -half), (0, 0, half)]), size[0]
    elif kind == _ELLIPSOID:
        angles = np.linspace(0, np.pi, 9)
        points = _turned(np.sin(angles), -np.cos(angles), 16) * size
    elif kind == _CYLINDER:
        points = _turned([0, 1, 1, 0], [-1, -1, 1, 1], 20) * size[[0, 0, 1]]
    else:  # a box, or the box around a mesh
        points = _turned(np.sqrt([0, 2, 2, 0]), [-1, -1, 1, 1], 4) * size
    points = model.geom_pos[index] + _rotated(points, model.geom_quat[index])
    return Geom(model.geom_bodyid[index], points, radius, colour)


def _turned(radii: Any, heights: Any, sides: int) -> np.ndarray:
    """A profile turned about z, as faces of four corners that run anticlockwise from outside."""
    angles = (np.arange(sides + 1) + 0.5) * 2 * np.pi / sides
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    grid = np.stack([x, y, np.outer(heights, np.ones(sides + 1))], axis=-1)
    corners = [grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]]
    return np.stack(corners, axis=2).reshape(-1, 3)


def _rotated(points: np.ndarray, quaternion: np.ndarray) -> np.ndarray:
    w, x, y, z = quaternion
    cross = np.array([(0, -z, y), (z, 0, -x), (-y, x, 0)])
    return points @ (np.eye(3) + 2 * w * cross + 2 * cross @ cross).T


def _draw_round(canvas: Canvas, camera: Camera, geom: Geom) -> None:
    ends, zoom = camera.project(geom.points)
    radii = np.maximum(geom.radius * zoom, 1)
    canvas.rod(ends[0], ends[1], radii + 1, mixed(geom.colour, INK, 0.6))
    canvas.rod(ends[0], ends[1], radii, geom.colour)
    lit = ends + np.outer(radii, (-0.25, 0.25))
    canvas.rod(lit[0], lit[1], 0.4 * radii, mixed(geom.colour, PAPER, 0.25))


def _draw_faces(canvas: Canvas, camera: Camera, geom: Geom) -> None:
    """Each shape is convex, so the faces that look at the camera do not overlap."""
    faces, pixels = geom.points.reshape(-1, 4, 3), camera.project(geom.points)[0].reshape(-1, 4, 2)
    normals = np.cross(faces[:, 2] - faces[:, 0], faces[:, 3] - faces[:, 1])
    for face in np.flatnonzero(np.sum(normals * (camera.eye - faces[:, 0]), axis=1) > 0):
        light = normals[face] @ _LIGHT / np.linalg.norm(normals[face])
        canvas.polygon(pixels[face], mixed(geom.colour, INK, 0.3 * (1 - light)))


def _draw_shadow(canvas: Canvas, camera: Camera, geom: Geom, ground: float) -> None:
    """Straight down, which shows how far above the ground the body is."""
    flat = geom.points * (1, 1, 0) + (0, 0, ground)
    if geom.radius:
        dx, dy, _ = flat[1] - flat[0]
        angles = np.arctan2(dy, dx) + np.linspace(-np.pi / 2, np.pi / 2, 9)
        cap = geom.radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
        canvas.polygon(camera.project(np.vstack([flat[1] + cap, flat[0] - cap]))[0], _SHADOW)
    else:
        for face in camera.project(flat)[0].reshape(-1, 4, 2):
            canvas.polygon(face, _SHADOW)
