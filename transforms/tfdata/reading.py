"""From shards to a tf.data.Dataset of their records."""

import os
from typing import Any

import tensorflow as tf

from transforms import storage
from transforms.tfdata.billed import read_billed
from transforms.tfdata.seeds import derive

SHUFFLE_RECORDS = 4096  # enough, because the stored order is already a global shuffle
_BUFFER_BYTES = 256 << 20
_READ_BYTES = 1 << 20
_OPEN_SHARDS = 4
_INTERLEAVED_RECORD_BYTES = 64 << 10

Shards = list[dict[str, Any]]  # entries of the manifest


def read_records(folder: str, splits: list[Shards], shuffle: bool, seed: int | None, billed: bool) -> tf.data.Dataset:
    """Every record of the splits once: one split after another or, with `shuffle`, all mixed."""
    splits = [shards for shards in splits if _examples(shards)]
    every_shard = [shard for shards in splits for shard in shards]
    if not splits:
        return tf.data.Dataset.from_tensor_slices(tf.constant([], tf.string))
    if not shuffle:
        return _read_shards(folder, every_shard, False, None, billed)
    if len(splits) == 1:
        records = _read_shards(folder, every_shard, True, derive("shards", seed), billed)
    else:
        # Only a split is shuffled as stored, so whole shards in turn would give long runs of one split.
        records = tf.data.Dataset.sample_from_datasets(
            [_read_shards(folder, one, True, derive(f"shards {at}", seed), billed) for at, one in enumerate(splits)],
            weights=[_examples(shards) / _examples(every_shard) for shards in splits],
            seed=derive("splits", seed),
            rerandomize_each_iteration=True,
        )
    buffer = max(2, min(SHUFFLE_RECORDS, _BUFFER_BYTES // _record_bytes(every_shard)))
    return records.shuffle(buffer, derive("records", seed))


def _examples(shards: Shards) -> int:
    return sum(shard["examples"] for shard in shards)


def _record_bytes(shards: Shards) -> int:
    return int(sum(shard["bytes"] for shard in shards) // _examples(shards))


def _read_shards(folder: str, shards: Shards, shuffle: bool, seed: int | None, billed: bool) -> tf.data.Dataset:
    remote = storage.is_remote(folder)
    # An absolute path, because TensorFlow opens the files later, perhaps from another working directory.
    folder = folder if remote else os.path.abspath(folder)
    paths = tf.data.Dataset.from_tensor_slices([storage.join(folder, shard["path"]) for shard in shards])

    def read(paths: Any) -> tf.data.Dataset:
        return read_billed(paths) if billed else tf.data.TFRecordDataset(paths, buffer_size=_READ_BYTES)

    def interleave(paths: tf.data.Dataset, width: int, block: int) -> tf.data.Dataset:
        if not remote and _record_bytes(shards) < _INTERLEAVED_RECORD_BYTES:
            return read(paths)  # handing a small record between threads costs more than reading it from a disk
        return paths.interleave(read, width, block, num_parallel_calls=width, deterministic=True)

    if shuffle:
        return interleave(paths.shuffle(len(shards), seed), _OPEN_SHARDS, 16)
    # A block longer than any shard keeps the order. But each reader then holds up to three whole shards.
    width = min(_OPEN_SHARDS, _BUFFER_BYTES // (3 * max(shard["bytes"] for shard in shards)))
    if width < 2:
        return interleave(paths, 1, 16)
    return interleave(paths, width, max(shard["examples"] for shard in shards) + 1)
