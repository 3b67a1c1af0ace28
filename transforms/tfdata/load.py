"""From a split's shards to a tf.data.Dataset.

Small images are grouped before they are parsed, because the cost of a call is greater than that of its work.
"""

import math
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from transforms import storage
from transforms.config import build as config
from transforms.core.features import Feature
from transforms.dataset import manifest as manifests
from transforms.dataset.manifest import Manifest, find_dataset
from transforms.dataset.statistics import normalizer
from transforms.dataset.stored import read_stats
from transforms.errors import some
from transforms.tfdata.arguments import ArgumentError, is_whole, require, require_seed
from transforms.tfdata.augment import Augment, Augmentation, Step, apply_step, steps_of, takes_seed
from transforms.tfdata.billed import read_billed
from transforms.tfdata.seeds import derive, with_seeds

NORMALIZE_MODES = (*config.NORMALIZE_MODES, "per_image")
SHUFFLE_RECORDS = 4096  # enough, because the stored order is already a global shuffle
_BUFFER_BYTES = 256 << 20
_READ_BYTES = 1 << 20
_OPEN_SHARDS = 4
_LARGE_PIXELS = 128 * 128
_INTERLEAVED_RECORD_BYTES = 64 << 10
_GROUP_RECORDS, _GROUP_VALUES = 256, 1 << 20


def load(
    path: str | os.PathLike[str],
    split: str = "train",
    batch_size: int | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    repeat: bool = False,
    drop_remainder: bool = False,
    normalize: str | None = None,
    one_hot: bool = False,
    augment: Augment = None,
    billing_project: str | None = None,
) -> tf.data.Dataset:
    """(image, label) pairs: with no options, the stored pixels and labels in the stored order.

    `augment` is a function of an image, or a list of them. It sees float32 on the 0 to 255 scale, before `normalize`.
    `seed` fixes the shuffle and the augmentation, which still differ from one epoch to the next.
    `billing_project` pays for the requests to a requester-pays bucket.
    """
    require(batch_size is None or is_whole(batch_size, 1), "batch_size", "a whole number from 1 up", batch_size)
    require(normalize in (None, *NORMALIZE_MODES), "normalize", f"one of {', '.join(NORMALIZE_MODES)}", normalize)
    for name, flag in {"shuffle": shuffle, "repeat": repeat, "one_hot": one_hot}.items():
        require(flag in (True, False), name, "True or False", flag)
    require_seed(seed)
    steps = steps_of(augment)
    billed = storage.bill(billing_project, [os.fspath(path)]) is not None
    folder, manifest = find_dataset(os.fspath(path))
    if split not in manifest["splits"]:
        raise ArgumentError(f"{folder} has no split {split!r}. Choose from {some(manifest['splits'], 20)}.")
    if one_hot and not manifest["classes"]:
        raise ArgumentError(f"{folder} has no classes, so one_hot cannot apply. Build it with --classes.")

    count = manifest["splits"][split]["examples"]
    records = _read_records(folder, manifest["splits"][split], shuffle, seed, billed)
    image = manifests.features(manifest)["image"]
    group = _group_size(image, batch_size)
    records, whole_groups = records.repeat() if repeat else records, drop_remainder and group == batch_size

    stored = (manifest.get("normalize") or {}).get("mode")
    rescale = bool(steps) or normalize not in (None, stored)
    parse = _parser(manifest, one_hot, to_levels=rescale)
    if _is_slow_to_decode(image):
        dataset = _map(records, parse).batch(group, whole_groups)
    else:
        dataset = _map(records.batch(group, whole_groups), parse)
    for position, step in enumerate(steps):
        dataset = _augment(dataset, step, position, seed)
    if rescale and (mode := normalize or stored):
        scale = _scaler(folder, manifest, mode)
        dataset = _map(dataset, lambda images, labels: (scale(images), labels))

    if batch_size and not dataset.element_spec[0].shape[1:].is_fully_defined():
        raise ArgumentError(
            f"The images of {folder} vary in size, so they cannot be batched. Leave out batch_size, pass an augment "
            "that resizes them, or build with a fixed --size and --resize stretch, crop or pad."
        )
    if group != batch_size:
        dataset = dataset.unbatch().batch(batch_size, drop_remainder) if batch_size else dataset.unbatch()
    whole, left = divmod(count, batch_size or 1)
    length = tf.data.INFINITE_CARDINALITY if repeat and count else whole + bool(left and not drop_remainder)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
    return dataset.prefetch(tf.data.AUTOTUNE) if batch_size else dataset  # single examples wait in their groups


