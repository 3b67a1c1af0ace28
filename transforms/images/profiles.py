"""Applies an embedded ICC colour profile, or notes that it was not applied."""

import functools
import io
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from transforms.images.notes import Note, Notes
from transforms.images.options import PixelOptions

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_PROBE_LEVELS = (48, 96, 144, 192, 224)
_SAME_AS_SRGB = 4  # levels; the many profiles that are called sRGB differ a little
_SMALL_PROFILE = 1 << 16  # bytes; a printer's takes megabytes


class _Profile(NamedTuple):
    mode: str  # of the pixels that it describes
    to_srgb: Callable[[Image.Image], Image.Image] | None  # None if they are sRGB already


def conversion(
    data: bytes | None, mode: str, options: PixelOptions, notes: Notes
) -> Callable[[Image.Image], Image.Image] | None:
    """Returns the function that converts an image of this mode to sRGB, if one is both asked for and needed."""
    if not data:
        return None
    profile = _parse_small(data) if len(data) <= _SMALL_PROFILE else _parse_large(data)
    asked = options.color_profile == "srgb"
    if profile and not profile.to_srgb:
        return None
    if not profile or (profile.mode != mode and (profile.mode, mode) != ("RGB", "L")):
        notes.flags |= Note.BROKEN_PROFILE if asked else 0
        return None
    notes.flags |= 0 if asked else Note.IGNORED_PROFILE
    return profile.to_srgb if asked else None


def _parse(data: bytes) -> _Profile | None:
    """Returns None for a profile that cannot be used. A profile is judged by what it does, and not by its name."""
    from PIL import ImageCms

    if not (mode := _MODES.get(data[16:20])):
        return None
    try:
        transform = ImageCms.buildTransform(io.BytesIO(data), ImageCms.createProfile("sRGB"), mode, "RGB")  # type: ignore[arg-type, unused-ignore]
    except (ImageCms.PyCMSError, OSError, ValueError):
        return None

    def to_srgb(image: Image.Image) -> Image.Image:
        converted = transform.apply(image if image.mode == mode else image.convert(mode))
        return converted.convert("L") if image.mode == "L" else converted

    if mode == "CMYK":
        return _Profile(mode, to_srgb)
    colours = np.array([list(itertools.product(_PROBE_LEVELS, repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    shift = np.abs(np.asarray(to_srgb(probe), np.int16) - np.asarray(probe)).max()
    return _Profile(mode, to_srgb if shift > _SAME_AS_SRGB else None)


# Parsing a profile takes as long as converting three photos, and a thousand photos from the web hold dozens.
_parse_small, _parse_large = functools.lru_cache(maxsize=256)(_parse), functools.lru_cache(maxsize=32)(_parse)
