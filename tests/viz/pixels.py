"""Where things are in a picture: (x, y) in pixels, with y upwards from its middle."""

import numpy as np


def places(mask):
    rows, columns = np.nonzero(mask)
    return np.stack([columns - mask.shape[1] / 2, mask.shape[0] / 2 - rows], axis=1)


def pixels_of(colour, picture):
    return places(np.abs(np.asarray(picture, int) - colour).max(axis=-1) < 8)


def place_of(colour, picture):
    return pixels_of(colour, picture).mean(axis=0)


def pixels_in(colour, picture):
    """Those of that colour in any light."""
    picture = np.asarray(picture, float) + 1e-9
    hues = picture / picture.max(axis=-1, keepdims=True)
    return places(np.abs(hues - np.divide(colour, max(colour))).max(axis=-1) < 0.1)
