"""From a dataset's splits to a tf.data.Dataset.

Small images are grouped before they are parsed, because the cost of a call is greater than that of its work.
Until the last step an element is a `Group`, which has features by name.
"""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from transforms import storage
from transforms.core.features import Feature, Features
from transforms.dataset import manifest as manifests
from transforms.dataset.fields import Fields, Splits, checked_fields, checked_splits, field_names
from transforms.dataset.manifest import Manifest, find_dataset
from transforms.errors import InputError
from transforms.tfdata.annotations import ANNOTATIONS, OF_EACH_BOX, Group
from transforms.tfdata.arguments import ArgumentError, is_whole, require, require_seed
from transforms.tfdata.augment import (
    Augment,
    Augmentation,
    RandomAffine,
    Step,
    apply_to_group,
    is_followed,
    steps_of,
    takes_seed,
)
from transforms.tfdata.parsing import is_ragged, parser
from transforms.tfdata.reading import SHUFFLE_RECORDS as SHUFFLE_RECORDS
from transforms.tfdata.reading import read_records
from transforms.tfdata.scaling import NORMALIZE_MODES as NORMALIZE_MODES
from transforms.tfdata.scaling import Normalize, checked_normalize, scaler
from transforms.tfdata.seeds import derive, with_seeds

_PADDING = -1
_LARGE_PIXELS = 128 * 128
_GROUP_RECORDS, _GROUP_VALUES = 256, 1 << 20


def load(
    path: str | os.PathLike[str],
    split: Splits = "train",
    batch_size: int | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    repeat: bool = False,
    drop_remainder: bool = False,
    normalize: Normalize = None,
    one_hot: bool = False,
    augment: Augment = None,
    billing_project: str | None = None,
    fields: Fields | None = None,
    ragged: bool = False,
) -> tf.data.Dataset:
    """The examples of a split, or of a list of them: with no options, as stored and in the stored order.

    `fields` is any nest of feature names, and an element has that shape. By default it is the image and then the
    target, the mask, the boxes or the label. A batch pads its boxes with -1, unless it is `ragged`.
    `augment` is a function of an image, or a list of them. It sees float32 on the 0 to 255 scale, before `normalize`,
    which is a mode or (mean, std) on the scale 0 to 1.
    `seed` fixes the shuffle and the augmentation, which still differ from one epoch to the next.
    `billing_project` pays for the requests to a requester-pays bucket.
    """
    require(batch_size is None or is_whole(batch_size, 1), "batch_size", "a whole number from 1 up", batch_size)
    for name, flag in {"shuffle": shuffle, "repeat": repeat, "one_hot": one_hot, "ragged": ragged}.items():
        require(flag in (True, False), name, "True or False", flag)
    require_seed(seed)
    normalize, steps = checked_normalize(normalize), steps_of(augment)
    billed = storage.bill(billing_project, [os.fspath(path)]) is not None
    folder, manifest = find_dataset(os.fspath(path))
    try:
        splits = [manifest["splits"][name] for name in checked_splits(folder, manifest, split)]
        fields = checked_fields(folder, manifest, fields)
    except InputError as error:
        raise ArgumentError(str(error)) from None
    features, asked = manifests.features(manifest), field_names(fields)
    _check_options(folder, manifest, asked, steps, normalize, one_hot)

    records = read_records(folder, [one["shards"] for one in splits], shuffle, seed, billed)
    group = _group_size(features["image"], batch_size)
    records, whole_groups = records.repeat() if repeat else records, drop_remainder and group == batch_size

    stored = (manifest.get("normalize") or {}).get("mode")
    rescale = bool(steps) or normalize not in (None, stored)
    names = _names_to_parse(features, asked, steps)
    has_lists = any(is_ragged(features[name]) for name in names)
    parse = parser(manifest, names, one_hot, to_levels=rescale)
    if any(_is_slow_to_decode(features[name]) for name in names if features[name].encoding):
        dataset = _map(records, parse)
        dataset = dataset.ragged_batch(group, whole_groups) if has_lists else dataset.batch(group, whole_groups)
    else:
        dataset = _map(records.batch(group, whole_groups), parse)
    for position, step in enumerate(steps):
        dataset = _augment(dataset, step, position, seed)
    if rescale and (mode := normalize or stored):
        scale = scaler(folder, manifest, mode)
        dataset = _map(dataset, lambda examples: examples | {"image": scale(examples["image"])})

    if batch_size:
        _check_sizes(folder, [dataset.element_spec[name] for name in asked if features[name].encoding])
    if has_lists:  # padding depends on the batch, so it comes after
        dataset = _as_fields(_rebatch(dataset, group, batch_size, drop_remainder), fields, ragged)
    else:
        dataset = _rebatch(_as_fields(dataset, fields, ragged), group, batch_size, drop_remainder)
    count = sum(one["examples"] for one in splits)
    whole, left = divmod(count, batch_size or 1)
    length = tf.data.INFINITE_CARDINALITY if repeat and count else whole + bool(left and not drop_remainder)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
    return dataset.prefetch(tf.data.AUTOTUNE) if batch_size else dataset  # single examples wait in their groups


