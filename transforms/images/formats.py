"""Tells which files are images, by their extension or their first bytes."""

import re

# Pillow is held to this list, because some of its other plug-ins start programs.
PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000", "ICO", "QOI", "TGA")

# JPEG XL cannot be read, but it is listed so that such files are rejected by name and not ignored.
EXTENSIONS = frozenset(
    b"jpg jpeg jpe jfif jif mpo png apng gif bmp webp tif tiff avif heic heif hif "
    b"pbm pgm ppm pnm jp2 j2k jpx ico qoi tga jxl".split()
)

SIGNATURE_BYTES = 16
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|II[*+]\0|MM\0[*+]|qoif"
    rb"|....ftyp(avi[fs]|hei[cxms]|hev[cx]|m[is]f1)|P[1-6]\s+[#0-9]|\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    re.DOTALL,
)


def looks_like_image(start: bytes) -> bool:
    """Judges by a file's first SIGNATURE_BYTES bytes."""
    return bool(_SIGNATURE.match(start))
