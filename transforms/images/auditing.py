"""The measure behind --audit: a fingerprint and scores, both taken from one small grey copy of the upright image."""

import numpy as np
import pyarrow as pa

from transforms.images import resize
from transforms.images.fingerprint import fingerprint
from transforms.images.scores import Scores, scores

_LONG_SIDE = 128  # 256 tells blur no better, and takes nearly twice as long
_LEAST_SHORT_SIDE = 32  # so that a strip keeps enough to be told from another
_ROWS_READ = 1024


class AuditMeasure:
    """Fills the columns `fingerprint` and `quality`."""

    def __init__(self) -> None:
        self._fingerprints: list[bytes] = []
        self._scores: list[Scores] = []

    def add(self, upright: np.ndarray, stored: np.ndarray) -> None:
        grey = np.ascontiguousarray(small_grey(upright))
        self._fingerprints.append(fingerprint(grey))
        self._scores.append(scores(upright, grey))

    def columns(self) -> dict[str, pa.Array]:
        return {
            "fingerprint": pa.array(self._fingerprints, pa.binary()),
            "quality": pa.array(self._scores, pa.list_(pa.float32())),
        }


def small_grey(pixels: np.ndarray) -> np.ndarray:
    """Returns the whole picture as (height, width) uint8, reduced if it is large and never enlarged."""
    # Copying a turned view is slow, so the pixels are reduced as they lie in memory, and the result is turned.
    down, across, _ = pixels.strides
    if down < 0:
        return small_grey(pixels[::-1])[::-1]
    if across < 0:
        return small_grey(pixels[:, ::-1])[:, ::-1]
    if down < across:
        return small_grey(pixels.transpose(1, 0, 2)).T
    height, width, _ = pixels.shape
    scale = _LONG_SIDE / max(height, width)
    size = _reduced(width, scale), _reduced(height, scale)
    step = max(1, height // _ROWS_READ)  # the resizer copies what it reads, and a huge image has rows to spare
    pixels = pixels[step // 2 :: step]
    extent = width, len(pixels)
    # A box filter takes whole pixels, which leaves ripples on a blurred edge that would pass for detail.
    small = resize.resize(pixels, extent, 1, resize.Fit(extent, size, size), 1, "bilinear")
    return small[..., 0] if small.shape[2] == 1 else np.asarray(resize.to_pillow(small).convert("L"))


def _reduced(side: int, scale: float) -> int:
    return min(side, max(_LEAST_SHORT_SIDE, round(side * scale)))
