"""What can be seen of a MuJoCo model: its geoms and sites, and their colours."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from purejaxppo.viz.rendering import shapes
from purejaxppo.viz.rendering.canvas import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, YELLOW, Colour
from purejaxppo.viz.rendering.shapes import Kind

_LAST_GROUP = 2  # as in MuJoCo's viewer. Models put the shapes that only collide in later ones.
_UNSET = (0.5, 0.5, 0.5, 1)  # the rgba that leaves the colour to the material
_LIMBS, _OBJECTS = (ORANGE, GREEN, PURPLE, YELLOW), (RED, GREEN, YELLOW)
_GROUND = (232, 235, 236)
_MESHES = (int(Kind.mjGEOM_MESH), int(Kind.mjGEOM_SDF))


class Part(NamedTuple):
    body: int  # 0 is the world
    triangles: np.ndarray  # [N, 3 corners, 3], in the body's frame
    colour: Colour
    ground: bool
    translucent: bool


def parts_of(model: mujoco.MjModel, grain: float) -> list[Part]:
    """`grain` is the length below which a mesh's detail is dropped."""
    geoms = [model.geom(i) for i in range(model.ngeom)]
    sites = [model.site(i) for i in range(model.nsite)]
    shown = [
        (each, rgba)
        for each in geoms + sites
        if each.group[0] <= _LAST_GROUP and (rgba := _rgba(model, each))[3] > 0
    ]
    common, by_body = _common_colour(model, shown), _body_colours(model)
    parts = []
    for each, rgba in shown:
        body, kind, turn = int(each.bodyid[0]), int(each.type[0]), matrix(each.quat)
        ground = kind == Kind.mjGEOM_HFIELD or (kind == Kind.mjGEOM_PLANE and turn[2, 2] > 0.5)
        colour = by_body[body] if rgba == common and kind not in _MESHES else rgba[:3]
        for piece in _pieces(model, each, grain, level=turn[2, 2] > 0.9999):
            placed = (piece.reshape(-1, 3) @ turn.T + each.pos).reshape(-1, 3, 3)
            parts.append(Part(body, placed, _GROUND if ground else colour, ground, rgba[3] < 192))
    return [part for part in parts if len(part.triangles)]


def moving(model: mujoco.MjModel) -> np.ndarray:
    """For each body, whether a joint or the task can move it."""
    return (model.body_weldid > 0) | (model.body_mocapid[model.body_rootid] >= 0)


def matrix(quaternion: np.ndarray) -> np.ndarray:
    turn = np.empty(9)
    mujoco.mju_quat2Mat(turn, np.asarray(quaternion, float))
    return turn.reshape(3, 3)


def _is_geom(each: Any) -> bool:
    return hasattr(each, "contype")  # a site touches nothing


def _pieces(model: mujoco.MjModel, each: Any, grain: float, level: bool) -> Iterator[np.ndarray]:
    kind = int(each.type[0])
    if kind == Kind.mjGEOM_HFIELD:
        yield from shapes.height_field(model, each.dataid[0])
    elif kind in _MESHES and _is_geom(each):
        yield shapes.mesh(model, each.dataid[0], grain)
    elif kind in _MESHES:  # The compiler centres a mesh, and makes up for that only in a geom.
        mesh = model.site_dataid[each.id]
        turn = matrix(model.mesh_quat[mesh])
        yield shapes.mesh(model, mesh, grain) @ turn.T + model.mesh_pos[mesh]
    else:
        # A floor holds a body up beyond its stated size, and runners do get that far.
        endless = kind == Kind.mjGEOM_PLANE and level
        yield shapes.primitive(kind, np.zeros(3) if endless else each.size)


def _rgba(model: mujoco.MjModel, each: Any) -> Colour:
    """A texture counts as its mean colour."""
    rgba, material = each.rgba.copy(), each.matid[0]
    if material >= 0 and tuple(rgba) == _UNSET:
        rgba = model.mat_rgba[material].copy()
        texture = model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]
        if texture >= 0:
            count, channels = model.tex_height * model.tex_width, model.tex_nchannel[texture]
            texels = model.tex_data[model.tex_adr[texture] :][: count[texture] * channels]
            sample = texels.reshape(-1, channels)[:: 1 + count[texture] // 5000, :3]
            rgba[:3] *= sample.mean(axis=0) / 255
    return tuple(np.rint(255 * rgba.clip(0, 1)).astype(int).tolist())


def _common_colour(model: mujoco.MjModel, shown: list[tuple[Any, Colour]]) -> Colour | None:
    """The colour that most of the jointed bodies share, which so hides what is what."""
    pairs = {
        (int(each.bodyid[0]), rgba)
        for each, rgba in shown
        if _is_geom(each) and model.body_weldid[each.bodyid[0]]
    }
    counts = collections.Counter(rgba for _, rgba in sorted(pairs))
    half = len({body for body, _ in pairs}) / 2
    return next((rgba for rgba, count in counts.most_common(1) if count > max(half, 1)), None)


def _body_colours(model: mujoco.MjModel) -> list[Colour]:
    """Blue for the trunk, and a colour for each limb and for each other object."""
    limbs = itertools.cycle(_LIMBS)
    roots = itertools.chain([BLUE], itertools.cycle(_OBJECTS))
    moves = (model.body_weldid > 0) & (model.body_mocapid[model.body_rootid] < 0)
    # What each body with a joint hangs from. Bodies welded together count as one.
    anchors = np.where(model.body_jntnum > 0, model.body_weldid[model.body_parentid], 0).tolist()
    colours: list[Colour] = [GREY]
    for body, parent in enumerate(model.body_parentid.tolist()[1:], 1):
        if model.body_mocapid[body] >= 0:
            colours.append(RED)
        elif moves[body] and not moves[parent]:
            colours.append(next(roots))
        elif anchors[body] and (colours[parent] == BLUE or anchors.count(anchors[body]) > 1):
            colours.append(next(limbs))
        else:
            colours.append(colours[parent])
    return colours
