"""The measure behind --audit: a fingerprint and scores, both taken from one small grey copy of the upright image."""

import numpy as np
import pyarrow as pa
from PIL import Image

from transforms.images import resize
from transforms.images.fingerprint import fingerprint
from transforms.images.scores import Scores, scores

_SIDE = 256


class AuditMeasure:
    def __init__(self) -> None:
        self._fingerprints: list[bytes] = []
        self._scores: list[Scores] = []

    def add(self, upright: np.ndarray, stored: np.ndarray) -> None:
        grey = small_grey(upright)
        self._fingerprints.append(fingerprint(grey))
        self._scores.append(scores(grey))

    def columns(self) -> dict[str, pa.Array]:
        return {
            "fingerprint": pa.array(self._fingerprints, pa.binary()),
            "quality": pa.array(self._scores, pa.list_(pa.float32())),
        }


def small_grey(upright: np.ndarray) -> np.ndarray:
    image = resize.to_pillow(upright).convert("L")
    image.thumbnail((_SIDE, _SIDE), Image.Resampling.BOX, None)
    return np.asarray(image)
