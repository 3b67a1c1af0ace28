"""Checks the chunks of a PNG file, and writes PNG files."""

import struct
import zlib

import numpy as np

from transforms.images.options import Rejected
from transforms.images.unread import APPLE_PNG

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_MAX_PROFILE_BYTES = 1 << 22


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I4s", len(body), kind) + body + struct.pack(">I", zlib.crc32(body, zlib.crc32(kind)))


def bare(data: bytes) -> tuple[bytes, bytes | None]:
    """Returns the file with only the chunks that make its pixels, and its EXIF data if it has any.

    Pillow does not check the CRC of pixel data, yet refuses a good image over damaged metadata.
    """
    view, at, exif = memoryview(data), len(SIGNATURE), None
    parts: list[bytes | memoryview] = [SIGNATURE]
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + 12 + length
        if kind == b"IEND":
            break
        if kind == b"CgBI":
            raise Rejected("unsupported", f"it is {APPLE_PNG}")
        if kind in _PIXEL_CHUNKS:
            if end > len(data):
                raise Rejected("truncated", f"the PNG ends inside its {kind.decode()} chunk")
            if zlib.crc32(view[at + 4 : end - 4]) != int.from_bytes(data[end - 4 : end]):
                raise Rejected("corrupt", f"the PNG's {kind.decode()} chunk fails its checksum")
            parts.append(view[at:end])
        elif kind == b"eXIf":
            exif = data[at + 8 : end - 4]
        elif kind in (b"tEXt", b"zTXt") and data.startswith(b"Raw profile type exif\0", at + 8):
            exif = exif or _exif_from_text(data[at + 30 : end - 4], compressed=kind == b"zTXt")
        at = end
    return b"".join([*parts, _chunk(b"IEND", b"")]), exif


def _early_chunk(data: bytes, wanted: bytes) -> bytes:
    """Returns the body of a chunk that comes before the pixels, or no bytes."""
    at = len(SIGNATURE)
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind == wanted:
            return data[at + 8 : at + 8 + length]
        if kind == b"IDAT":
            break
        at += 12 + length
    return b""


def is_animated(data: bytes) -> bool:
    return int.from_bytes(_early_chunk(data, b"acTL")[:4]) > 1


def profile(data: bytes) -> bytes:
    """Returns the ICC profile, or no bytes. One that cannot be inflated is returned as it is, to be found damaged."""
    body = _early_chunk(data, b"iCCP")
    try:
        return zlib.decompressobj().decompress(body.partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
    except zlib.error:
        return body


def _exif_from_text(text: bytes, compressed: bool) -> bytes | None:
    """Reads EXIF data in ImageMagick's form: three lines of heading, then hexadecimal."""
    try:
        text = zlib.decompressobj().decompress(text[1:], 1 << 20) if compressed else text
        return bytes.fromhex(b"".join(text.split(b"\n")[3:]).decode())
    except (zlib.error, ValueError):
        return None


def encode(pixels: np.ndarray) -> bytes:
    """Uses the Up filter and run-length deflate, which is several times as fast as Pillow and a little larger."""
    height, width, channels = pixels.shape
    rows = np.full((height, 1 + width * channels), 2, np.uint8)
    flat = pixels.reshape(height, -1)
    rows[0, 1:] = flat[0]
    np.subtract(flat[1:], flat[:-1], out=rows[1:, 1:])
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    header = struct.pack(">IIBBBBB", width, height, 8, 0 if channels == 1 else 2, 0, 0, 0)
    body = deflate.compress(rows.data) + deflate.flush()
    return SIGNATURE + _chunk(b"IHDR", header) + _chunk(b"IDAT", body) + _chunk(b"IEND", b"")
