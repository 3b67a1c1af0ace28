"""The options that decide a stored image's pixels and bytes, and the error for an image that cannot be used."""

from dataclasses import dataclass, fields

from transforms.core import values
from transforms.errors import InputError

RESIZE_MODES = ("stretch", "crop", "pad", "shorter", "longer")
INTERPOLATIONS = ("bicubic", "bilinear", "lanczos", "box", "nearest")
ENCODINGS = ("jpeg", "png", "raw", "float32")
CHANNELS = (3, 1)
QUALITY_RANGE = (1, 100)

MAX_FILE_BYTES = 1 << 30

_CHOICES = {"resize": RESIZE_MODES, "interpolation": INTERPOLATIONS, "encoding": ENCODINGS, "channels": CHANNELS}
_RANGES = {"quality": QUALITY_RANGE, "max_pixels": (1,)}


@dataclass(frozen=True, kw_only=True)
class PixelOptions:
    """How images are resized and encoded.

    Each field takes what the `BuildConfig` field of its name takes, such as `size=64` or `background="white"`, and
    then holds the plain value annotated here. None means the default, except that `size=None` means `"original"`.
    """

    size: tuple[int, int] | None = (224, 224)  # width, height; None keeps each image's own
    resize: str = "stretch"
    interpolation: str = "bicubic"
    channels: int = 3
    background: tuple[int, int, int] = (255, 255, 255)
    encoding: str = "jpeg"
    quality: int = 95
    max_pixels: int = 250_000_000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None:
                value = None if field.name == "size" else field.default
            elif field.name in _CHOICES:
                value = values.choice(field.name, value, _CHOICES[field.name])
            elif field.name in _RANGES:
                value = values.whole_number(field.name, value, *_RANGES[field.name])
            else:
                value = {"size": values.size, "background": values.colour}[field.name](value)
            object.__setattr__(self, field.name, value)
        if self.size and self.resize in ("shorter", "longer") and self.size[0] != self.size[1]:
            raise InputError(f"--resize {self.resize} sets one side, so it needs --size N and not WIDTHxHEIGHT.")


class Rejected(Exception):
    """This image cannot be used. `reason` is one of REASONS."""

    REASONS = ("empty", "not_an_image", "truncated", "corrupt", "unsupported", "too_many_pixels")

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail
