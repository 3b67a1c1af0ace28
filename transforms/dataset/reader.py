"""Reading a dataset into NumPy arrays."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import JpegImagePlugin, PngImagePlugin

from transforms import storage
from transforms.core.features import Feature
from transforms.dataset import manifest as manifests
from transforms.dataset import records
from transforms.dataset.records import StoredExample
from transforms.dataset.stored import read_file, read_stats
from transforms.errors import InputError, JobError, some
from transforms.storage.base import stored_gzipped

# Opened directly, because Image.open would refuse a large image that the build allowed.
_DECODERS = {"jpeg": JpegImagePlugin.JpegImageFile, "png": PngImagePlugin.PngImageFile}


class Example(NamedTuple):
    image: np.ndarray  # (height, width, channels), uint8 or float32
    label: int | np.ndarray  # a class id or, multi-label, int64 flags; -1 when there is none
    key: str


def decode(feature: Feature, stored: StoredExample) -> Any:
    """A feature as a trainer wants it: a number, text, or an array of the feature's shape."""
    value = stored[feature.name]
    if feature.encoding:
        shape: tuple[Any, ...] = stored["height"], stored["width"], feature.shape[-1]
        if feature.encoding in _DECODERS:
            return np.array(_DECODERS[feature.encoding](io.BytesIO(value))).reshape(shape)
        return np.frombuffer(value, "<f4" if feature.type == "float32" else np.uint8).reshape(shape).copy()
    if feature.is_list:
        values = np.array(value, object if feature.type == "string" else feature.type)
        return values.reshape([-1 if side is None else side for side in feature.shape])
    return value.decode("utf-8", "surrogateescape") if feature.type == "string" else value


def open_dataset(path: str | os.PathLike[str], billing_project: str | None = None) -> "Dataset":
    """A local or gs:// dataset. For a folder of versions, the one that LATEST names now.

    `billing_project` pays for the requests to a requester-pays bucket.
    """
    billing = storage.bill(billing_project, [os.fspath(path)])
    return Dataset(*manifests.find_dataset(os.fspath(path).rstrip("/")), billing)


@dataclass(frozen=True, repr=False)
class Dataset:
    """A finished dataset. It holds no open file, so it can be sent to a data loader's worker processes."""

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
        """The number of examples in each split."""
        return {name: split["examples"] for name, split in self.manifest["splits"].items()}

    def binary_frequencies(self, split: str | None = None) -> np.ndarray:
        """Shape (classes, 2): examples without and with each class, in one split or in all."""
        name = manifests.frequencies_name(split and self._known(split))
        return np.asarray(np.load(io.BytesIO(read_file(self.folder, self.manifest, name))))

    def stats(self, split: str | None = None) -> dict[str, Any]:
        """Weights and pixel statistics of one split, or the weights of all."""
        stats = read_stats(self.folder, self.manifest)
        return dict(stats["splits"][self._known(split)] if split else stats["total"])

    def examples(self, split: str = "train", rank: int = 0, world_size: int = 1) -> Iterator[Example]:
        """A split's examples in the stored order. Each rank gets one run, and their lengths differ by at most one."""
        image, label, key = map(manifests.features(self.manifest).__getitem__, Example._fields)
        return (
            Example(decode(image, stored), decode(label, stored), decode(key, stored))
            for stored in stored_examples(self, self._known(split), rank, world_size)
        )

    def _known(self, split: str) -> str:
        if split not in self.splits:
            raise InputError(f"{self.folder} has no split {split!r}. Its splits are {some(self.splits, 20)}.")
        return split


def stored_examples(dataset: Dataset, split: str, rank: int = 0, world_size: int = 1) -> Iterator[StoredExample]:
    """One rank's run of a split, with every feature as the record holds it."""
    if not 0 <= rank < world_size:
        raise InputError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
    start, end = (dataset.splits[split] * part // world_size for part in (rank, rank + 1))
    features, shards = manifests.features(dataset.manifest), dataset.manifest["splits"][split]["shards"]
    return map(records.parser(features), _read_run(dataset.folder, shards, start, end))


def _read_run(folder: str, shards: list[dict[str, Any]], start: int, end: int) -> Iterator[bytes]:
    for shard in shards:
        wanted = range(max(start, 0), min(end, shard["examples"]))
        if wanted:
            path = storage.join(folder, shard["path"])
            entry = storage.stat(path)
            if entry and entry.gzipped:
                raise stored_gzipped(path)
            if entry is None or entry.size != shard["bytes"]:  # a cut between two records would pass every CRC
                raise JobError(f"{path} is missing or has the wrong size. Restore it, or run its build again.")
            yield from islice(records.read_file(path, entry.stamp), wanted.start, wanted.stop)
        start, end = start - shard["examples"], end - shard["examples"]
