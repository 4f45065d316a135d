"""MinAtar's games: each channel of the 10 × 10 observation is a shape in a colour."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from purejaxppo.viz.rendering.canvas import (
    BLUE,
    GREEN,
    ORANGE,
    PAPER,
    PURPLE,
    RED,
    YELLOW,
    Canvas,
    Colour,
    Scene,
    mixed,
)

_CELLS, _CELL = 10, 32
_NIGHT, _GRID, _TRAIL = (16, 18, 26), (30, 33, 44), (96, 102, 120)
_PLAYER = (90, 220, 240)

Layer = tuple[int, str, Colour]  # a channel, its shape and its colour

# By the name of gymnax's class. Later layers cover earlier ones.
_GAMES: dict[str, list[Layer]] = {
    "MinAsterix": [
        (2, "dot", _TRAIL),
        (3, "ball", YELLOW),
        (1, "block", RED),
        (0, "ball", _PLAYER),
    ],
    "MinBreakout": [
        (2, "dot", _TRAIL),
        (3, "block", ORANGE),
        (0, "block", _PLAYER),
        (1, "ball", PAPER),
    ],
    "MinFreeway": [
        # The trail's channel gives the car's speed, from the fastest to the slowest.
        *((2 + slow, "dot", mixed(YELLOW, _TRAIL, slow / 4)) for slow in range(5)),
        (1, "block", RED),
        (0, "ball", _PLAYER),
    ],
    "MinSeaquest": [
        (3, "dot", _TRAIL),
        (7, "bar", BLUE),  # oxygen
        (8, "dot", GREEN),  # divers on board
        (9, "ball", GREEN),
        (5, "ball", PURPLE),  # fish
        (6, "block", RED),
        (1, "bar", _PLAYER),  # the tail
        (0, "block", _PLAYER),
        (2, "dot", PAPER),
        (4, "dot", ORANGE),
    ],
    # Channels 2 and 3 repeat the aliens, to say which way they move.
    "MinSpaceInvaders": [
        (1, "block", GREEN),
        (0, "block", _PLAYER),
        (4, "dot", PAPER),
        (5, "dot", ORANGE),
    ],
}


def _draw(layers: list[Layer], obs: np.ndarray, params: Mapping[str, Any]) -> Image.Image:
    board, picture = obs.reshape(_CELLS, _CELLS, -1), _empty_board().copy()
    for channel, shape, colour in layers:
        for row, column in np.argwhere(board[..., channel]).tolist():
            picture.paste(colour, (column * _CELL, row * _CELL), _stencil(shape))
    return picture


@functools.cache
def _empty_board() -> Image.Image:
    pixels = np.full((_CELLS * _CELL, _CELLS * _CELL, 3), _NIGHT, np.uint8)
    pixels[::_CELL], pixels[:, ::_CELL] = _GRID, _GRID
    return Image.fromarray(pixels)


@functools.cache
def _stencil(shape: str) -> Image.Image:
    canvas, white = Canvas((_CELL, _CELL), 1, background=(0, 0, 0)), (255, 255, 255)
    if shape in ("ball", "dot"):
        canvas.disc((0, 0), 0.38 if shape == "ball" else 0.17, white)
    else:
        width, height = (0.86, 0.86) if shape == "block" else (1, 0.4)
        canvas.box((0, 0), width, height, white)
    return canvas.picture().convert("L")


SCENES = {name: Scene(functools.partial(_draw, layers), 0.08) for name, layers in _GAMES.items()}
