"""What arrays and TFRecords share: the size of a pack, the default options, and the handling of alpha."""

import numpy as np
from PIL import Image

from transforms.images.options import PixelOptions

PACK_ROWS, PACK_BYTES = 2048, 24 << 20


def lossless_options(channels: int) -> PixelOptions:
    """Returns the options that store every pixel as the source has it."""
    return PixelOptions(size=None, encoding="png", channels=1 if channels == 1 else 3)


def without_alpha(pixels: np.ndarray, background: tuple[int, int, int]) -> np.ndarray:
    """Returns contiguous pixels, with a fourth channel blended as it is for an image file."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.shape[2] < 4:
        return pixels
    image = Image.fromarray(pixels)
    flat = Image.new("RGB", image.size, background)
    flat.paste(image, mask=image)
    return np.asarray(flat)
