"""Writing a dataset's images as files, to look at."""

import os
import re
from collections.abc import Iterator
from itertools import chain, count, islice, zip_longest
from pathlib import Path

import numpy as np

from transforms import storage
from transforms.core.features import Feature
from transforms.dataset import manifest as manifests
from transforms.dataset.reader import Dataset, decode, stored_examples
from transforms.dataset.records import StoredExample
from transforms.errors import InputError
from transforms.images import png
from transforms.images.formats import EXTENSIONS
from transforms.storage.local import failure

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$')
_NAME_BYTES = 180


def export(dataset: Dataset, folder: str, limit: int | None) -> int:
    """Writes up to `limit` images as split/class/file, taking from the splits in turn, and returns their number."""
    if (
        "://" in folder
        or os.path.isfile(folder)
        or storage.children(folder, 1)
        or storage.is_inside(folder, dataset.folder)
    ):
        raise InputError(f"--export {folder} must be a new or empty local folder, outside the dataset.")
    rounds = zip_longest(*(_files(dataset, split) for split in dataset.splits))
    written = 0
    for parts, data in islice(filter(None, chain.from_iterable(rounds)), limit):
        try:
            _create(Path(folder, *parts), data)
        except OSError as error:
            raise failure("write in", folder, error) from None
        written += 1
    return written


def _safe(name: str) -> str:
    """One harmless part of a path, on any file system."""
    return _UNSAFE.sub("_", name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")) or "_"


def _files(dataset: Dataset, split: str) -> Iterator[tuple[list[str], bytes]]:
    """The parts of each image's path, and its file's contents."""
    features, classes = manifests.features(dataset.manifest), dataset.classes
    suffix = "jpg" if features["image"].encoding == "jpeg" else "png"
    for stored in stored_examples(dataset, split):
        name = stored["key"].decode(errors="replace").rpartition("/")[2]
        stem, _, extension = name.rpartition(".")
        name = _safe(stem if extension.lower().encode() in EXTENSIONS else name)
        if -1 in np.ravel(stored["label"]):
            label = "_unlabelled"
        else:
            ids = np.flatnonzero(stored["label"]) if features["label"].is_list else [stored["label"]]
            label = "+".join(classes[number] for number in ids) or "_no_class"
        yield [_safe(split), _safe(label), f"{name}.{suffix}"], _viewable(features["image"], stored, dataset)


def _viewable(image: Feature, stored: StoredExample, dataset: Dataset) -> bytes:
    if image.encoding != "raw":
        return bytes(stored["image"])
    pixels, constants = decode(image, stored), dataset.manifest["normalize"]
    if constants:
        pixels = np.rint(pixels * constants["scale"] + constants["offset"]).astype(np.uint8)
    return png.encode(pixels)


def _create(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    with next(name for name in names if not name.exists()).open("xb") as file:
        file.write(data)
