"""The shards of some splits, and reading them in their stored order."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from transforms import storage
from transforms.dataset import manifest as manifests
from transforms.dataset import records
from transforms.errors import InputError, JobError
from transforms.storage.base import stored_gzipped


class Shard(NamedTuple):
    """What a reader needs to know of a shard from the manifest."""

    name: str
    examples: int
    size: int
    index_sha256: str


def shards_of(manifest: manifests.Manifest, splits: Iterable[str]) -> list[Shard]:
    def described(name: str, examples: int, size: int) -> Shard:
        return Shard(name, examples, size, manifest["files"][manifests.index_name(name)]["sha256"])

    entries = (entry for split in splits for entry in manifest["splits"][split]["shards"])
    return [described(entry["path"], entry["examples"], entry["bytes"]) for entry in entries]


def checked_stamp(path: str, size: int) -> int:
    """The stamp of a shard, which must have this size: a cut between two records would pass every CRC."""
    entry = storage.stat(path)
    if entry and entry.gzipped:
        raise stored_gzipped(path)
    if entry is None or entry.size != size:
        raise JobError(f"{path} is missing or has the wrong size. Restore it, or run its build again.")
    return entry.stamp


def run_of_rank(shards: Sequence[Shard], rank: int, world_size: int) -> range:
    """The places in an epoch that one rank reads. The lengths of all ranks' runs differ by at most one."""
    if not 0 <= rank < world_size:
        raise InputError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
    examples = sum(shard.examples for shard in shards)
    return range(examples * rank // world_size, examples * (rank + 1) // world_size)


def read_run(folder: str, shards: Iterable[Shard], run: range) -> Iterator[bytes]:
    """The records at these places in the stored order."""
    start, end = run.start, run.stop
    for shard in shards:
        wanted = range(max(start, 0), min(end, shard.examples))
        if wanted:
            path = storage.join(folder, shard.name)
            yield from islice(records.read_file(path, checked_stamp(path, shard.size)), wanted.start, wanted.stop)
        start, end = start - shard.examples, end - shard.examples