def _read_records(folder: str, split: dict[str, Any], shuffle: bool, seed: int | None, billed: bool) -> tf.data.Dataset:
    shards = split["shards"]
    remote = storage.is_remote(folder)
    # An absolute path, because TensorFlow opens the files later, perhaps from another working directory.
    folder = folder if remote else os.path.abspath(folder)
    paths = tf.data.Dataset.from_tensor_slices(tf.constant([storage.join(folder, s["path"]) for s in shards], "string"))
    if not split["examples"]:
        return paths.take(0)
    size = sum(shard["bytes"] for shard in shards) // split["examples"]

    def read(paths: Any) -> tf.data.Dataset:
        return read_billed(paths) if billed else tf.data.TFRecordDataset(paths, buffer_size=_READ_BYTES)

    def interleave(paths: tf.data.Dataset, width: int, block: int) -> tf.data.Dataset:
        if not remote and size < _INTERLEAVED_RECORD_BYTES:
            return read(paths)  # handing a small record between threads costs more than reading it from a disk
        return paths.interleave(read, width, block, num_parallel_calls=width, deterministic=True)

    if shuffle:
        records = interleave(paths.shuffle(len(shards), derive("shards", seed)), _OPEN_SHARDS, 16)
        return records.shuffle(max(2, min(SHUFFLE_RECORDS, _BUFFER_BYTES // size)), derive("records", seed))
    # A block longer than any shard keeps the order. But each reader then holds up to three whole shards.
    width = min(_OPEN_SHARDS, _BUFFER_BYTES // (3 * max(shard["bytes"] for shard in shards)))
    if width < 2:
        return interleave(paths, 1, 16)
    return interleave(paths, width, max(shard["examples"] for shard in shards) + 1)


def _group_size(image: Feature, batch_size: int | None) -> int:
    """How many examples are parsed and augmented together."""
    values = math.prod(side or 0 for side in image.shape)  # 0 if the size varies
    return (batch_size or max(1, min(_GROUP_RECORDS, _GROUP_VALUES // values))) if values else 1


def _is_slow_to_decode(image: Feature) -> bool:
    """Whether a call for each image pays, by sharing the work more evenly among threads."""
    return image.encoding != "raw" and math.prod(side or 0 for side in image.shape[:2]) >= _LARGE_PIXELS


def _map(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    function = tf.autograph.experimental.do_not_convert(function)  # nothing to convert, and trying is slow
    return dataset.map(function, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)


def parsing_spec(feature: Feature) -> Any:
    """How tf.io.parse_example reads a feature. One whose length varies comes as a ragged tensor."""
    if feature.encoding:
        return tf.io.FixedLenFeature([], tf.string)
    if None not in feature.shape:
        return tf.io.FixedLenFeature(feature.shape, tf.as_dtype(feature.type))
    inner = [tf.io.RaggedFeature.UniformRowLength(side) for side in feature.shape[1:]]
    return tf.io.RaggedFeature(tf.as_dtype(feature.type), partitions=inner)


def _parser(manifest: Manifest, one_hot: bool, to_levels: bool) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    """A function from a record, or a group of them, to images and labels.

    With `to_levels` the images are float32 from 0 to 255, whatever is stored.
    """
    features, classes, stored = manifests.features(manifest), len(manifest["classes"]), manifest.get("normalize")
    image = features["image"]
    varying = [name for name, side in zip(("height", "width"), image.shape, strict=False) if side is None]
    specs = {name: parsing_spec(features[name]) for name in ("image", "label", *varying)}

    def parse(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parsed = tf.io.parse_example(records, specs)
        images, labels = tf.ensure_shape(_decode(parsed, image), [*records.shape, *image.shape]), parsed["label"]
        if to_levels:
            images = tf.round(images * stored["scale"] + stored["offset"]) if stored else tf.cast(images, tf.float32)
        if one_hot:
            labels = tf.cast(labels > 0, tf.float32) if features["label"].is_list else tf.one_hot(labels, classes)
        return images, labels

    return parse


def _decode(parsed: dict[str, tf.Tensor], feature: Feature) -> tf.Tensor:
    data, (height, width, channels) = parsed[feature.name], feature.shape
    if feature.encoding == "raw":
        sides = height or parsed["height"][0], width or parsed["width"][0]  # sizes vary only in groups of one
        return tf.reshape(tf.io.decode_raw(data, tf.as_dtype(feature.type)), [-1, *sides, channels])

    def decode_file(data: tf.Tensor) -> tf.Tensor:
        if feature.encoding == "png":
            return tf.io.decode_png(data, channels)
        return tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE")  # the default differs from Pillow's

    return tf.map_fn(decode_file, data, fn_output_signature=tf.uint8) if data.shape.rank else decode_file(data)


def _augment(dataset: tf.data.Dataset, step: Step, position: int, seed: int | None) -> tf.data.Dataset:
    own_seed = step.seed if isinstance(step, Augmentation) else None
    seed = derive(f"augment {position}", seed, own_seed)
    seeded = with_seeds(dataset, seed)

    def augment(group: tuple[tf.Tensor, tf.Tensor], group_seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if seed is not None:
            tf.compat.v1.get_default_graph().seed = seed  # tf.random.set_seed, for this function alone
        return apply_step(step, group[0], group_seed), group[1]

    if isinstance(step, Augmentation):
        return _map(seeded, augment)
    # A function that keeps its own random state draws in a fixed order only if it runs on one thread.
    return seeded.map(augment, num_parallel_calls=tf.data.AUTOTUNE if takes_seed(step) else None)


def _scaler(folder: str, manifest: Manifest, mode: str) -> Callable[[tf.Tensor], tf.Tensor]:
    if mode == "per_image":
        return tf.image.per_image_standardization
    pixels = _pixel_statistics(folder, manifest, mode) if mode in ("mean_range", "standard") else None
    constants = normalizer(mode, pixels, manifest["image"]["channels"])
    # One figure for all channels, where that will do, broadcasts several times as fast.
    offset, scale = (row[0] if len(set(row)) == 1 else row for row in (constants["offset"], constants["scale"]))
    return lambda images: (images - offset) / scale


def _pixel_statistics(folder: str, manifest: Manifest, mode: str) -> dict[str, Any]:
    splits = manifest["splits"]
    split = manifest.get("options", {}).get("stats_split") or ("train" if "train" in splits else next(iter(splits)))
    if not splits[split]["examples"]:
        raise ArgumentError(f"normalize={mode!r} takes its constants from {split!r}, which is empty. Use another mode.")
    return dict(read_stats(folder, manifest)["splits"][split])
