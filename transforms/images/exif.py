"""Reads the orientation that a camera noted in an image's EXIF or XMP metadata."""

import re
import struct

_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([1-8])')
_TAG = 0x0112
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}


def orientation(exif: bytes | None, xmp: bytes | None = None) -> int:
    """Returns the orientation, from 1 (upright) to 8. No other tag is read, so damage to the rest does no harm."""
    tag = _read_tag(exif.removeprefix(b"Exif\0\0")) if exif else None
    if tag is None and xmp and (match := _XMP_ORIENTATION.search(xmp)):
        tag = int(match[1])
    return tag if tag is not None and 1 <= tag <= 8 else 1


def _read_tag(tiff: bytes) -> int | None:
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, directory)
        for at in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, at)
            if tag == _TAG and kind in _INTEGER_TYPES:
                return int(struct.unpack_from(order + _INTEGER_TYPES[kind], tiff, at + 8)[0])
    except struct.error:
        pass
    return None
