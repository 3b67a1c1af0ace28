"""From a dataset's records to the batches that a model is given."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from transforms.core.features import Features
from transforms.dataset import records
from transforms.dataset.reader import Dataset, decode
from transforms.dataset.statistics import normalizer
from transforms.errors import InputError

_BATCH_IMAGES, _BATCH_VALUES = 256, 1 << 22  # the second is 27 colour images of 224x224


@dataclass(frozen=True)
class Scaling:
    """Scales stored pixels as `tfdata.load` does for the same `normalize`."""

    mode: str
    stored: dict[str, Any] | None = None  # the constants that a build has applied, and that must be undone first
    constants: dict[str, Any] | None = None  # those to apply

    @classmethod
    def of(cls, dataset: Dataset, mode: str | None) -> "Scaling":
        stored = dataset.manifest["normalize"]
        as_stored = stored["mode"] if stored else "none"
        if mode is None or mode == as_stored:
            return cls(as_stored)
        if mode == "per_image":
            return cls(mode, stored)
        pixels = _pixel_statistics(dataset, mode) if mode in ("mean_range", "standard") else None
        return cls(mode, stored, normalizer(mode, pixels, dataset.manifest["image"]["channels"]))

    def apply(self, image: np.ndarray) -> np.ndarray:
        if self.stored:
            image = np.rint(image * self.stored["scale"] + self.stored["offset"])
        if self.constants:
            image = (image - np.array(self.constants["offset"])) / self.constants["scale"]
        elif self.mode == "per_image":
            image = (image - image.mean()) / max(image.std(), image.size**-0.5)
        return image.astype(np.float32)


def _pixel_statistics(dataset: Dataset, mode: str) -> dict[str, Any]:
    splits = dataset.splits
    split = dataset.manifest["options"]["stats_split"] or ("train" if "train" in splits else next(iter(splits)))
    if not splits[split]:
        raise InputError(f"--normalize {mode} takes its constants from {split!r}, which is empty. Use another mode.")
    return dataset.stats(split)


def batches(shard: Iterable[bytes], features: Features, scaling: Scaling) -> Iterator[tuple[list[bytes], np.ndarray]]:
    """Yields runs of records whose images have one size, each with those images.

    The cuts depend on the shard alone, because a model's last digits can vary with the size of its batch.
    """
    parse = records.parser(features)
    held: list[bytes] = []
    images: list[np.ndarray] = []
    for record in shard:
        image = scaling.apply(decode(features["image"], parse(record)))
        is_full = len(images) >= min(_BATCH_IMAGES, _BATCH_VALUES // image.size)
        if images and (is_full or image.shape != images[0].shape):
            yield held, np.stack(images)
            held, images = [], []
        held.append(record)
        images.append(image)
    if images:
        yield held, np.stack(images)


def first_image(dataset: Dataset, scaling: Scaling) -> np.ndarray:
    """Returns a batch of one image, to try a model on."""
    split = next(name for name, examples in dataset.splits.items() if examples)
    return scaling.apply(next(iter(dataset.examples(split))).image)[None]
