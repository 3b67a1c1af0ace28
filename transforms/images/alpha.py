"""Removes an image's fourth band, and judges whether that band was transparency."""

import numpy as np
from PIL import Image

_SAMPLE = (64, 64)
_NEARLY_OPAQUE = 240
_VARIED = 16  # the deviation, in levels, from which hidden colours are a picture and not a fill


def flatten(image: Image.Image, background: tuple[int, int, int] | None) -> Image.Image:
    """Blends an RGBA image over the background. With no background, it keeps the colours as they are."""
    if background is None:
        return image.convert("RGB")
    flat = Image.new("RGB", image.size, background)
    flat.paste(image, mask=image)
    return flat


def is_doubtful(image: Image.Image) -> bool:
    """Returns whether blending an RGBA image veils most of it, hides all of it, or hides a picture in most of it.

    A cut-out does none of these: it is opaque or clear except at its edges, with a plain fill where it is clear.
    """
    sample = np.asarray(image.resize(_SAMPLE, Image.Resampling.NEAREST)).reshape(-1, 4)
    opacity = sample[:, 3]
    hidden = opacity == 0
    if (~hidden & (opacity < _NEARLY_OPAQUE)).mean() > 0.5:
        return True
    if hidden.all() and not image.getchannel("A").getbbox():
        return True
    return bool(hidden.mean() > 0.5 and sample[hidden, :3].std(axis=0).max() > _VARIED)
