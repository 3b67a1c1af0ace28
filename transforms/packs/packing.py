"""Cutting rows into packs, and filling a pack."""

import hashlib
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from transforms import storage
from transforms.core import progress
from transforms.core import rows as rowlib
from transforms.dataset import records
from transforms.dataset.writing.claim import WORK
from transforms.images.convert import convert
from transforms.images.options import PixelOptions, Rejected
from transforms.images.sums import PixelSums
from transforms.packs import pack_files
from transforms.planning.plan import Plan
from transforms.planning.spec import rename_splits

_PACK_WEIGHT = 24 << 20  # bytes of source images, which stand for the time that a pack takes
_LEAST_ROWS = 16
_LEAST_PACKS = 32  # where there are rows enough, so that many cores can share a small dataset
_REPORT_EVERY = 32
SHUFFLED = [("order", "ascending"), ("key", "ascending")]


def in_shuffle(listed: pa.Table, plan: Plan | None) -> Iterator[pa.Table]:
    """The rows of the images found, with their places in the shuffle."""
    if plan and len(rows := rowlib.found(listed)):
        order = rowlib.hashes(rows["key"].to_pylist(), plan.seed)
        rows = rowlib.with_columns(rename_splits(rows, plan.splitting.renamed), order=order, reused=False, fresh=True)
        yield rowlib.conform(rows, rowlib.PACKED)


def order_cells(rows: pa.Table, plan: Plan) -> np.ndarray:
    return rowlib.hash_range(rowlib.array(rows["order"]), plan.cell_bits)


def _undecoded(rows: pa.Table) -> np.ndarray:
    return rowlib.array(pc.and_(rows["reason"].is_null(), rows["hash"].is_null()))


def cut_packs(rows: pa.Table, plan: Plan) -> Iterator[tuple[tuple[int, int], pa.Table]]:
    """Cuts one cell into hash ranges, so that a changed image changes one pack and moves no boundary."""
    rows = rows.sort_by(SHUFFLED)
    order, undecoded = rowlib.array(rows["order"]), _undecoded(rows)
    cell, count = int(rowlib.hash_range(order[:1], plan.cell_bits)[0]), int(undecoded.sum())
    width, height = plan.pixels.size or (0, 0)
    weight = rowlib.array(rows["size"].fill_null(0))[undecoded].sum() + count * (4096 + width * height // 2)
    wanted = min(max(weight / _PACK_WEIGHT, _LEAST_PACKS >> plan.cell_bits, 1), count / _LEAST_ROWS)
    numbers = rowlib.hash_range(order, plan.cell_bits + math.ceil(math.log2(max(wanted, 1))))
    for number, pack in rowlib.by_cell(rows, np.where(undecoded, numbers, -1)):
        yield (cell, number), pack


def pack(rows: pa.Table, plan: Plan) -> Iterator[pa.Table]:
    """The rows with their `rows.DECODED` columns filled, from a finished pack or by decoding into a new one."""
    undecoded = _undecoded(rows)
    if not undecoded.all():
        progress.report(progress.IMAGES, expected=-int((~undecoded).sum()))
        yield rows.filter(~undecoded)
        rows = rows.filter(undecoded)
    if not len(rows):
        return
    # A shard then finds its images side by side. The digest covers the order, so a pack in another is never reused.
    rows = rows.sort_by(SHUFFLED)
    name = f"{WORK}/{_digest(rows, plan)}.pack"
    path = storage.join(plan.claim.root, name)
    with plan.claim.attempt():
        footer = pack_files.read_footer(path)
        reused = footer is not None
        if reused:
            progress.report(progress.IMAGES, expected=-len(rows))
        while footer is None:
            plan.claim.check()
            with storage.draft(plan.claim.work) as draft:
                footer = _fill(draft, plan.source.read(rows), plan.pixels)
                plan.claim.check()
                # Not synced to disk: every byte has a CRC, and a lost pack is decoded again.
                if not storage.commit(draft, path, storage.ABSENT, durable=False):
                    footer = pack_files.read_footer(path)  # another attempt won, and its bytes are the ones that count
        decoded = dict(zip(footer.column_names, footer.columns, strict=True))
        yield rowlib.with_columns(rows, **{**decoded, "file": name}, reused=reused)


def _digest(rows: pa.Table, plan: Plan) -> str:
    digest = hashlib.sha256(ascii((plan.source.root, plan.recipe)).encode())
    digest.update(b"\0".join(rows["key"].to_pylist()))
    for name in ("size", "stamp"):
        digest.update(rowlib.array(rows[name].fill_null(0)).tobytes())
    return digest.hexdigest()[:32]


def _fill(draft: IO[bytes], sources: Iterator[bytes | np.ndarray], options: PixelOptions) -> pa.Table:
    start = draft.write(pack_files.MAGIC)
    sums = PixelSums(options.channels)
    results: list[tuple[Any, ...]] = []
    for source in sources:
        try:
            data, pixels, source_size, enlarged = convert(source, options)
        except Rejected as rejection:
            results.append((None,) * 9 + (rejection.reason, rejection.detail))
        else:
            sums.add(pixels)
            place = start, draft.write(data), records.crc(data)
            results.append((_content_hash(source), *source_size, *pixels.shape[:2], enlarged, *place, None, None))
            start += len(data)
            del data, pixels  # or a huge image would still be held while the next is decoded
        if not len(results) % _REPORT_EVERY:
            progress.report(progress.IMAGES, done=_REPORT_EVERY)
    progress.report(progress.IMAGES, done=len(results) % _REPORT_EVERY)
    names = "hash source_width source_height height width enlarged start length crc reason detail".split()
    footer = rowlib.table(rowlib.DECODED, len(results), **dict(zip(names, zip(*results, strict=True), strict=True)))
    figures = sums.result()
    ends = np.cumsum([0, *rowlib.array(footer["hash"].is_valid())]) * math.prod(figures.shape[1:])
    footer = rowlib.with_columns(footer, pixel_sums=pa.ListArray.from_arrays(ends, figures.ravel()))
    pack_files.write_footer(draft, footer)
    return footer


def _content_hash(source: bytes | np.ndarray) -> bytes:
    if isinstance(source, bytes):
        return xxhash.xxh3_128_digest(source)
    return xxhash.xxh3_128_digest(source.tobytes(), seed=source.shape[1] * 4 + source.shape[2])
