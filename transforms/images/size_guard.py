"""Has --max_pixels stand in for Pillow's limit on image size, only while this package decodes.

Pillow's limit is one variable for the whole process, so changing it even briefly would unguard the caller's other
threads. Nor can its check be avoided: the GIF, ICO, TIFF and WebP readers make it themselves. So the function that
they all call is wrapped, and outside `limited_to` it does just what it did.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

from transforms.images.options import Rejected

_max_pixels: ContextVar[int | None] = ContextVar("max_pixels", default=None)
_pillows_check = Image._decompression_bomb_check


def too_many_pixels(width: int, height: int, max_pixels: int) -> Rejected:
    return Rejected("too_many_pixels", f"{width} x {height} is more than --max_pixels {max_pixels}")


@contextmanager
def limited_to(max_pixels: int) -> Iterator[None]:
    """Within this block, and on this thread alone, Pillow goes by `max_pixels` and not by its own limit."""
    token = _max_pixels.set(max_pixels)
    try:
        yield
    finally:
        _max_pixels.reset(token)


def _check(size: tuple[int, int], **options: Any) -> None:
    max_pixels = _max_pixels.get()
    if max_pixels is None:
        _pillows_check(size, **options)
    elif size[0] * size[1] > 2 * max_pixels:  # an icon's bitmap states twice its height; `convert` is exact
        raise too_many_pixels(*size, max_pixels)


Image._decompression_bomb_check = _check  # type: ignore[assignment, unused-ignore]
