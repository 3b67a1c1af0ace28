"""From records to tensors, by the manifest's features."""

from collections.abc import Callable, Collection
from typing import Any

import tensorflow as tf

from transforms.core.features import Feature
from transforms.dataset import manifest as manifests
from transforms.dataset.manifest import Manifest
from transforms.tfdata.annotations import Group


def is_ragged(feature: Feature) -> bool:
    """Whether it is a list whose length differs from one example to the next, as boxes are."""
    return feature.is_list and None in feature.shape


def parsing_spec(feature: Feature) -> Any:
    """How tf.io.parse_example reads a feature. One whose length varies comes as a ragged tensor."""
    if feature.encoding:
        return tf.io.FixedLenFeature([], tf.string)
    if not is_ragged(feature):
        return tf.io.FixedLenFeature(feature.shape, tf.as_dtype(feature.type))
    inner = [tf.io.RaggedFeature.UniformRowLength(side) for side in feature.shape[1:]]
    return tf.io.RaggedFeature(tf.as_dtype(feature.type), partitions=inner, row_splits_dtype=tf.int64)


def parser(manifest: Manifest, names: Collection[str], one_hot: bool, to_levels: bool) -> Callable[[tf.Tensor], Group]:
    """A function from a record, or a group of them, to the named features.

    With `to_levels` the images are float32 from 0 to 255, whatever is stored.
    """
    features, classes, stored = manifests.features(manifest), len(manifest["classes"]), manifest.get("normalize")
    image = features["image"]
    sides = ("height", "width") if "image" in names and image.encoding == "raw" and None in image.shape else ()
    specs = {name: parsing_spec(features[name]) for name in (*names, *sides)}

    def parse(records: tf.Tensor) -> Group:
        parsed = tf.io.parse_example(records, specs)
        group = {name: _value(features[name], parsed, records.shape) for name in names}
        if to_levels and stored:
            group["image"] = tf.round(group["image"] * stored["scale"] + stored["offset"])
        elif to_levels:
            group["image"] = tf.cast(group["image"], tf.float32)
        if one_hot and "label" in group:
            label, is_flags = group["label"], features["label"].is_list
            group["label"] = tf.cast(label > 0, tf.float32) if is_flags else tf.one_hot(label, classes)
        return group

    return parse


def _value(feature: Feature, parsed: dict[str, Any], outer_shape: tf.TensorShape) -> Any:
    value = parsed[feature.name]
    if feature.encoding:
        pixels = tf.ensure_shape(_decode(parsed, feature), [*outer_shape, *feature.shape])
        return tf.squeeze(pixels, -1) if feature.name == "mask" else pixels
    if isinstance(value, tf.RaggedTensor):  # of which only the number of rows is to be ragged
        return value.with_values(tf.reshape(value.flat_values, [-1, *feature.shape[1:]]))
    return value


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
