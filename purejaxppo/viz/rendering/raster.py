"""Triangles to pixels, with a depth buffer, in NumPy: a row of a triangle is filled at once."""

import numpy as np

NEAREST = 2**31 - 1

_NEXT, _LAST = [1, 2, 0], [2, 0, 1]  # for each corner, the ends of the edge opposite it


def rasterise(
    corners: np.ndarray,
    nearness: np.ndarray,
    marks: np.ndarray,
    size: tuple[int, int],
    striped: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the nearness and the mark of the nearest triangle. Both are 0 if it has none.

    Args:
        corners: [3 coordinates, 3 corners, N]. A corner (x, y, w) is at column x / w and row
            y / w, and may be behind the eye. Only triangles that look anticlockwise are drawn.
        nearness: [3 corners, N]. Divided by w, it runs from 0 to `NEAREST`.
        marks: [N], of type uint32.
        size: the width and the height.
        striped: [N], whether a triangle leaves out every other row.
    """
    width, height = size
    x, y, w = corners
    ahead = w.min(axis=0) > 0
    levels = y / np.where(ahead, w, 1)
    tops = np.where(ahead, np.ceil(levels.min(axis=0)), 0).clip(0, height)
    bottoms = np.where(ahead, np.ceil(levels.max(axis=0)), height).clip(0, height)
    volume = (w * (y[_NEXT] * x[_LAST] - x[_NEXT] * y[_LAST])).sum(axis=0)
    beside = x < 0, x > width * w, y < 0, y > height * w
    outside = np.any([each.all(axis=0) for each in beside], axis=0)
    shown = np.flatnonzero((volume > 0) & (bottoms > tops) & ~outside)

    # Inside, a·column + b·row + c is positive for each edge. That needs no clipping at the eye.
    (x, y, w), nearness = corners.take(shown, axis=2), nearness.take(shown, axis=1)
    a, b, c = (q[_NEXT] * p[_LAST] - p[_NEXT] * q[_LAST] for p, q in ((y, w), (w, x), (x, y)))
    slopes = [(each * nearness).sum(axis=0) / volume[shown] for each in (a, b, c)]

    counts = (bottoms - tops)[shown].astype(int)
    rows = _runs(tops[shown].astype(int), counts)
    a, b, c = (each.repeat(counts, axis=1) for each in (a, b, c))
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = -(b * rows + c) / a
    rising = ~np.signbit(a)  # the sign of a zero tells which side of a level edge is inside
    lefts = np.ceil(np.fmax.reduce(np.where(rising, crossings, 0), initial=0))
    rights = np.ceil(np.fmin.reduce(np.where(rising, width, crossings), initial=width))
    owners = np.arange(len(shown)).repeat(counts)
    filled = rights > lefts
    if striped is not None:
        filled &= ~striped[shown][owners] | (rows % 2 == 0)
    rows, lefts, rights, owners = (each[filled] for each in (rows, lefts, rights, owners))

    across, down, base = (each[owners] for each in slopes)
    first, last = ((across * x + down * rows + base).clip(1, NEAREST) for x in (lefts, rights - 1))
    lengths = (rights - lefts).astype(int)
    # The nearness goes above the mark in one number, so that a maximum picks both.
    steps = ((last - first) / np.maximum(lengths - 1, 1)).astype(np.int64) << 32
    starts = first.astype(np.int64) << 32 | marks[shown][owners]
    pixels = _runs(rows * width + lefts.astype(int), lengths)
    buffer = np.zeros(width * height, "<i8")
    np.maximum.at(buffer, pixels, _runs(starts, lengths, steps))
    halves = buffer.view("<u4").reshape(height, width, 2)
    return halves[..., 1].astype(np.float32), halves[..., 0].copy()


def _runs(starts: np.ndarray, lengths: np.ndarray, steps: np.ndarray | int = 1) -> np.ndarray:
    """Evenly spaced numbers from each start, end to end. No length is 0."""
    changes = np.broadcast_to(steps, lengths.shape).repeat(lengths)
    ends = starts + (lengths - 1) * steps
    changes[np.cumsum(lengths) - lengths] = starts - np.append(0, ends)[:-1]
    return np.cumsum(changes, out=changes)
