"""Reads an epoch in a seeded order, in bounded memory.

The shards are cut into blocks of neighbouring records, and the blocks of all shards are shuffled. Each rank takes one
run of that order, reads a window of its blocks at a time, and shuffles the records of the window.
"""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from transforms.dataset.blocks import Blocks
from transforms.dataset.shard_files import Shard

# Changing any of these changes the order that a seed gives.
_BLOCK_BYTES, _BLOCK_RECORDS = 1 << 20, 256
_WINDOW_BYTES, _WINDOW_BLOCKS = 64 << 20, 64
_FEWEST_BLOCKS = 1024  # so that the ranks of a small dataset also get other examples in each epoch


def shuffled_run(folder: str, shards: Sequence[Shard], run: range, seed: int, epoch: int) -> Iterator[bytes]:
    """The records at these places in the epoch's order."""
    if not run:
        return
    examples = sum(shard.examples for shard in shards)
    record_bytes = sum(shard.size for shard in shards) // examples
    length = max(1, min(_BLOCK_BYTES // record_bytes, _BLOCK_RECORDS, examples // _FEWEST_BLOCKS))
    window_blocks = max(1, min(_WINDOW_BYTES // (length * record_bytes), _WINDOW_BLOCKS))
    blocks = Blocks(folder, shards, length)
    order = _permutation(len(blocks), f"{seed} {epoch}")
    ends = np.cumsum(blocks.lengths()[order])
    first, last = np.searchsorted(ends, [run[0], run[-1]], side="right").tolist()
    for at in range(first, last + 1, window_blocks):
        start = int(ends[at - 1]) if at else 0
        window = list(chain.from_iterable(blocks.read_all(order[at : min(at + window_blocks, last + 1)].tolist())))
        window = window[max(run.start - start, 0) : run.stop - start]  # two ranks may each have a part of one block
        yield from map(window.__getitem__, _permutation(len(window), f"{seed} {epoch} {start}").tolist())
        window.clear()  # or two windows would be held while the next is read


def _permutation(length: int, salt: str) -> np.ndarray:
    """It sorts by a hash, because NumPy's and Python's shuffles may change from one release to the next."""
    return np.argsort(np.frombuffer(hashlib.shake_128(salt.encode()).digest(8 * length), "<u8"), kind="stable")
