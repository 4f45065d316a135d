"""Pictures of MuJoCo models: each shape is where the state puts it, and the camera keeps up."""

from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

from purejaxppo import make_env
from purejaxppo.viz.rendering import canvas
from purejaxppo.viz.rendering.bodies import Bodies
from purejaxppo.viz.rendering.painters import mujoco_painter
from purejaxppo.viz.rendering.raster import rasterise
from tests.helpers import assert_close
from tests.viz.pixels import pixels_in, places

pytestmark = pytest.mark.slow

RED, GREEN = (255, 0, 0), (0, 255, 0)
FLOOR = '<geom type="plane" size="1 1 1"/>'
TABLE = '<geom type="box" size="9 9 .1" pos="0 0 -.1" rgba=".9 .9 .9 1"/>'
BALL = '<body pos="0 0 .1"><freejoint/><geom size=".1" rgba="1 0 0 1"/></body>'
WEDGE = '<mesh name="wedge" vertex="{}"/>'.format(
    " ".join(f"{x} {y} {z}" for x, z in [(-0.3, -0.3), (0.3, -0.3), (0, 0.3)] for y in (0, 0.02))
)


def model_of(world, assets=""):
    xml = f"<mujoco><asset>{assets}</asset><worldbody>{world}</worldbody></mujoco>"
    return mujoco.MjModel.from_xml_string(xml)


def drawing(world, assets=""):
    """A function that draws the model, with the given fields of its data changed."""
    model = model_of(world, assets)
    painter = mujoco_painter(model, 0.02)

    def draw(**fields):
        data = mujoco.MjData(model)
        for name, value in fields.items():
            getattr(data, name).flat[: len(value)] = value
        return np.asarray(painter.draw(SimpleNamespace(state={"a": 1, "b": (2, data)})))

    return draw


def facing(geoms):
    """A body that the camera sees along y."""
    return f'<body><joint axis="0 1 0"/><geom size=".001" group="3"/>{geoms}</body>'


def coloured(picture):
    return np.ptp(np.asarray(picture), axis=-1) > 40


def shadow(picture):
    return places((picture.min(axis=-1) > 140) & (picture.max(axis=-1) < 190) & ~coloured(picture))


def test_the_depth_buffer_agrees_with_a_ray_through_each_pixel():
    random, (width, height) = np.random.default_rng(0), (40, 30)
    corners = random.uniform((0, 0, -0.3), (2 * width, 2 * height, 3), (3, 60, 3)).transpose(
        2, 0, 1
    )
    marks = np.arange(1, 61, dtype=np.uint32)
    _, drawn = rasterise(corners, np.full((3, 60), 1e7), marks, (width, height))

    rays = np.stack([*np.meshgrid(range(width), range(height)), np.ones((height, width))])
    triangles = corners.transpose(2, 0, 1)
    weights = np.tensordot(np.linalg.inv(triangles), rays, 1)
    hit = (weights > 0).all(axis=1) & (np.linalg.det(triangles) < 0)[:, None, None]
    expected = np.where(hit.any(axis=0), marks[(weights.sum(axis=1) * hit).argmax(axis=0)], 0)
    assert len(np.unique(expected)) > 8
    assert (corners[2, :, np.unique(expected)[1:] - 1] < 0).any()  # some reach behind the eye
    np.testing.assert_array_equal(drawn, expected)


@pytest.mark.parametrize(
    ("shape", "share"),
    [
        ('geom type="box" size=".3 .01 .3"', 1),
        ('geom type="cylinder" size=".3 .01" euler="90 0 0"', np.pi / 4),
        ('geom type="ellipsoid" size=".3 .01 .3"', np.pi / 4),
        ('geom type="capsule" size=".15 .15"', (4 + np.pi) / 8),
        ('geom type="mesh" mesh="wedge"', 1 / 2),
        ('site type="mesh" mesh="wedge"', 1 / 2),
    ],
)
def test_each_shape_fills_its_share_of_the_box_around_it(shape, share):
    body = np.argwhere(coloured(drawing(facing(f'<{shape} rgba="1 0 0 1"/>'), WEDGE)()))
    assert_close(len(body) / np.prod(np.ptp(body, axis=0) + 1), share, atol=0.04)


