"""Resizes with the fast cykooz library. That has no wheel for Linux on Arm, where this module is never imported."""

import functools
import threading

import numpy as np
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

_FILTERS = {"bicubic": FilterType.catmull_rom, "bilinear": FilterType.bilinear, "lanczos": FilterType.lanczos3}
_thread = threading.local()  # threads that share a Resizer run in turn


def convolve(
    pixels: np.ndarray, corner: tuple[float, float], kept: tuple[float, float], size: tuple[int, int], kernel: str
) -> np.ndarray:
    """Scales the `kept` (width, height) that starts at the (left, top) `corner` to `size`."""
    if not hasattr(_thread, "resizer"):
        _thread.resizer = Resizer()
    height, width, channels = pixels.shape
    kind = PixelType.U8 if channels == 1 else PixelType.U8x3
    result = ImageData(*size, kind)
    _thread.resizer.resize(ImageData(width, height, kind, pixels.tobytes()), result, _options(kernel, *corner, *kept))
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(size[1], size[0], channels)


@functools.lru_cache(maxsize=1024)
def _options(kernel: str, *box: float) -> ResizeOptions:
    return ResizeOptions(ResizeAlg.convolution(_FILTERS[kernel]), crop_box=CropBox(*box))
