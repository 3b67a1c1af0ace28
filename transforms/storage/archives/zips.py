"""Reads the directory of a zip archive, and unpacks a member from its own bytes alone."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from transforms.errors import InputError
from transforms.storage.archives.members import PIECE, UNPACK, Member, Stored

MAGIC = b"PK\x03\x04"
_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8 = 0x1, 0x800
_UNICODE_PATH = 0x7075


def read_members(archive: Stored) -> dict[str, Member]:
    try:
        with archive.open() as file, zipfile.ZipFile(file) as opened:
            infos = sorted(opened.infolist(), key=lambda info: info.header_offset)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error, OSError) as error:
        raise archive.damaged(error) from None
    archive.limit_growth(sum(info.file_size for info in infos), archive.size)
    members: dict[str, Member] = {}
    ends = [*(info.header_offset for info in infos[1:]), archive.size]
    for info, end in zip(infos, ends, strict=False):
        written = _name(info).replace("\\", "/")
        if not (name := archive.member_name(written)) or written.endswith("/"):
            continue
        member = _member(archive, name, info, end)
        first = members.setdefault(name, member)
        if (first.size, first.stamp) != (member.size, member.stamp):
            raise InputError(f"{archive.path} holds two different files called {name!r}. Pack it again with one.")
    return members


def _member(archive: Stored, name: str, info: zipfile.ZipInfo, end: int) -> Member:
    if info.flag_bits & _ENCRYPTED:
        raise InputError(f"{archive.path} is encrypted. Unpack it with its password, and give the folder instead.")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
        raise InputError(f"{archive.path} is compressed by a method that is not read ({method}). {UNPACK}")
    span = min(end - info.header_offset, _LONGEST_HEADER + info.compress_size)
    if info.header_offset < 0 or span < _HEADER.size + info.compress_size:
        raise archive.damaged(f"{name!r} does not lie where its directory says")
    note = "link" if stat.S_ISLNK(info.external_attr >> 16) else ""
    return Member(info.file_size, info.CRC + 1, info.header_offset, span, info.compress_size, info.compress_type, note)


def _name(info: zipfile.ZipInfo) -> str:
    """Many programs write UTF-8 without saying so, or put it in an extra field. Otherwise it is code page 437."""
    if info.flag_bits & _UTF8 or info.orig_filename.isascii():
        return info.filename
    written, extra = info.orig_filename.encode("cp437"), info.extra
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and extra[5:9] == zlib.crc32(written).to_bytes(4, "little"):
            written = extra[9 : 4 + length]
        extra = extra[4 + length :]
    with suppress(UnicodeDecodeError):
        return written.decode()
    return info.filename


def unpack(path: str, member: Member, span: Iterator[bytes]) -> Iterator[bytes]:
    """Yields a member's content from the pieces of its span. It fails at the end unless size and CRC are right."""
    size = crc = 0
    with suppress(zlib.error, struct.error):
        pieces = _packed(member, span)
        for piece in _inflated(pieces) if member.method == zipfile.ZIP_DEFLATED else pieces:
            size, crc = size + len(piece), zlib.crc32(piece, crc)
            if size > member.size:
                break
            yield piece
        if (size, crc + 1) == (member.size, member.stamp):
            return
    raise InputError(
        f"{path} is damaged: it does not unpack to the size and CRC that the archive states. "
        "Download the archive again, or leave this file out with --exclude."
    )


def _packed(member: Member, span: Iterator[bytes]) -> Iterator[bytes]:
    first = next(span, b"")
    _, name_length, extra_length = _HEADER.unpack_from(first)
    left = member.packed_size
    for piece in chain([first[_HEADER.size + name_length + extra_length :]], span):
        yield piece[:left]
        left = max(0, left - len(piece))


def _inflated(pieces: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for piece in pieces:
        yield inflater.decompress(piece, PIECE)
        while inflater.unconsumed_tail and not inflater.eof:
            yield inflater.decompress(inflater.unconsumed_tail, PIECE)
    yield inflater.flush()
