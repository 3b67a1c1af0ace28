"""Decodes every format and pixel mode to 8-bit grey or RGB, through Pillow."""

import functools
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from transforms.errors import JobError
from transforms.images import exif, png
from transforms.images.formats import PILLOW_FORMATS, looks_like_image
from transforms.images.options import PixelOptions, Rejected

_BITS_PER_SAMPLE = 258
_max_pixels: ContextVar[int | None] = ContextVar("max_pixels", default=None)  # set while this thread decodes for us
_pillows_size_check = Image._decompression_bomb_check


def _check_size(size: tuple[int, int], **options: bool) -> None:
    """Goes by --max_pixels while this module decodes, and is Pillow's own check at any other time or on another thread.

    Pillow's limit is one variable for the whole process, so changing it even briefly would unguard the caller. Nor can
    its check be avoided, because the GIF, ICO, TIFF and WebP readers make it themselves.
    """
    if (limit := _max_pixels.get()) is None:
        _pillows_size_check(size, **options)
    elif size[0] * size[1] > 2 * limit:  # an icon's bitmap states twice its height, so the exact test comes later
        raise Rejected("too_many_pixels", f"{size[0]} x {size[1]} is more than --max_pixels {limit}")


@functools.cache
def _set_up() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.init()
    Image._decompression_bomb_check = _check_size  # type: ignore[assignment, unused-ignore]
    # These are remarks on damaged metadata. The warning about an image's size is of another category.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


@contextmanager
def _decoding(data: bytes, max_pixels: int) -> Iterator[None]:
    """Holds Pillow to `max_pixels`, and turns its failures into rejections."""
    token = _max_pixels.set(max_pixels)
    try:
        yield
    except Rejected:
        raise
    except MemoryError:
        raise JobError("Ran out of memory on one image. Lower --max_pixels, or use a larger machine.") from None
    except UnidentifiedImageError:
        if looks_like_image(data):
            raise Rejected("corrupt", "the header is damaged, or of a variant that cannot be read") from None
        raise Rejected("not_an_image", f"no supported format starts with {data[:16]!r}") from None
    except Exception as error:  # noqa: BLE001 (decoders raise every type on damaged bytes, and no I/O is done here)
        reason = "truncated" if "truncated" in str(error).lower() else "corrupt"
        raise Rejected(reason, str(error).strip() or type(error).__name__) from None
    finally:
        _max_pixels.reset(token)


def open_image(data: bytes, max_pixels: int = sys.maxsize) -> tuple[Image.Image, int]:
    """Returns the first frame, still undecoded, and the EXIF orientation that remains to be applied to it."""
    _set_up()
    with _decoding(data, max_pixels):
        if data.startswith(png.SIGNATURE):
            data, exif_data = png.bare(data)
            return Image.open(io.BytesIO(data), formats=["PNG"]), exif.orientation(exif_data)
        image = Image.open(io.BytesIO(data), formats=[name for name in PILLOW_FORMATS if name in Image.OPEN])
        if image.format in ("TIFF", "HEIF"):  # their decoders turn the pixels
            return image, 1
        return image, exif.orientation(image.info.get("exif"), image.info.get("xmp"))


def load(image: Image.Image, data: bytes, options: PixelOptions) -> np.ndarray:
    """Decodes an opened image to pixels of shape (height, width, 1 or 3), blended over the background colour."""
    with _decoding(data, options.max_pixels):
        if image.format == "PNG" and "transparency" in image.info and image.mode != "P":
            image = _with_colour_key(image, data)
        else:
            image = _eight_bit(image)
        if image.has_transparency_data:
            image = image.convert("RGBA") if image.mode != "RGBA" else image
            flat = Image.new("RGB", image.size, options.background)
            flat.paste(image, mask=image)
            image.close()
            image = flat
        elif image.mode not in ("L", "RGB"):
            image = image.convert("L" if image.mode == "1" else "RGB")
        pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
        image.close()
        return pixels


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scales grey of more than 8 bits down to 8. Pillow's own conversion would clip it to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    bits = getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, (16,))[0] if image.mode != "F" else 32
    levels = np.asarray(image)
    low, high = levels.min(), levels.max()
    # 32 bits carry no scale. Just past the smaller usual range, the larger one would turn the image black.
    small, large = (1, 255) if image.mode == "F" else (255, 65535)
    if not 0 <= low <= high <= large or (bits > 16 and small < high < 16 * small):
        raise Rejected("unsupported", f"its values run from {low} to {high}, a range with no agreed scale")
    if image.mode == "F":
        levels = np.rint(levels * 255 if high <= 1 else levels)
    elif bits <= 16 or high > 255:
        levels = levels >> (min(bits, 16) - 8)
    return Image.fromarray(levels.astype(np.uint8))


def _with_colour_key(image: Image.Image, data: bytes) -> Image.Image:
    """A PNG's one transparent colour is given in the file's own depth, which Pillow loses at 16 bits."""
    data = png.bare(data)[0]
    depth, key = data[24], image.info.pop("transparency")
    levels = np.asarray(image.convert("L") if image.mode == "1" else image).reshape(image.height, image.width, -1)
    if depth == 16 and image.mode == "RGB":
        low_bytes = Image.open(io.BytesIO(data), formats=["PNG"])
        low_bytes.tile = [tile._replace(args="RGB;16L") for tile in low_bytes.tile]
        levels = levels.astype(np.uint16) << 8 | np.asarray(low_bytes)
    elif depth < 8 and key < 1 << depth:
        key = key * 255 // ((1 << depth) - 1)
    result = _eight_bit(image).convert("RGB")
    result.putalpha(Image.fromarray((levels != np.asarray(key)).any(axis=2)))
    return result
