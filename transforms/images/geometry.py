"""Where a point of a source image lies in the stored one. Points are (x, y) as fractions, in an array's last axis."""

import numpy as np

from transforms.images.options import Rejected
from transforms.images.resize import Fit, margins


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


def turned(points: np.ndarray, orientation: int) -> np.ndarray:
    """Moves points as `resize.upright` moves pixels."""
    points = points[..., ::-1] if orientation >= 5 else points
    return np.where([orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)], 1 - points, points)


def fitted(points: np.ndarray, upright: tuple[int, int], fit: Fit) -> np.ndarray:
    """Moves points as cropping, scaling and padding move pixels. One outside the picture goes to its edge."""
    size, kept = np.array(upright), np.array(fit.kept)
    in_picture = np.clip((points * size - (size - kept) / 2) / kept, 0, 1)
    return np.asarray((in_picture * fit.scaled + margins(fit.scaled, fit.canvas)) / fit.canvas)
