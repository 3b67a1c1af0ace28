"""Reading a dataset into NumPy arrays."""

import io
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import JpegImagePlugin, PngImagePlugin

from transforms import storage
from transforms.dataset import manifest as manifests
from transforms.dataset import records
from transforms.errors import InputError, JobError, some
from transforms.storage.base import stored_gzipped

# Opened directly, because Image.open would refuse a large image that the build allowed.
_DECODERS = {"jpeg": JpegImagePlugin.JpegImageFile, "png": PngImagePlugin.PngImageFile}


class Example(NamedTuple):
    image: np.ndarray  # (height, width, channels), uint8 or float32
    label: int | np.ndarray  # a class id or, multi-label, int64 flags; -1 when there is none
    key: str


class Stored(NamedTuple):
    """A record, with its image still encoded."""

    data: bytes
    shape: tuple[int, ...]
    label: list[int]
    key: bytes

    @classmethod
    def parse(cls, record: bytes) -> "Stored":
        features = records.Example.FromString(record).features.feature
        shape = tuple(features[name].int64_list.value[0] for name in ("height", "width", "channels"))
        data, key = (features[name].bytes_list.value[0] for name in ("image", "key"))
        return cls(data, shape, features["label"].int64_list.value[:], key)

    def pixels(self, encoding: str) -> np.ndarray:
        if encoding in _DECODERS:
            return np.array(_DECODERS[encoding](io.BytesIO(self.data))).reshape(self.shape)
        return np.frombuffer(self.data, "<f4" if encoding == "float32" else np.uint8).reshape(self.shape).copy()


def open_dataset(path: str | os.PathLike[str], billing_project: str | None = None) -> "Dataset":
    """A local or gs:// dataset. For a folder of versions, the one that LATEST names now.

    `billing_project` pays for the requests to a requester-pays bucket.
    """
    billing = storage.bill(billing_project, [os.fspath(path)])
    return Dataset(*manifests.find_dataset(os.fspath(path).rstrip("/")), billing)


@dataclass(frozen=True, repr=False)
class Dataset:
    """It holds no open file, so it can be sent to a data loader's worker processes."""

    folder: str
    manifest: manifests.Manifest
    _billing: storage.Billing | None = None

    def __repr__(self) -> str:
        return f"Dataset({self.folder!r}, {self.splits})"

    @property
    def classes(self) -> list[str]:
        return list(self.manifest["classes"])

    @property
    def splits(self) -> dict[str, int]:
        """The examples of each."""
        return {name: split["examples"] for name, split in self.manifest["splits"].items()}

    def binary_frequencies(self, split: str | None = None) -> np.ndarray:
        """Shape (classes, 2): examples without and with each class, in one split or in all."""
        name = manifests.frequencies_name(split and self._known(split))
        return np.asarray(np.load(io.BytesIO(storage.read(storage.join(self.folder, name)))))

    def stats(self, split: str | None = None) -> dict[str, Any]:
        """Weights and pixel statistics of one split, or the weights of all."""
        stats = json.loads(storage.read(storage.join(self.folder, manifests.STATS)))
        return dict(stats["splits"][self._known(split)] if split else stats["total"])

    def examples(self, split: str = "train", rank: int = 0, world_size: int = 1) -> Iterator[Example]:
        """In the stored order. Each rank gets one run of the split, and their lengths differ by at most one."""
        encoding, multi_label = self.manifest["image"]["encoding"], self.manifest["multi_label"]
        return (
            Example(
                stored.pixels(encoding),
                np.array(stored.label, np.int64) if multi_label else stored.label[0],
                stored.key.decode("utf-8", "surrogateescape"),
            )
            for stored in stored_examples(self, self._known(split), rank, world_size)
        )

    def _known(self, split: str) -> str:
        if split not in self.splits:
            raise InputError(f"{self.folder} has no split {split!r}. Its splits are {some(self.splits, 20)}.")
        return split


def stored_examples(dataset: Dataset, split: str, rank: int = 0, world_size: int = 1) -> Iterator[Stored]:
    if not 0 <= rank < world_size:
        raise InputError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
    start, end = (dataset.splits[split] * part // world_size for part in (rank, rank + 1))
    return _read_run(dataset.folder, dataset.manifest["splits"][split]["shards"], start, end)


def _read_run(folder: str, shards: list[dict[str, Any]], start: int, end: int) -> Iterator[Stored]:
    for shard in shards:
        wanted = range(max(start, 0), min(end, shard["examples"]))
        if wanted:
            path = storage.join(folder, shard["path"])
            entry = storage.stat(path)
            if entry and entry.gzipped:
                raise stored_gzipped(path)
            if entry is None or entry.size != shard["bytes"]:  # a cut between two records would pass every CRC
                raise JobError(f"{path} is missing or has the wrong size. Restore it, or run its build again.")
            yield from map(Stored.parse, islice(records.read_file(path, entry.stamp), wanted.start, wanted.stop))
        start, end = start - shard["examples"], end - shard["examples"]
