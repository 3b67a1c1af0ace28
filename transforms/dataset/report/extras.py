"""What a build hands to the report, beyond the manifest and stats.json."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from transforms.core.annotations import Box
from transforms.dataset.carried_totals import CarriedTotals

MOST_CLASSES = 1000


class Shown(NamedTuple):
    """One example with all that it carries."""

    key: str
    jpeg: bytes  # with its mask painted over it
    classes: list[str]
    boxes: list[Box]  # as fractions of that picture
    cells: list[str]  # its columns, and then its targets


@dataclass(frozen=True)
class Extras:
    sheets: dict[int, bytes]  # a JPEG strip for each class id, and at -1 for examples that show no class
    source_sides: dict[int, int]  # examples by the least that their source's shorter side is
    enlarged: int
    rejects: Sequence[tuple[str, str, str]]  # the first few
    duplicates: Sequence[dict[str, Any]]  # the first few sets
    together: dict[tuple[int, int], int]  # examples with both of two classes
    carried: CarriedTotals  # of all splits
    gallery: Sequence[Shown]  # the first few of the shuffle, if examples carry more than a class


def class_colour(class_id: int) -> tuple[int, int, int]:
    """A light colour, on which dark text can be read. Steps of the golden angle keep the hues of near ids apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.55 + class_id * 0.382) % 1, (0.75, 0.5)[class_id // 8 % 2], 1)
    return round(255 * red), round(255 * green), round(255 * blue)
