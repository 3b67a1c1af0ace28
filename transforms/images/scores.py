"""The figures by which the audit judges an image. They come from whole numbers, so every run gives the same."""

from typing import NamedTuple

import numpy as np

_SAMPLED_SIDE = 48
_ROUNDING_NOISE = 4  # the third difference that rounding to whole levels leaves on a smooth slope
_EDGE_PIXELS = 3  # an edge's contrast is taken to be what its steepest step would climb over this width


class Scores(NamedTuple):
    """What the column `quality` holds, in this order. Each is from 0 to 1."""

    contrast: float
    sharpness: float
    darkest: float
    brightest: float


def sampled(pixels: np.ndarray) -> np.ndarray:
    """Copies a grid of the image's own pixels, because thin print and pure colours are pale in its small grey copy."""
    down, across = (-(-side // _SAMPLED_SIDE) for side in pixels.shape[:2])
    return pixels[down // 2 :: down, across // 2 :: across].transpose(2, 0, 1).copy()  # quickest by channel


def scores(grey: np.ndarray, sample: np.ndarray) -> Scores:
    """Scores an image from its small grey copy and what `sampled` took of it."""
    low, high = int(grey.min()), int(grey.max())
    darkest, brightest = min(low, int(sample.min())), max(high, int(sample.max()))
    figures = (high - low) / 255, _sharpness(grey, high - low), darkest / 255, brightest / 255
    return Scores(*(round(figure, 4) for figure in figures))


def _sharpness(grey: np.ndarray, contrast: int) -> float:
    """Compares the finest detail with the strongest edge, wherever each is, so that one sharp part is enough.

    Detail is the third difference between neighbours, which blur weakens far sooner than the first.
    """
    if min(grey.shape) < 4 or not contrast:
        return 1.0
    steepest = detail = 0
    for lines in (grey, grey.T):
        levels = lines.astype(np.int16, order="C")
        steps = levels[1:] - levels[:-1]
        bends = steps[1:] - steps[:-1]
        steepest = max(steepest, int(np.abs(steps).max()))
        detail = max(detail, int(np.abs(bends[1:] - bends[:-1]).max()))
    return min(1.0, max(0, detail - _ROUNDING_NOISE) / min(contrast, _EDGE_PIXELS * steepest))