def _check_options(
    folder: str, manifest: Manifest, asked: list[str], steps: list[Step], normalize: Normalize, one_hot: bool
) -> None:
    """Refuses an option that has nothing to act on, or that would part boxes or masks from their pixels."""
    if one_hot and not manifest["classes"]:
        raise ArgumentError(f"{folder} has no classes, so one_hot cannot apply. Build it with --classes.")
    for option, given, name in (
        ("augment", steps, "image"),
        ("normalize", normalize, "image"),
        ("one_hot", one_hot, "label"),
    ):
        if given and name not in asked:
            raise ArgumentError(f"{option} acts on {name!r}, which is not among {asked}. Name it in fields.")
        if given and name == "image" and not manifests.features(manifest)[name].encoding:
            raise ArgumentError(f"{folder} holds a model's features in place of pixels. Leave out {option}.")
    annotations = [name for name in asked if name in ANNOTATIONS]
    for step in steps:
        if annotations and not is_followed(step):
            raise ArgumentError(
                f"augment has {getattr(step, '__name__', type(step).__name__)}, which sees only the image, so "
                f"{annotations[0]!r} cannot follow it. If it only changes colours or stretches the whole image, pass "
                "tfdata.KeepsLayout(function). Otherwise apply it to whole examples, with .map() on the result."
            )


def _check_sizes(folder: str, pixels: list[tf.TensorSpec]) -> None:
    if not all(spec.shape[1:].is_fully_defined() for spec in pixels):
        raise ArgumentError(
            f"The images of {folder} vary in size, so they cannot be batched. Leave out batch_size, pass an augment "
            "that resizes them, or build with a fixed --size and --resize stretch, crop or pad."
        )


def _names_to_parse(features: Features, asked: list[str], steps: list[Step]) -> list[str]:
    """What is asked for and, if an object can leave the picture, whatever tells that it has."""
    wanted = set(asked)
    if any(isinstance(step, RandomAffine) for step in steps) and all(map(is_followed, steps)):
        wanted |= {"box_labels", "mask"} if "label" in wanted else set()
        wanted |= {"boxes"} if wanted & set(OF_EACH_BOX) else set()
    return [name for name in features if name in wanted]


def _group_size(image: Feature, batch_size: int | None) -> int:
    """How many examples are parsed and augmented together."""
    values = math.prod(side or 0 for side in image.shape)  # 0 if the size varies
    return (batch_size or max(1, min(_GROUP_RECORDS, _GROUP_VALUES // values))) if values else 1


def _is_slow_to_decode(pixels: Feature) -> bool:
    """Whether a call for each image pays, by sharing the work more evenly among threads."""
    return pixels.encoding != "raw" and math.prod(side or 0 for side in pixels.shape[:2]) >= _LARGE_PIXELS


def _map(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    function = tf.autograph.experimental.do_not_convert(function)  # nothing to convert, and trying is slow
    return dataset.map(function, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)


def _augment(dataset: tf.data.Dataset, step: Step, position: int, seed: int | None) -> tf.data.Dataset:
    own_seed = step.seed if isinstance(step, Augmentation) else None
    seed = derive(f"augment {position}", seed, own_seed)
    seeded = with_seeds(dataset, seed)

    def augment(group: Group, group_seed: tf.Tensor) -> Group:
        if seed is not None:
            tf.compat.v1.get_default_graph().seed = seed  # tf.random.set_seed, for this function alone
        return apply_to_group(step, group, group_seed)

    if isinstance(step, Augmentation):
        return _map(seeded, augment)
    # A function that keeps its own random state draws in a fixed order only if it runs on one thread.
    return seeded.map(augment, num_parallel_calls=tf.data.AUTOTUNE if takes_seed(step) else None)


def _rebatch(dataset: tf.data.Dataset, group: int, batch_size: int | None, drop_remainder: bool) -> tf.data.Dataset:
    if group == batch_size:
        return dataset
    return dataset.unbatch().batch(batch_size, drop_remainder) if batch_size else dataset.unbatch()


def _as_fields(dataset: tf.data.Dataset, fields: Fields, ragged: bool) -> tf.data.Dataset:
    def nest(examples: Group, part: Fields = fields) -> Any:
        if isinstance(part, str):
            value = examples[part]
            return value.to_tensor(_PADDING) if isinstance(value, tf.RaggedTensor) and not ragged else value
        if isinstance(part, Mapping):
            return {place: nest(examples, inner) for place, inner in part.items()}
        values = [nest(examples, inner) for inner in part]
        return type(part)(*values) if hasattr(part, "_fields") else tuple(values)  # tf.data would stack a list

    return dataset.map(tf.autograph.experimental.do_not_convert(nest), synchronous=True)
