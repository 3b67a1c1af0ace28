"""Where a box of a source image lies in the stored one. An image has too few for NumPy to pay."""

from collections.abc import Callable

from transforms.images.options import Rejected
from transforms.images.resize import Fit, margins

Sides = tuple[float, float, float, float]  # xmin, ymin, xmax and ymax, as fractions


def orientation_of_annotation(stated: tuple[float, float] | None, upright: tuple[int, int], orientation: int) -> int:
    """Returns the turn that an annotation of the `stated` size still needs, as an EXIF orientation.

    It refers to the upright image, unless its size fits only the file as stored. Any other size is `Rejected`.
    """
    if stated is None or not all(stated) or tuple(stated) == upright:
        return 1
    if orientation >= 5 and tuple(stated) == upright[::-1]:
        return orientation
    sizes = (f"{width:g} x {height:g}" for width, height in (stated, upright))
    raise Rejected("size_mismatch", "its annotation is for {} pixels, but it has {}".format(*sizes))


def turned(sides: Sides, orientation: int) -> Sides:
    """Moves a box as `resize.upright` moves pixels."""
    left, top, right, bottom = sides
    if orientation >= 5:
        left, top, right, bottom = top, left, bottom, right
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom


def fitting(upright: tuple[int, int], fit: Fit) -> Callable[[Sides], Sides]:
    """Returns a function that moves a box as cropping, scaling and padding move pixels, and clips it to the picture."""
    across, down = map(_along_axis, upright, fit.kept, fit.scaled, margins(fit.scaled, fit.canvas), fit.canvas)
    return lambda sides: (across(sides[0]), down(sides[1]), across(sides[2]), down(sides[3]))


def _along_axis(size: int, kept: float, scaled: int, margin: int, canvas: int) -> Callable[[float], float]:
    cropped = (size - kept) / 2

    def move(place: float) -> float:
        share = (place * size - cropped) / kept
        return ((0 if share < 0 else 1 if share > 1 else share) * scaled + margin) / canvas

    return move