def test_of_two_bars_that_cross_each_hides_the_other_where_it_is_nearer():
    bar = '<geom type="box" size=".3 .01 .05" euler="0 0 {}" rgba="{} 1"/>'
    picture = drawing(facing(bar.format(30, "1 0 0") + bar.format(-30, "0 1 0")))()
    red, green = pixels_in(RED, picture)[:, 0], pixels_in(GREEN, picture)[:, 0]
    assert (red < 0).mean() > 0.6
    assert (green > 0).mean() > 0.6


@pytest.mark.parametrize("tag", ["geom", "site"])
def test_groups_and_alpha_decide_what_shows(tag):
    def picture(attributes):
        cover = f'<{tag} size=".12" pos="0 -.2 0" {attributes}/>'
        return drawing(facing('<geom size=".1" rgba="1 0 0 1"/>') + cover)()

    bare = picture('rgba="0 1 0 0"')
    assert len(pixels_in(RED, bare)) > 1000
    assert (picture('rgba="0 1 0 1" group="3"') == bare).all()
    assert len(pixels_in(GREEN, picture('rgba="0 1 0 1" group="2"')[150:190, 220:260])) == 1600
    red, green, _ = picture('rgba="0 1 0 .3"')[170, 240]
    assert min(red, green) > 60


def test_a_colour_is_the_models_own_unless_most_bodies_share_it():
    chain = '<body><joint/><geom size=".1" material="paint"/>'
    chain += '<body pos=".3 0 0"><joint/>{}</body></body>'
    paint = '<texture name="t" builtin="flat" rgb1="0 1 0" width="4" height="4" type="2d"/>'
    paint += '<material name="paint" texture="t"/>'
    own = drawing(chain.format('<geom size=".1" material="paint" rgba="1 0 0 1"/>'), paint)()
    assert min(len(pixels_in(colour, own)) for colour in (RED, GREEN)) > 500
    same = drawing(chain.format('<geom size=".1" material="paint"/>'), paint)()
    assert min(len(pixels_in(colour, same)) for colour in (canvas.BLUE, canvas.ORANGE)) > 500


def test_a_hill_hides_a_ball_that_is_behind_it():
    ridge = '<hfield name="ridge" nrow="3" ncol="2" size="1 .4 .5 .1" elevation="0 0 1 1 0 0"/>'
    draw = drawing('<geom type="hfield" hfield="ridge"/>' + BALL, ridge)
    assert len(pixels_in(RED, draw(qpos=(0, -0.5)))) > 1000
    assert not len(pixels_in(RED, draw(qpos=(0, 0.5))))


def test_a_tilted_plane_buries_a_ball_only_on_its_high_side():
    draw = drawing('<geom type="plane" size="5 5 1" euler="0 -10 0"/>' + BALL)
    low, high = (len(pixels_in(RED, draw(qpos=(x,)))) for x in (-0.6, 0.6))
    assert 0 < high < 0.9 * low


@pytest.mark.parametrize("under", [FLOOR, TABLE])
def test_the_shadow_parts_from_a_ball_that_leaves_the_ground(under):
    draw = drawing(under + BALL)

    def gap(height):
        picture = draw(qpos=(0, 0, height))
        return pixels_in(RED, picture)[:, 1].min() - np.median(shadow(picture)[:, 1])

    assert gap(0.1) < 15
    assert gap(0.2) > 45


