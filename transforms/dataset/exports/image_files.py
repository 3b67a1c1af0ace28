"""Writing a dataset's images as files, to look at."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, repeat, zip_longest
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
from transforms.storage.local import failure, native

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
    turns = zip_longest(*(repeat(split, size) for split, size in dataset.splits.items()))
    wanted = dataset.splits if limit is None else Counter(islice(filter(None, chain.from_iterable(turns)), limit))
    written, last_numbers = 0, dict[Path, int]()
    for split, size in wanted.items():
        for parts, data in islice(_files(dataset, split), size):
            try:
                _create(Path(folder, *map(native, parts)), data, last_numbers)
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


def _create(path: Path, data: bytes, last_numbers: dict[Path, int]) -> None:
    """Writes a new file. A name that is taken gets a number, and the search for one goes on from the last."""
    path.parent.mkdir(parents=True, exist_ok=True)
    free = path
    while free.exists():
        last_numbers[path] = last_numbers.get(path, 1) + 1
        free = path.with_stem(f"{path.stem}-{last_numbers[path]}")
    with free.open("xb") as file:
        file.write(data)
