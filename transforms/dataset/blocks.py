"""Reads any block of neighbouring records with one ranged read, by the offsets in the shards' indexes."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from transforms import storage
from transforms.dataset import index, records
from transforms.dataset import manifest as manifests
from transforms.dataset.shard_files import Shard, checked_stamp


class _Located(NamedTuple):
    path: str
    stamp: int  # every read asks for it, so that a shard which is replaced meanwhile is an error
    bounds: np.ndarray  # the offset of each block, and then the shard's size


class Blocks:
    """The records of some shards, in numbered blocks of `length`. The last block of a shard may be shorter.

    It holds no open file and no lock, so threads and forked processes can share it. Two threads may at worst both
    load an index.
    """

    def __init__(self, folder: str, shards: Sequence[Shard], length: int) -> None:
        self._folder, self._shards, self._length = folder, shards, length
        self._first_blocks = [0, *accumulate(-(-shard.examples // length) for shard in shards)]
        self._located: dict[int, _Located] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Blocks, (self._folder, self._shards, self._length)

    def __len__(self) -> int:
        return self._first_blocks[-1]

    def lengths(self) -> np.ndarray:
        """The number of records in each block."""
        lengths = np.full(len(self), self._length)
        for shard, end in zip(self._shards, self._first_blocks[1:], strict=True):
            if rest := shard.examples % self._length:
                lengths[end - 1] = rest
        return lengths

    def read(self, block: int) -> list[bytes]:
        """The records of a block, with their CRCs checked."""
        shard = self._shard_of(block)
        path, stamp, bounds = self._locate(shard)
        place = block - self._first_blocks[shard]
        start, end = bounds[place : place + 2].tolist()
        data = storage.read(path, start, end - start, stamp)
        found = list(records.read_records(io.BytesIO(data), path, before=place * self._length))
        if len(found) != min(self._length, self._shards[shard].examples - place * self._length):
            raise records.damaged(path, place * self._length + 1, "is not the one that its index describes")
        return found

    def read_all(self, blocks: Iterable[int]) -> Iterator[list[bytes]]:
        """Works like `map(self.read, blocks)`, but remote requests overlap."""
        blocks = list(blocks)
        unlocated = {shard for shard in map(self._shard_of, blocks) if shard not in self._located}
        list(storage.overlapped(self._folder, self._locate, sorted(unlocated)))  # first, so that each is loaded once
        return storage.overlapped(self._folder, self.read, blocks)

    def _shard_of(self, block: int) -> int:
        return bisect_right(self._first_blocks, block) - 1

    def _locate(self, number: int) -> _Located:
        if number not in self._located:
            shard = self._shards[number]
            path = storage.join(self._folder, shard.name)
            # The stamp comes first: an index that is still the manifest's after it shows that no build came between.
            stamp = checked_stamp(path, shard.size)
            index_path = storage.join(self._folder, manifests.index_name(shard.name))
            offsets = index.read_offsets(index_path, {"sha256": shard.index_sha256}, shard.examples)
            bounds = np.append(offsets[:: self._length], shard.size).astype(np.min_scalar_type(shard.size))
            self._located[number] = _Located(path, stamp, bounds)
        return self._located[number]
