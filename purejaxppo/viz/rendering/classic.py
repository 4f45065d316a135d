"""gymnax's classic control. Each picture is framed to hold all that the parameters allow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from purejaxppo.viz.rendering.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE,
    PAPER,
    RED,
    Canvas,
    Scene,
)

_SQUARE = (320, 320)


def cart_pole(obs: np.ndarray, params: Mapping[str, Any]) -> Image.Image:
    x, _, angle, _ = obs
    edge, pole = params["x_threshold"], 2 * params["length"]  # `length` is half of the pole
    span = max(2 * edge + 1, 2.8 * (pole + 0.6))
    canvas = Canvas((560, 200), span, (0, span / 5.6 - 0.45))
    canvas.box((0, -0.26 - span / 2), span, span, PALE)
    canvas.box((0, -0.26), span, 2 * canvas.pixel, GREY)
    canvas.box((0, -0.32), 2 * canvas.pixel, 0.12, GREY)
    for side in (-1, 1):
        canvas.box((side * edge, -0.26), 3 * canvas.pixel, 0.24, RED)
    canvas.box((x, -0.08), 0.56, 0.2, BLUE)
    for side in (-1, 1):
        canvas.disc((x + side * 0.17, -0.19), 0.065, INK)
    canvas.rod((x, 0), (x + pole * np.sin(angle), pole * np.cos(angle)), 0.04, ORANGE)
    canvas.disc((x, 0), 0.025, INK)
    return canvas.picture()


def pendulum(obs: np.ndarray, params: Mapping[str, Any]) -> Image.Image:
    (cos, sin, _), length = obs, params["l"]
    canvas = Canvas(_SQUARE, 2.5 * max(length, 1))
    canvas.disc((0, 0), length + canvas.pixel, PALE)
    canvas.disc((0, 0), length - canvas.pixel, PAPER)
    canvas.rod((0, 0), (0, length + 16 * canvas.pixel), canvas.pixel, GREEN)
    tip = (-length * sin, length * cos)  # the angle runs anticlockwise from upright
    canvas.rod((0, 0), tip, 8 * canvas.pixel, ORANGE)
    canvas.disc((0, 0), 11 * canvas.pixel, BLUE)
    canvas.disc((0, 0), 4 * canvas.pixel, INK)
    return canvas.picture()


def acrobot(obs: np.ndarray, params: Mapping[str, Any]) -> Image.Image:
    upper, lower = params["link_length_1"], 1.0  # gymnax's physics never reads the second
    first, second = np.arctan2(obs[1], obs[0]), np.arctan2(obs[3], obs[2])
    elbow = upper * np.array([np.sin(first), -np.cos(first)])
    tip = elbow + lower * np.array([np.sin(first + second), -np.cos(first + second)])
    span = 2.2 * max(upper + lower, 2)
    canvas = Canvas(_SQUARE, span)
    # gymnax takes both links to be 1 long when it tests for the goal.
    canvas.box((0, (upper + lower) / 2), span, 2 * canvas.pixel, GREEN)
    canvas.rod((0, 0), elbow, 7 * canvas.pixel, BLUE)
    canvas.rod(elbow, tip, 7 * canvas.pixel, ORANGE)
    for joint in (np.zeros(2), elbow):
        canvas.disc(joint, 4 * canvas.pixel, INK)
    return canvas.picture()


def mountain_car(obs: np.ndarray, params: Mapping[str, Any]) -> Image.Image:
    def road(x: Any) -> np.ndarray:
        return np.stack([x, 0.35 * np.sin(3 * x)], axis=-1)

    left, right = params["min_position"], params["max_position"]
    span = max(right - left + 0.3, 2.1)
    canvas = Canvas((480, 260), span, ((left + right) / 2, 0.08))
    hills = road((left + right) / 2 + np.linspace(-span / 2, span / 2, 120))
    for depth, colour in ((0, GREY), (2 * canvas.pixel, PALE)):
        below = [(hills[-1, 0], -span), (hills[0, 0], -span)]
        canvas.polygon(np.vstack([hills - (0, depth), below]), colour)
    wall, flag = road(left - 0.09), road(params["goal_position"])
    canvas.rod(wall, np.add(wall, (0, 0.1)), 2 * canvas.pixel, GREY)
    canvas.polygon(np.add(flag, [(0, 0.22), (0.11, 0.18), (0, 0.14)]), GREEN)
    canvas.rod(flag, np.add(flag, (0, 0.22)), canvas.pixel, INK)

    slope = np.arctan(1.05 * np.cos(3 * obs[0]))
    axes = np.array([(np.cos(slope), np.sin(slope)), (-np.sin(slope), np.cos(slope))])
    outline = [(-8, 2), (8, 2), (8, 6), (4, 6.5), (2, 10), (-4, 10), (-6, 6.5), (-8, 6)]
    canvas.polygon(road(obs[0]) + 0.01 * np.array(outline) @ axes, BLUE)
    for wheel in ((-0.045, 0.02), (0.045, 0.02)):
        canvas.disc(road(obs[0]) + wheel @ axes, 0.02, INK)
    return canvas.picture()


# By the name of gymnax's class.
SCENES = {
    "CartPole": Scene(cart_pole, 0.02),
    "Pendulum": Scene(pendulum, 0.05),
    "Acrobot": Scene(acrobot, 0.2),
    "MountainCar": Scene(mountain_car, 0.03),
    "ContinuousMountainCar": Scene(mountain_car, 0.03),
}
