"""Turns and resizes pixel arrays, which are (height, width, 1 or 3) uint8."""

import platform
import sys
from typing import NamedTuple

import numpy as np
from PIL import Image

from transforms.images.options import PixelOptions

# These two pick whole pixels, so they need the full decode, and Pillow's rounding to pick the same ones.
_PICKERS = ("box", "nearest")
_LEAST_SCALED_SIDE = 256


def uses_cykooz(system: str, machine: str) -> bool:
    """Mirrors the marker in pyproject.toml. The platform decides, so that pixels never depend on what is installed."""
    return (system, machine) != ("linux", "aarch64")


_CYKOOZ = uses_cykooz(sys.platform, platform.machine())
if _CYKOOZ:
    from transforms.images.convolve import convolve


class Fit(NamedTuple):
    """The centred `kept` part of an upright image becomes `scaled`, centred on `canvas`. All are (width, height)."""

    kept: tuple[float, float]
    scaled: tuple[int, int]
    canvas: tuple[int, int]

    @property
    def enlarges(self) -> bool:
        return self.scaled[0] * self.scaled[1] > self.kept[0] * self.kept[1] + 0.5


def fit(width: int, height: int, options: PixelOptions) -> Fit:
    own, size = (width, height), options.size
    if size is None or options.resize == "stretch":
        return Fit(own, size or own, size or own)
    pick = max if options.resize in ("crop", "shorter") else min
    scale = pick(size[0] / width, size[1] / height)
    if options.resize == "crop":
        return Fit((min(width, size[0] / scale), min(height, size[1] / scale)), size, size)
    scaled = max(1, round(width * scale)), max(1, round(height * scale))
    return Fit(own, scaled, size if options.resize == "pad" else scaled)


def decoder_shrink(plan: Fit, options: PixelOptions) -> int:
    """Returns how far a JPEG decoder may scale down: to twice the target, but never to a small image."""
    if options.interpolation in _PICKERS:
        return 1
    (width, height), (target_width, target_height) = plan.kept, plan.scaled
    room = min(width / max(2 * target_width, _LEAST_SCALED_SIDE), height / max(2 * target_height, _LEAST_SCALED_SIDE))
    return 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1


def to_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def from_pillow(image: Image.Image) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        pixels = pixels.transpose(1, 0, 2)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def resize(
    pixels: np.ndarray, extent: tuple[float, float], orientation: int, plan: Fit, shrink: int, interpolation: str
) -> np.ndarray:
    """Returns upright pixels of size `plan.scaled`, given the file's own, which a decoder scaled down by `shrink`.

    `extent` is the picture's size in `pixels`, whose last row and column are partly padding after a shrink.
    """
    kept, size = (plan.kept[0] / shrink, plan.kept[1] / shrink), plan.scaled
    if interpolation in _PICKERS:
        pixels, extent = upright(pixels, orientation), extent[::-1] if orientation >= 5 else extent
        orientation = 1
    elif orientation >= 5:  # turn the small result rather than the large source
        kept, size = kept[::-1], size[::-1]
    if not kept == extent == size:
        left, top = (extent[0] - kept[0]) / 2, (extent[1] - kept[1]) / 2
        if interpolation in _PICKERS or not _CYKOOZ:
            box = left, top, min(left + kept[0], extent[0]), min(top + kept[1], extent[1])
            pixels = from_pillow(to_pillow(pixels).resize(size, Image.Resampling[interpolation.upper()], box))
        else:
            pixels = convolve(pixels, (left, top), kept, size, interpolation)
    return pixels if orientation == 1 else upright(pixels, orientation)


def margins(size: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int]:
    """Returns the padding to the left of a centred picture, and above it."""
    return round((canvas[0] - size[0]) / 2), round((canvas[1] - size[1]) / 2)


def pad(pixels: np.ndarray, canvas: tuple[int, int], background: tuple[int, int, int]) -> np.ndarray:
    height, width, channels = pixels.shape
    colour = Image.new("RGB", (1, 1), background).convert("L" if channels == 1 else "RGB")
    result = np.array(from_pillow(colour.resize(canvas, Image.Resampling.NEAREST)))
    left, top = margins((width, height), canvas)
    result[top : top + height, left : left + width] = pixels
    return result
