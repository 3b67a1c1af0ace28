"""Paints COCO's polygons and run lengths, covering the very pixels that pycocotools does.

Both become edges: the places, counted down each column in turn, where a shape alternately begins and ends.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from transforms.images.mask_pixels import BAD_MASK
from transforms.images.options import Rejected

_FINE = 5  # COCO traces an outline on a grid this many times as fine as the pixels
_LONGEST_OUTLINE = 1_000_000  # pixels


def paint(shapes: Iterable[tuple[int, Any]], size: tuple[int, int], background: int) -> np.ndarray:
    """Returns a (height, width, 1) mask with each (id, segmentation) painted over those before it."""
    width, height = size
    flat = np.full(width * height, background, np.uint8)
    for number, (class_id, segmentation) in enumerate(shapes, 1):
        try:
            for edges in _edges(segmentation, width, height):
                if len(edges):
                    inside = np.repeat(np.arange(len(edges) - 1) % 2 == 0, np.diff(edges))
                    flat[edges[0] : edges[-1]][inside] = class_id
        except (TypeError, ValueError, OverflowError) as error:
            raise Rejected(BAD_MASK, f"the segmentation of its object {number} cannot be painted: {error}") from None
    return np.ascontiguousarray(flat.reshape(width, height).T)[..., None]


def _edges(segmentation: Any, width: int, height: int) -> Iterator[np.ndarray]:
    if not segmentation:
        raise ValueError("it is empty")
    if isinstance(segmentation, dict):
        yield _run_edges(segmentation, width, height)
    elif isinstance(segmentation, list):
        for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
            yield _polygon_edges(polygon, width, height)
    else:
        raise ValueError("it is neither polygons nor run lengths")


def _run_edges(runs: dict[str, Any], width: int, height: int) -> np.ndarray:
    if runs.get("size") != [height, width]:
        detail = f"its run lengths are for a height and width of {runs.get('size')!r:.40}, not [{height}, {width}]"
        raise Rejected("size_mismatch", detail)
    counts = runs.get("counts")
    lengths = np.array(_expanded(counts) if isinstance(counts, str) else counts, float)
    if lengths.ndim != 1 or not (lengths >= 0).all() or lengths.sum() != width * height or (lengths % 1).any():
        raise ValueError("its run lengths do not add up to the image")
    return np.cumsum(lengths.astype(np.int64))


def _expanded(text: str) -> list[int]:
    """Reads compressed lengths: signed, five bits a character, and from the fourth on relative to the last but one."""
    lengths: list[int] = []
    number = bits = 0
    for character in text:
        code = ord(character) - ord("0")
        if not 0 <= code < 64 or bits > 60:
            raise ValueError("its compressed run lengths are damaged")
        number, bits = number | (code & 31) << bits, bits + 5
        if code < 32:
            signed = number - (1 << bits) if code & 16 else number
            lengths.append(signed + (lengths[-2] if len(lengths) > 2 else 0))
            number = bits = 0
    return lengths


def _polygon_edges(polygon: Any, width: int, height: int) -> np.ndarray:
    corners = np.array(polygon, float)
    if corners.ndim != 1 or len(corners) % 2 or not (np.abs(corners) < _LONGEST_OUTLINE).all():
        raise ValueError("a polygon must be a list of x, y, x, y... in pixels")
    x, y = _outline((corners.reshape(-1, 2) * _FINE + 0.5).astype(np.int64))
    moves = np.flatnonzero(np.diff(x))
    column, rest = np.divmod(np.where(x[moves + 1] < x[moves], x[moves + 1], x[moves + 1] - 1), _FINE)
    row = np.ceil(np.clip((np.minimum(y[moves], y[moves + 1]) + 0.5) / _FINE - 0.5, 0, height)).astype(np.int64)
    crosses_centre = (rest == _FINE // 2) & (column >= 0) & (column < width)
    return np.sort((column * height + row)[crosses_centre])


def _outline(corners: np.ndarray) -> np.ndarray:
    """Returns the x and the y of every point of the fine grid along a closed polygon."""
    following = np.roll(corners, -1, axis=0)
    extent = np.abs(following - corners)
    steps, steep = extent.max(axis=1), extent[:, 1] > extent[:, 0]
    if steps.sum() > _LONGEST_OUTLINE * _FINE:
        raise ValueError(f"its outline is longer than {_LONGEST_OUTLINE:,} pixels")
    # Each side is measured from its lower end, so that it rounds alike in both directions.
    backwards = np.where(steep, corners[:, 1] > following[:, 1], corners[:, 0] > following[:, 0])
    low, high = np.where(backwards[:, None], [following, corners], [corners, following])
    slope = (high - low) / np.maximum(steps, 1)[:, None]
    side = np.repeat(np.arange(len(corners)), steps + 1)
    step = np.arange(len(side)) - (np.cumsum(steps + 1) - steps - 1)[side]
    step = np.where(backwards[side], steps[side] - step, step)
    return np.asarray((low[side] + slope[side] * step[:, None] + 0.5).astype(np.int64).T)
