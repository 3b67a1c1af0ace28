"""Ranges of bytes from a file, or from what a part of it unpacks to."""

import io
import os
import shutil
import tempfile
import threading
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from transforms import storage
from transforms.errors import InputError
from transforms.storage.base import stored_gzipped
from transforms.storage.local import failure

GZIP_MAGIC = b"\x1f\x8b\x08"
_FIRST_READ, _LARGEST_READ, _PIECE = 1 << 16, 8 << 20, 1 << 20
_MOST_SPOOLS = 200  # each is an open file


class File(NamedTuple):
    path: str
    name: str  # as keys show it
    size: int
    stamp: int
    gzipped: bool = False  # see storage.Entry

    def require_plain(self) -> None:
        if self.gzipped:
            raise stored_gzipped(self.path)

    def read(self, start: int, length: int) -> bytes:
        """Fewer bytes where the file ends first."""
        self.require_plain()
        return storage.read(self.path, start, max(0, min(length, self.size - start)), self.stamp)

    def damaged(self, fault: str) -> InputError:
        return InputError(f"{self.path} {fault}. Download or write it again.")


@dataclass(frozen=True)
class Blob:
    """`length` bytes of a file from `start`, or what `unpack` makes of them."""

    file: File
    start: int
    length: int
    unpack: Callable[["Blob"], Iterator[bytes]] | None = None

    def stored(self) -> Iterator[bytes]:
        """The bytes as they lie, in reads that grow, so that a look at a header is cheap."""
        at, end, step = self.start, self.start + self.length, _FIRST_READ
        self.file.require_plain()
        if end > self.file.size:
            raise self.file.damaged("is cut short")
        while at < end:
            yield self.file.read(at, min(step, end - at))
            at, step = at + step, min(step * 8, _LARGEST_READ)

    def pieces(self) -> Iterator[bytes]:
        return self.unpack(self) if self.unpack else self.stored()

    def open(self) -> BinaryIO:
        return stream(self.pieces())

    def size(self) -> int:
        """Unpacks all of it, and so proves its checksum."""
        return self.spool().size if self.unpack else self.length

    def read(self, start: int, length: int) -> bytes:
        if start + length > self.size():
            raise self.file.damaged("is cut short")
        if self.unpack:
            self.file.read(0, 0)  # fails if a local file has changed since it was unpacked
            return self.spool().read(start, length)
        return self.file.read(self.start + start, length)

    def spool(self) -> "Spool":
        """A local copy, made once for all the threads of this process."""
        with _lock:
            spool = _spools.setdefault(self, Spool())
            _spools.move_to_end(self)
            if not spool.size:
                _make_room()
        spool.fill(self)
        return spool


def whole(file: File, gzip: bool = False) -> Blob:
    return Blob(file, 0, file.size, Inflate(16 + zlib.MAX_WBITS) if gzip else None)


@dataclass(frozen=True)
class Inflate:
    wbits: int  # as zlib takes it: this tells gzip, zlib and bare deflate apart
    crc: int | None = None  # bare deflate carries no checksum of its own

    def __call__(self, blob: Blob) -> Iterator[bytes]:
        inflater, crc = zlib.decompressobj(self.wbits), 0
        try:
            for data in blob.stored():
                piece = b""
                while data or (piece and not inflater.eof):
                    if inflater.eof:  # gzip allows several members, and padding after them
                        if self.wbits <= zlib.MAX_WBITS or not (data := data.lstrip(b"\0")):
                            break
                        inflater = zlib.decompressobj(self.wbits)
                    piece = inflater.decompress(data, _PIECE)
                    data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                    if self.crc is not None:
                        crc = zlib.crc32(piece, crc)
                    yield piece
        except zlib.error as error:
            raise blob.file.damaged(f"is corrupt: it cannot be decompressed ({error})") from None
        if not inflater.eof:
            raise blob.file.damaged("is cut short")
        if self.crc not in (None, crc):
            raise blob.file.damaged("is corrupt: it fails its CRC")


class Spool:
    """A temporary file with no name, so that a killed process leaves nothing behind."""

    def __init__(self) -> None:
        self.size = 0
        self._descriptor: int | None = None
        self._lock = threading.Lock()

    def fill(self, blob: Blob) -> None:
        with self._lock:
            if self._descriptor is not None:
                return
            try:
                with tempfile.TemporaryFile() as file:
                    file.writelines(blob.pieces())
                    file.flush()
                    self.size, self._descriptor = file.tell(), os.dup(file.fileno())
            except OSError as error:
                raise failure(f"unpack {blob.file.path} in", tempfile.gettempdir(), error) from None
            weakref.finalize(self, os.close, self._descriptor)  # once it is evicted and its last reader is done

    def read(self, start: int, length: int) -> bytes:
        assert self._descriptor is not None
        return os.pread(self._descriptor, length, start)


_spools: OrderedDict[Blob, Spool] = OrderedDict()
_lock = threading.Lock()


def _make_room() -> None:
    """Drops the spools that were used longest ago, until the rest take less of the disk than is free."""
    held = sum(spool.size for spool in _spools.values())
    room = (held + shutil.disk_usage(tempfile.gettempdir()).free) // 2
    while len(_spools) > _MOST_SPOOLS or (len(_spools) > 2 and held > room):
        held -= _spools.popitem(last=False)[1].size


def stream(pieces: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Pieces(pieces), _FIRST_READ)


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        length = min(len(buffer), len(rest))
        buffer[:length], self._rest = rest[:length], rest[length:]
        return length
