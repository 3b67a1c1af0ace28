"""Measures: functions of a decoded image that add columns to its row.

To add one, write a class like `PixelSums` in a file of its own, list it in `measures_for`, and declare its columns in
`rows.MEASURED`. They stay empty for a rejected image, and wherever the measure was not asked for.
"""

from typing import Protocol

import numpy as np
import pyarrow as pa

from transforms.images.recipe import Recipe
from transforms.images.sums import PixelSums


class Measure(Protocol):
    """One instance measures the usable images of one pack, in order, so it may work on several at a time."""

    def add(self, upright: np.ndarray, stored: np.ndarray) -> None:
        """Takes the next image, before and after resizing, as (height, width, 1 or 3) uint8 that it must not change.

        `upright` may be huge, so keep only what is computed from it. A JPEG's decoder may already have scaled it
        down, as far as `resize.decoder_shrink` allows.
        """

    def columns(self) -> dict[str, pa.Array]:
        """Returns each column by name, with a value for every image that was added."""


def measures_for(recipe: Recipe) -> list[Measure]:
    """Starts the measures of one pack. The recipe alone chooses them, so that a reused row never lacks a column."""
    measures: list[Measure] = [PixelSums(recipe.pixels.channels)]
    if recipe.audited:
        from transforms.images.auditing import AuditMeasure

        measures.append(AuditMeasure())
    return measures
