"""A few stored images of each class, for the report."""

import io
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from transforms.core import rows as rowlib
from transforms.core.totals import Total
from transforms.dataset.report import MOST_CLASSES
from transforms.images.convert import convert
from transforms.images.options import PixelOptions
from transforms.images.resize import to_pillow
from transforms.packs import pack_files
from transforms.planning.plan import Plan

_COLUMNS = ["order", "width", "height", "file", "start", "length", "crc"]
_MOST_BYTES = 2_800_000  # of JPEG, which base64 makes a third larger


def _grid(plan: Plan) -> tuple[int, int]:
    """(images for each class, their side)."""
    classes = len(plan.classes)
    return (8, 80) if classes <= 50 else (6, 56) if classes <= 200 else (2, 48)


@dataclass
class Samples(Total):
    """The first examples of each class in the shuffle, as rows with a `class` id."""

    rows: pa.Table | None = None
    each: int = 0

    @property
    def stored_bytes(self) -> int:
        return 0 if self.rows is None else int(rowlib.array(self.rows["length"]).sum())

    @classmethod
    def of(cls, rows: pa.Table, owners: np.ndarray, ids: np.ndarray, plan: Plan) -> Self:
        """`owners` and `ids` are the (row, class id) of every label shown, with -1 for a row that shows none."""
        each = _grid(plan)[0]
        chosen = _first(ids, rowlib.array(rows["order"])[owners], each)
        return cls(rows.select(_COLUMNS).take(owners[chosen]).append_column("class", pa.array(ids[chosen])), each)

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        filled = [part for part in parts if part.rows is not None]
        if not filled:
            return cls()
        rows, each = pa.concat_tables(part.rows for part in filled), filled[0].each
        return cls(rows.take(_first(rowlib.array(rows["class"]), rowlib.array(rows["order"]), each)), each)


def _first(ids: np.ndarray, order: np.ndarray, each: int) -> np.ndarray:
    ranked = np.lexsort([order, ids])
    ranked_ids = ids[ranked]
    return ranked[(np.arange(len(ids)) - np.searchsorted(ranked_ids, ranked_ids) < each) & (ranked_ids < MOST_CLASSES)]


def draw(samples: Samples, plan: Plan) -> dict[int, bytes]:
    """A JPEG strip for each class."""
    assert samples.rows is not None
    side = _grid(plan)[1]
    options = PixelOptions(size=(side, side), resize="pad", encoding="raw", max_pixels=2**62)
    rows = samples.rows.sort_by("order")  # as they are stored, so that no stretch of a pack is fetched twice
    encoded = plan.pixels.encoding in ("jpeg", "png")
    tiles: dict[int, list[np.ndarray]] = defaultdict(list)
    for row, data in zip(rows.to_pylist(), pack_files.read_images(plan.claim.root, rows), strict=True):
        source = data if encoded else np.frombuffer(data, np.uint8).reshape(row["height"], row["width"], -1)
        tiles[row["class"]] += [convert(source, options).pixels, np.full((side, 2, 3), 255, np.uint8)]
    strips = {class_id: np.hstack(tiles[class_id][:-1]) for class_id in sorted(tiles)}
    for quality in (80, 50, 20):
        sheets = {class_id: _jpeg(strip, quality) for class_id, strip in strips.items()}
        if sum(map(len, sheets.values())) <= _MOST_BYTES:
            break
    return sheets


def _jpeg(pixels: np.ndarray, quality: int) -> bytes:
    out = io.BytesIO()
    to_pillow(pixels).save(out, "JPEG", quality=quality, optimize=True)
    return out.getvalue()
