"""Scores a grey picture. Every figure comes from whole numbers, so it is the same on every machine."""

from typing import NamedTuple

import numpy as np


class Scores(NamedTuple):
    """What the column `quality` holds, in this order. Each is from 0 to 1."""

    low: float  # the level of the darkest part
    high: float  # the level of the brightest part
    mean: float
    sharpness: float


def scores(grey: np.ndarray) -> Scores:
    levels = grey.astype(np.int16)
    return Scores(
        grey.min() / 255, grey.max() / 255, grey.mean() / 255, 1.0 if min(grey.shape) < 3 else _sharpness(levels)
    )


def _sharpness(levels: np.ndarray) -> float:
    steps = np.diff(levels, axis=0)
    return min(1.0, np.abs(np.diff(steps, axis=0)).max() / max(1, np.abs(steps).max()) / 2)
