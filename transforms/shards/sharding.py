"""Cutting the examples into exact shards, and writing them."""

import math
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from transforms import storage
from transforms.core import progress
from transforms.core import rows as rowlib
from transforms.dataset import index, records
from transforms.dataset import manifest as manifests
from transforms.dataset.statistics import normalize
from transforms.errors import JobError
from transforms.packs import pack_files
from transforms.packs.packing import SHUFFLED, order_cells
from transforms.planning.plan import Plan
from transforms.shards.checks import CheckedDataset

_CHUNK_BYTES = 1 << 19
_TASK_SHARDS, _TASK_BYTES = 16, 256 << 20  # about the most that one task writes to remote storage
_ALL_SPLITS = ""


class Shard(NamedTuple):
    split: str
    entry: dict[str, Any]  # as the manifest holds it
    index_entry: dict[str, Any]


def cut_shards(rows: pa.Table, checked: CheckedDataset | None) -> Iterator[tuple[tuple[str, int], pa.Table]]:
    """Ranks the examples of one order cell after those of the cells before it. Out: (task, rows with a `shard`)."""
    if checked is None:
        return
    cell = order_cells(rows.slice(0, 1), checked.plan)[0]
    for split, part in rowlib.by_value(rows.select(rowlib.PACKED.names).sort_by(SHUFFLED), "split"):
        numbers = (checked.starts[split][cell] + np.arange(len(part))) // checked.plan.sharding.size
        for number, piece in rowlib.by_cell(rowlib.with_columns(part, shard=numbers), numbers):
            yield _task(split, number, checked), piece


def _task(split: str, number: int, checked: CheckedDataset) -> tuple[str, int]:
    """The key of the task that writes a shard.

    The splits lie mixed in the packs. On remote storage, the shards of all splits whose middles are in one stretch of
    the shuffle therefore share a task, which downloads that stretch once.
    """
    size, examples, stored = (
        checked.plan.sharding.size,
        checked.examples(split),
        checked.example_totals.stored_bytes,
    )
    shard_bytes = stored * min(size, checked.written) // checked.written
    if not storage.is_remote(checked.plan.claim.root) or shard_bytes > _TASK_BYTES:
        return split, number
    shards = sum(map(checked.shard_count, checked.starts))
    tasks = math.ceil(max(shards / _TASK_SHARDS, stored / _TASK_BYTES))
    middle = (number * size + min((number + 1) * size, examples)) // 2
    return _ALL_SPLITS, middle * tasks // examples


def stored_labels(rows: pa.Table, plan: Plan, hidden: bool) -> np.ndarray:
    """Each record's `label`: shape (rows, 1) of ids or, multi-label, (rows, classes) of flags."""
    multi = plan.source.multi_label
    result = np.full((len(rows), len(plan.classes) if multi else 1), -1, np.int8 if multi else np.int64)
    if not hidden:
        owners, ids = rowlib.class_ids(rows, plan.classes, none=-1)
        if multi:
            result[rowlib.array(rows["labels"].is_valid())] = 0
            result[owners[ids >= 0], ids[ids >= 0]] = 1
        else:
            result[owners, 0] = ids
    return result


def write_shards(rows: pa.Table, checked: CheckedDataset) -> Iterator[Shard]:
    """Writes the shards of one task. If there are several, their images wait in a temporary file."""
    claim, rows = checked.plan.claim, rows.sort_by(SHUFFLED)
    images = pack_files.read_images(claim.root, rows, _waste(checked))
    lengths = rowlib.array(rows["length"])
    shards = [
        shard
        for _, part in rowlib.by_value(rowlib.with_columns(rows, held_at=np.cumsum(lengths) - lengths), "split")
        for _, shard in rowlib.by_cell(part, rowlib.array(part["shard"]))
    ]
    with claim.attempt():
        if len(shards) == 1:
            yield _write_shard(rows, images, checked)
            return
        with storage.draft(claim.work) as held:
            for image in images:  # `writelines` would keep them all in memory before it moves to disk
                held.write(image)
            written = [_write_shard(shard, _read_back(held, shard), checked) for shard in shards]
        yield from written


def _waste(checked: CheckedDataset) -> float:
    """What is left for gaps, if the shards and the contact sheets together download twice the images' bytes."""
    sheets = (
        (1 + pack_files.MOST_WASTE) * checked.example_totals.samples.stored_bytes / checked.example_totals.stored_bytes
    )
    return min(max(1 - sheets, 0), pack_files.MOST_WASTE)


def _read_back(held: IO[bytes], rows: pa.Table) -> Iterator[bytes]:
    for start, length in zip(rows["held_at"].to_pylist(), rows["length"].to_pylist(), strict=True):
        held.seek(start)
        yield held.read(length)


def _write_shard(rows: pa.Table, images: Iterable[bytes], checked: CheckedDataset) -> Shard:
    split, number, plan = rows["split"][0].as_py(), rows["shard"][0].as_py(), checked.plan
    name = manifests.shard_name(split, number, checked.shard_count(split))
    size = plan.sharding.size
    if len(rows) != min(size, checked.examples(split) - number * size):
        raise JobError(
            f"The runner lost or repeated examples of {name}. Use DirectRunner, DataflowRunner or FlinkRunner."
        )
    labels = stored_labels(rows, plan, split in plan.splitting.hidden)
    places: list[tuple[int, int, int]] = []
    file = plan.claim.write(name, _chunks(rows, images, labels, checked, places))
    parquet = _index(rows, labels, np.array(places, np.int64), plan)
    index_file = plan.claim.write(manifests.index_name(name), [parquet])
    progress.report(progress.SHARDS, done=1)
    return Shard(split, {"path": name, "examples": len(rows), **file}, index_file)


def _chunks(
    rows: pa.Table,
    images: Iterable[bytes],
    labels: np.ndarray,
    checked: CheckedDataset,
    places: list[tuple[int, int, int]],
) -> Iterator[bytes]:
    """The shard's bytes. Notes in `places` the length of each record, and the length and CRC of its image."""
    channels, constants = checked.plan.pixels.channels, checked.normalizer()
    columns = (rows[name].to_pylist() for name in ("key", "height", "width", "crc"))
    writer, held = records.ExampleWriter(), 0
    parts: list[bytes] = []
    for image, label, key, height, width, crc in zip(images, labels, *columns, strict=True):
        if constants:
            image = normalize(image, constants)
            crc = records.crc(image)
        record = writer.serialize(image, label.tolist(), key, (height, width, channels))
        parts += records.frame(record)
        places.append((len(record), len(image), crc))
        held += len(record)
        if held >= _CHUNK_BYTES:
            yield b"".join(parts)
            writer, parts, held = records.ExampleWriter(), [], 0
    yield b"".join(parts)


def _index(rows: pa.Table, labels: np.ndarray, places: np.ndarray, plan: Plan) -> bytes:
    framed = places[:, 0] + records.HEADER_BYTES + records.FOOTER_BYTES
    ends = np.cumsum(framed)
    label = labels[:, 0]
    if plan.source.multi_label:
        label = pa.ListArray.from_arrays(np.arange(len(rows) + 1) * labels.shape[1], labels.ravel())
    rows = rowlib.with_columns(
        rows, start=ends - records.FOOTER_BYTES - places[:, 1], length=places[:, 1], crc=places[:, 2]
    )
    return index.to_parquet(rows, label=label, position=np.arange(len(rows)), offset=ends - framed, length=framed)
