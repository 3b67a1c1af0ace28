"""Fits the boxes of decoded images to the stored pixels. It needs only their sizes, so nothing is decoded again."""

from itertools import compress

import numpy as np

from transforms.core.annotations import Boxes
from transforms.images import geometry, resize
from transforms.images.options import PixelOptions


def fit_boxes(boxes: Boxes, upright: tuple[int, int], orientation: int, options: PixelOptions) -> Boxes:
    """Returns the boxes as fractions of the stored image, less the empty ones. A wrong stated size is `Rejected`."""
    turn = geometry.orientation_of_annotation(boxes.size, upright, orientation)
    corners = np.array([(box.xmin, box.ymin, box.xmax, box.ymax) for box in boxes.objects], float).reshape(-1, 2, 2)
    the_right_way_round = (corners[:, 1] > corners[:, 0]).all(axis=1)
    if boxes.in_pixels:
        corners /= upright[::-1] if turn >= 5 else upright
    corners = geometry.fitted(geometry.turned(corners, turn), upright, resize.fit(*upright, options))
    corners = np.sort(corners, axis=1).astype(np.float32)  # as stored, so that no box becomes empty later
    filled = np.asarray(the_right_way_round & (corners[:, 1] > corners[:, 0]).all(axis=1))
    objects = [
        box._replace(xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
        for box, ((xmin, ymin), (xmax, ymax)) in compress(zip(boxes.objects, corners.tolist(), strict=True), filled)
    ]
    return Boxes(objects, dropped=len(boxes.objects) - len(objects))
