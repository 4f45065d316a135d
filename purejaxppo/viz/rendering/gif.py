"""Captioned frames, written as they come: `Image.save` would hold them all until the last."""

from collections.abc import Iterable
from typing import BinaryIO

from PIL import GifImagePlugin, Image, ImageChops, ImageDraw, ImageFont

from purejaxppo.train.collectors.base import Frame
from purejaxppo.viz.rendering.canvas import INK, PAPER
from purejaxppo.viz.rendering.painters import Painter

CAPTION_HEIGHT = 24

# In milliseconds. Browsers slow a frame below 20 down to 100, and above 100 motion is lost.
_SHORTEST, _LONGEST = 20, 100
_PAUSE = 1000  # on the last frame, so that the ending can be seen before the loop starts again
_COLOURS = 255  # which leaves one for "unchanged"
_TRAILER = b";"
_FONT = ImageFont.load_default(14)


def write_gif(file: BinaryIO, episode: Iterable[Frame], painter: Painter) -> Frame:
    """One frame for each moment. Returns the last moment."""
    duration = min(max(1000 * painter.seconds, _SHORTEST), _LONGEST)
    before = None
    for moment in episode:
        frame = _captioned(painter.draw(moment.instance), moment)
        if before is None:
            file.writelines(GifImagePlugin.getheader(frame.quantize(), info={"loop": 0})[0])
        elif frame.size != before.size:
            raise ValueError("The environment's render must return the same shape at every step.")
        # A GIF counts in tens of milliseconds. Rounding the clock keeps errors from adding up.
        start, end = (10 * round(step * duration / 10) for step in (moment.step, moment.step + 1))
        file.write(_encoded(frame, before, _PAUSE if moment.last else end - start))
        before = frame
    file.write(_TRAILER)
    return moment


def _encoded(frame: Image.Image, before: Image.Image | None, duration: int) -> bytes:
    """The box that holds all the changes, and if they are few, only the pixels that changed."""
    changes = before and ImageChops.difference(before, frame)
    box = (changes and changes.getbbox()) or (0, 0, *frame.size)
    # The quicker methods shift common colours, and so make the ground flicker.
    indexed = frame.crop(box).quantize(_COLOURS, Image.Quantize.MEDIANCUT)
    # With disposal 1 a frame stays, under the next one's changes.
    options = {"duration": duration, "disposal": 1, "include_color_table": True}
    whole = b"".join(GifImagePlugin.getdata(indexed, box[:2], **options))
    if changes is None:
        return whole
    red, green, blue = changes.crop(box).split()
    largest = ImageChops.lighter(ImageChops.lighter(red, green), blue)
    palette = indexed.getpalette() or []
    clear = len(palette) // 3
    indexed.putpalette([*palette, 0, 0, 0])
    indexed.paste(clear, mask=largest.point(lambda change: 255 * (change == 0)))
    sparse = b"".join(GifImagePlugin.getdata(indexed, box[:2], transparency=clear, **options))
    return min(whole, sparse, key=len)


def _captioned(picture: Image.Image, moment: Frame) -> Image.Image:
    frame = Image.new("RGB", (picture.width, picture.height + CAPTION_HEIGHT), INK)
    frame.paste(picture)
    pen, top = ImageDraw.Draw(frame), picture.height + 3
    total = f"{moment.episode_return:z,.2f}".removesuffix(".00")
    pen.text((8, top), f"step {moment.step:,}", PAPER, _FONT)
    pen.text((frame.width // 2 - 20, top), f"return {total}", PAPER, _FONT)
    return frame
