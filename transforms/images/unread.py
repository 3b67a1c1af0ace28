"""Names the kinds of file that hold or stand for a picture but are not read, and says what to do with each."""

import io
import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping

from transforms.errors import counted
from transforms.storage import lfs

APPLE_PNG = "Apple's CgBI variant of PNG. Convert it on a Mac, with `xcrun pngcrush -revert-iphone-optimizations`"
_DICOM = "DICOM, which is not read. Convert it to 16-bit PNG, as with DCMTK's `dcm2pnm +on2`, and give --pixel_range"
_JPEG_XL = "JPEG XL, which is not read. Convert it to PNG or JPEG, as with `djxl`"
_RAW = "camera raw, which is not read. Develop it to JPEG or TIFF, as with `darktable-cli`"

RAW_EXTENSIONS = "cr2 cr3 crw nef nrw arw sr2 dng orf raf rw2 pef srw 3fr iiq x3f".split()
_BY_EXTENSION = dict.fromkeys(RAW_EXTENSIONS, _RAW) | dict.fromkeys(("dcm", "dicom", "ima"), _DICOM) | {"jxl": _JPEG_XL}
_BY_CONTENT = (
    (re.escape(lfs.START), lfs.POINTER),
    (rb".{128}DICM", _DICOM),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", _JPEG_XL),
    (rb"II\*\0....CR\x02|....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|II\x1a\0\0\0HEAPCCDR|FOVb", _RAW),
)
_PHOTOMETRIC, _SAMPLES_PER_PIXEL, _DNG_VERSION = 262, 277, 50706
_BANDS_READ: dict[object, int] = {0: 1, 1: 1, 2: 4}  # by photometric interpretation: grey of either polarity, and RGB


def describe(data: bytes) -> str | None:
    """Says what a file is that could not be decoded, if its content tells."""
    for pattern, description in _BY_CONTENT:
        if re.match(pattern, data, re.DOTALL):
            return f"it is {description}"
    tags = _tiff_tags(data)
    if _DNG_VERSION in tags:
        return f"it is {_RAW}"
    bands = tags.get(_SAMPLES_PER_PIXEL)
    if isinstance(bands, int) and bands > _BANDS_READ.get(tags.get(_PHOTOMETRIC), 4):
        return (
            f"it is a TIFF with {bands} bands, and only grey or RGB can be used. "
            "Save the bands that you want as such, as with `gdal_translate -b 1 -b 2 -b 3 -co PHOTOMETRIC=RGB`"
        )
    return None


def _tiff_tags(data: bytes) -> dict[int, object]:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    try:
        tags = ImageFileDirectory_v2(data[: 16 if data[2:3] == b"+" else 8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        return {tag: tags[tag] for tag in (_PHOTOMETRIC, _SAMPLES_PER_PIXEL, _DNG_VERSION) if tag in tags}
    except (SyntaxError, OSError, ValueError, TypeError, IndexError, OverflowError, struct.error):
        return {}


def advice_for_ignored(ignored: Mapping[str, int]) -> Iterator[str]:
    """Yields a remark for each such kind among the ignored files, which are counted by kinds like `.dcm file`."""
    counts = Counter[str]()
    for extension, description in _BY_EXTENSION.items():
        counts[description] += ignored.get(f".{extension} file", 0)
    for description, count in (+counts).items():
        yield f"Ignored {counted(count, 'file')} of {description}."
