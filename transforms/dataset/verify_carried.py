"""Checking that a record's boxes and mask agree with its image and its label, and counting them."""

import io

import numpy as np
from PIL import PngImagePlugin

from transforms.core.features import Carried
from transforms.dataset.carried_totals import UNLABELLED_PIXEL, CarriedTotals
from transforms.dataset.records import StoredExample
from transforms.errors import JobError


def count_annotations(stored: StoredExample, carried: Carried, totals: CarriedTotals, record: str) -> None:
    """Adds a record's objects and pixels to `totals`. A fault is a JobError that starts with `record`, its name."""
    objects = _objects(stored, record) if carried.boxes else []
    pixels = _pixels(stored, record) if carried.masks else {}
    flags = stored["label"]
    if {*objects, *pixels} != {number for number, flag in enumerate(flags) if flag == 1}:
        raise JobError(f"{record} has a label that differs from the classes of its annotations.")
    totals.objects.update(objects)
    totals.pixels.update(pixels)
    totals.background += not objects and -1 not in flags


def _objects(stored: StoredExample, record: str) -> list[int]:
    """Returns the class of each box."""
    if any(4 * len(stored[name]) != len(stored["boxes"]) for name in ("box_labels", "box_crowd", "box_difficult")):
        raise JobError(f"{record} does not have one class and two flags for each box.")
    least, greatest = np.reshape(stored["boxes"], (-1, 2, 2)).swapaxes(0, 1)
    if not np.all((least >= 0) & (least < greatest) & (greatest <= 1)):
        raise JobError(f"{record} has a box that is empty or leaves the image.")
    return list(stored["box_labels"])


def _pixels(stored: StoredExample, record: str) -> dict[int, int]:
    """Returns the number of pixels of each class in the mask."""
    try:
        mask = PngImagePlugin.PngImageFile(io.BytesIO(stored["mask"]))
        if (mask.mode, *mask.size) != ("L", stored["width"], stored["height"]):
            raise JobError(f"{record} has a mask that is not one channel of its image's size.")
        counts = mask.histogram()
    except (OSError, SyntaxError, ValueError):
        raise JobError(f"{record} has a mask that is not a PNG.") from None
    return {value: count for value, count in enumerate(counts) if count and value != UNLABELLED_PIXEL}