def test_a_mocap_body_is_where_the_state_puts_it():
    bar = '<body mocap="true"><site type="box" size=".1 .01 .01" rgba="0 1 0 1"/></body>'
    draw = drawing(facing('<geom size=".01" pos=".4 0 0"/>') + bar)
    left = pixels_in(GREEN, draw(mocap_pos=(-0.2, 0, 0)))
    right = pixels_in(GREEN, draw(mocap_pos=(0.2, 0, 0), mocap_quat=(1, 0, 1, 0)))
    assert left[:, 0].max() < 0 < right[:, 0].min()
    assert [np.ptp(each, axis=0).argmax() for each in (left, right)] == [0, 1]


def test_the_camera_follows_the_driven_robot_and_takes_in_a_goal_nearby():
    other = '<body pos="9 0 0"><joint/><joint axis="1 0 0"/><geom size=".1"/></body>'
    goal = '<body mocap="true" pos=".5 0 .1"><site size=".03" rgba="0 1 0 1"/></body>'
    robot = BALL.replace("<freejoint/>", '<joint name="x" type="slide" axis="1 0 0"/>')
    world = f'{other}{goal}{robot}</worldbody><actuator><motor joint="x"/></actuator><worldbody>'
    draw = drawing(world)
    assert len(pixels_in(GREEN, draw())) > 50
    assert_close(pixels_in(RED, draw(qpos=(0, 0, 5))).mean(axis=0), [0, 0], atol=3)


def test_the_view_of_an_arm_widens_for_a_dropped_thing_but_not_for_ever():
    arm = '<body><joint type="ball"/><geom size=".1" rgba="0 1 0 1"/></body>'
    draw = drawing(arm + BALL.replace('pos="0 0 .1"', 'pos=".3 0 0"'))
    draw()
    assert len(pixels_in(RED, draw(qpos=(1, 0, 0, 0, 0.3, 0, -0.4)))) > 1000
    assert len(pixels_in(GREEN, draw(qpos=(1, 0, 0, 0, 0.3, 0, -50)))) > 1000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e30])
def test_a_state_that_blew_up_shows_the_last_good_pose(wild):
    draw = drawing(FLOOR + BALL)
    assert len(pixels_in(RED, draw(qpos=[wild] * 7))) > 1000
    good = draw(qpos=(0.3, 0, 0.2))
    assert (draw(qpos=[wild] * 7) == good).all()


@pytest.mark.parametrize("world", ["", FLOOR, facing("")])
def test_a_model_with_no_body_to_show_has_a_picture(world):
    assert drawing(world)().shape == (320, 480, 3)


def test_a_state_without_the_models_physics_is_named():
    draw = mujoco_painter(model_of(BALL), 0.02).draw
    with pytest.raises(ValueError, match="nothing in it has the attribute qpos"):
        draw(SimpleNamespace(state={"x": np.zeros(7)}))
    with pytest.raises(ValueError, match=r"qpos has the shape \(1,\).*\(7,\)"):
        draw(SimpleNamespace(state=SimpleNamespace(qpos=np.zeros(1))))


def test_every_brax_body_fills_its_picture_and_the_camera_follows_those_that_travel():
    from purejaxppo.envs.suites import brax

    fixed = {"inverted_pendulum", "inverted_double_pendulum", "reacher", "pusher"}
    for name in sorted(set(brax.names()) - {"fast"}):
        model = make_env(f"brax/{name}").env.sys.mj_model
        bodies, data = Bodies(model), mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        positions, quaternions = data.xpos[1:], data.xquat[1:]
        first = bodies.draw(positions, quaternions)
        body = coloured(first)
        assert body.sum() == body[5:-5, 5:-5].sum() > 300, name

        far = bodies.draw(np.add(positions, (50.3, 0, 0)), quaternions)
        if name in fixed:
            assert not coloured(far).any(), name
        else:
            assert (coloured(far) != body).sum() < body.sum() / 20, name
            assert (np.asarray(far) != first).any(axis=-1).mean() > 0.1, name  # the ground moved
            assert coloured(bodies.draw(np.add(positions, (0, 0, 9)), quaternions)).sum() > 500
