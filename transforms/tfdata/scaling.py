"""The `normalize` argument: from levels of 0 to 255 to what a model takes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from transforms.config import build as config
from transforms.dataset.manifest import Manifest
from transforms.dataset.statistics import normalizer
from transforms.dataset.stored import read_stats
from transforms.tfdata.arguments import ArgumentError, is_number, require

NORMALIZE_MODES = (*config.NORMALIZE_MODES, "per_image")

Normalize = str | tuple[Any, Any] | None


def checked_normalize(normalize: Any) -> Normalize:
    """A mode, None, or the mean and the deviation as two lists."""
    wanted = f"one of {', '.join(NORMALIZE_MODES)}, or a pair (mean, std)"
    if normalize is None or isinstance(normalize, str):
        require(normalize in (None, *NORMALIZE_MODES), "normalize", wanted, normalize)
        return normalize
    require(isinstance(normalize, tuple | list) and len(normalize) == 2, "normalize", wanted, normalize)
    mean, std = (np.asarray(part, object).ravel().tolist() for part in normalize)
    scale = "on the scale 0 to 1 (divide levels by 255)"
    require(all(is_number(x) and 0 <= x <= 1 for x in mean), "The mean of normalize", scale, normalize[0])
    require(all(is_number(x) and 0 < x <= 1 for x in std), "The std of normalize", f"above 0, {scale}", normalize[1])
    return mean, std


def scaler(folder: str, manifest: Manifest, normalize: str | tuple[Any, Any]) -> Callable[[tf.Tensor], tf.Tensor]:
    if normalize == "per_image":
        return tf.image.per_image_standardization
    channels = manifest["image"]["channels"]
    if isinstance(normalize, str):
        pixels = _pixel_statistics(folder, manifest, normalize) if normalize in ("mean_range", "standard") else None
        constants = normalizer(normalize, pixels, channels)
        rows = [constants["offset"], constants["scale"]]
    else:
        wanted = f"one number, or one for each channel, of which {folder} has {channels}"
        for name, part in zip(("mean", "std"), normalize, strict=True):
            require(len(part) in (1, channels), f"The {name} of normalize", wanted, part)
        rows = [[255 * float(x) for x in part] for part in normalize]
    # One figure for all channels, where that will do, broadcasts several times as fast.
    offset, scale = (row[0] if len(set(row)) == 1 else row for row in rows)
    return lambda images: (images - offset) / scale


def _pixel_statistics(folder: str, manifest: Manifest, mode: str) -> dict[str, Any]:
    splits = manifest["splits"]
    split = manifest.get("options", {}).get("stats_split") or ("train" if "train" in splits else next(iter(splits)))
    if not splits[split]["examples"]:
        raise ArgumentError(f"normalize={mode!r} takes its constants from {split!r}, which is empty. Use another mode.")
    return dict(read_stats(folder, manifest)["splits"][split])
