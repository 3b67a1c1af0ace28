"""Makes a mask of class ids line up with its stored image. A mask is (height, width, 1) uint8."""

import numpy as np

from transforms.images import resize

UNLABELLED = 255  # also the number of ids that are left for classes
BACKGROUND = "background"  # the class that COCO's shapes are painted over


def fit_mask(mask: np.ndarray, orientation: int, fit: resize.Fit) -> np.ndarray:
    """Turns, crops, scales and pads a mask as its image was. Pixels are picked and never blended."""
    mask = resize.resize(mask, (mask.shape[1], mask.shape[0]), orientation, fit, 1, "nearest")
    if fit.canvas != fit.scaled:
        mask = resize.pad(mask, fit.canvas, (UNLABELLED, UNLABELLED, UNLABELLED))
    return np.ascontiguousarray(mask)


def count_pixels(mask: np.ndarray, classes: tuple[str, ...]) -> dict[str, int]:
    """Returns the number of pixels of each class that is present."""
    counts = resize.to_pillow(mask).histogram()[:UNLABELLED]
    return {name: count for name, count in zip(classes, counts, strict=False) if count}
