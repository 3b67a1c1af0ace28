"""What decoding saw in an image that its stored pixels may not show. The summary counts these, and warns."""

from dataclasses import dataclass
from enum import IntFlag


class Note(IntFlag):
    """The bits of the index's `pixel_notes`. They are stored, so their values never change."""

    NARROW_RANGE = 1
    DOUBTFUL_ALPHA = 2
    IGNORED_PROFILE = 4
    BROKEN_PROFILE = 8
    MORE_FRAMES = 16
    MORE_BANDS = 32


@dataclass(slots=True)
class Notes:
    """The steps that decode one image fill this in."""

    flags: int = 0
    low: float | None = None  # the least and greatest value of a deep image that was scaled without --pixel_range
    high: float | None = None
