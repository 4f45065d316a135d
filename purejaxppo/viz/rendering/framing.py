"""Where the camera looks: it follows a robot that travels, and takes in all of one that stays."""

import itertools
from collections.abc import Iterator

import mujoco
import numpy as np

from purejaxppo.viz.rendering.camera import DISTANCE, SIZE, Camera
from purejaxppo.viz.rendering.parts import Part, moving

_FREE, _BALL, _SLIDE, _HINGE = range(4)  # MuJoCo's numbers for the kinds of joint
_WIDEST = 3  # times the closest view. A goal or a dropped thing that needs more is let go.
_TRIED_POSES = 200


class Framing:
    """Moves `camera` for each pose of an episode in turn."""

    def __init__(self, model: mujoco.MjModel, parts: list[Part]) -> None:
        robot = _robot(model)
        self._travels, across = _travels(model, robot), _axis_across(model, robot)
        angles = {"y": (0, 12), "z": (0, 65), "": (25, 20 if self._travels else 30)}
        self.camera = Camera(*angles[across])

        subject = robot if self._travels else robot | moving(model)
        solid = [part for part in parts if not part.ground]
        chosen = [part for part in solid if subject[part.body]] or solid
        self._bodies = np.array([part.body for part in chosen] or [0])
        self._hulls = np.array([_hull(part.triangles) for part in chosen] or [_hull(np.eye(3))])
        self._masses = (model.body_mass + 1e-9) * subject
        self._goals = model.body_mocapid >= 0
        self._bounds = np.empty((0, 3))  # of what must stay in view, along the camera's axes
        self._first_radius = 0.0
        if across and not self._travels:
            # A pendulum or a cart soon sweeps all of its reach, where an arm seldom does.
            self._bounds = np.vstack([self._points(*pose) for pose in _poses(model)])
            self._bounds = self._bounds @ self.camera.axes.T

    def aim(self, origins: np.ndarray, turns: np.ndarray) -> None:
        """The bodies' positions are [bodies, 3], and their rotations [bodies, 3, 3]."""
        points = self._points(origins, turns)
        if self._travels:
            # A mean by mass moves smoothly, where any one link would shake the picture.
            centre = np.average(origins, axis=0, weights=self._masses)
            self._follow(points, centre, origins[self._goals])
        else:
            self._take_in(points)
        self._first_radius = self._first_radius or self.camera.radius

    def _points(self, origins: np.ndarray, turns: np.ndarray) -> np.ndarray:
        return (self._hulls @ turns[self._bodies].mT + origins[self._bodies, None]).reshape(-1, 3)

    def _follow(self, points: np.ndarray, centre: np.ndarray, goals: np.ndarray) -> None:
        camera, low, high = self.camera, points.min(axis=0), points.max(axis=0)
        if not self._first_radius:
            own = 0.68 * float(np.linalg.norm(high - low))
            offsets = np.abs((goals - centre) @ camera.axes[:2].T)
            reaches = 1.4 * (offsets * (SIZE[1] / SIZE[0], 1)).max(axis=1)
            camera.target = (low + high) / 2
            camera.radius = reaches[reaches < _WIDEST * own].max(initial=own)
        # Height is followed only to keep the body in view, so that jumps and falls show.
        room = 0.8 * camera.radius
        height = np.clip(camera.target[2], high[2] - room, low[2] + room)
        camera.target = np.array([*centre[:2], height])

    def _take_in(self, points: np.ndarray) -> None:
        """The view only ever widens, and so comes to rest."""
        seen = np.vstack([self._bounds, points @ self.camera.axes.T])
        low, high = seen.min(axis=0), seen.max(axis=0)
        x, y, depth = (high - low) / 2
        radius = 1.1 * max(x * SIZE[1] / SIZE[0], y) + depth / DISTANCE
        if not self._first_radius or radius < _WIDEST * self._first_radius:
            self._bounds = np.stack([low, high])
            self.camera.target, self.camera.radius = (low + high) / 2 @ self.camera.axes, radius


def _robot(model: mujoco.MjModel) -> np.ndarray:
    """For each body, whether it is in the tree with the most driven joints, or else joints."""
    roots = model.body_rootid[model.jnt_bodyid]
    driven = model.actuator_trnid[model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), 0]
    votes = np.bincount([*roots, *roots[driven].repeat(len(roots))], minlength=1)
    return model.body_rootid == votes.argmax()


def _travels(model: mujoco.MjModel, robot: np.ndarray) -> bool:
    """Whether its base is free, or slides with no limit and no spring."""
    base = robot & (model.body_weldid[model.body_parentid] == 0)
    endless = (model.jnt_type == _SLIDE) & (model.jnt_limited == 0) & (model.jnt_stiffness == 0)
    return bool((((model.jnt_type == _FREE) | endless) & base[model.jnt_bodyid]).any())


def _axis_across(model: mujoco.MjModel, robot: np.ndarray) -> str:
    """For a robot that moves in a plane, the axis across that plane; else nothing."""
    data, own = mujoco.MjData(model), robot[model.jnt_bodyid]
    mujoco.mj_kinematics(model, data)
    kinds, axes = model.jnt_type[own], np.abs(data.xaxis[own])
    for name, along in (("y", axes[:, 1]), ("z", axes[:, 2])):
        if np.where(kinds == _HINGE, along > 0.99, (kinds == _SLIDE) & (along < 0.01)).all():
            return name
    return ""


def _poses(model: mujoco.MjModel) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Poses from all over the joints' ranges."""
    data, random = mujoco.MjData(model), np.random.default_rng(0)
    swept = (model.jnt_type == _HINGE) | ((model.jnt_type == _SLIDE) & (model.jnt_limited == 1))
    low, high = np.where(model.jnt_limited[:, None], model.jnt_range, (-np.pi, np.pi))[swept].T
    for _ in range(_TRIED_POSES):
        data.qpos[model.jnt_qposadr[swept]] = random.uniform(low, high)
        mujoco.mj_kinematics(model, data)
        yield data.xpos, data.xmat.reshape(-1, 3, 3)


def _hull(points: np.ndarray) -> np.ndarray:
    """The points that lie furthest in each of 26 directions."""
    points, directions = points.reshape(-1, 3), list(itertools.product((-1, 0, 1), repeat=3))
    return points[(points @ np.transpose(directions)).argmax(axis=0)]
