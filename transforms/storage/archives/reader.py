"""Answers the reading functions of `transforms.storage` for a path that leads into an archive."""

import functools
import io
import os
import threading
import weakref
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, cast

from transforms.errors import InputError, MissingFileError
from transforms.storage.archives.directory import Archive, directory_of
from transforms.storage.archives.inflating import spooled
from transforms.storage.archives.members import IN_TAR, Member, Stored
from transforms.storage.base import ABSENT, ARCHIVE_IN_PATH, Entry, ScanTask, changed

_GLANCE = 1 << 12  # so many bytes from the start are given without unpacking the rest to check its CRC
_FIRST_READ = 1 << 18  # more than the longest header of a zip's member
_IN_MEMORY = 8 << 20
_folders: set[str] = set()  # real folders with an archive's name
_lock = threading.Lock()


def enter(path: str, is_listed: bool = False) -> "Inside | None":
    """Returns the reader of the archive that the path leads into, if it does.

    A file that `is_listed` was found before, so what is known of its folders holds, which saves a request.
    """
    for match in ARCHIVE_IN_PATH.finditer(path):
        outer = path[: match.end() - 1]
        if is_listed and outer in _folders:
            continue
        if file := Stored.at(outer):
            _folders.discard(outer)
            return None if _is_misnamed(file) else Inside(file)
        _folders.add(outer)
    return None


@functools.lru_cache(maxsize=64)
def _is_misnamed(file: Stored) -> bool:
    """Says whether this is a file like `a.tfrecord.zip`, which holds compressed records and is no zip archive."""
    return file.path.lower().endswith(".zip") and file.read(0, 2) != b"PK"


class Inside:
    """The inside of one archive. Each method is described at the function of its name in `transforms.storage`."""

    def __init__(self, file: Stored) -> None:
        self.directory = directory_of(file)
        self.archive = self.directory.archive

    def name(self, path: str) -> str:
        return self.directory.resolve(path[len(self.archive.file.path) :])

    def folder(self, path: str) -> str:
        return f"{self.name(path)}/".lstrip("/")

    def entry(self, folder: str, name: str) -> Entry:
        member = self.directory.members.get(folder + name)
        return Entry(name, member.size, member.stamp, member.note) if member else Entry(name, 0, ABSENT)

    def stat(self, path: str) -> Entry | None:
        member = self.directory.members.get(self.name(path))
        return Entry(path.rpartition("/")[2], member.size, member.stamp) if member and not member.note else None

    def children(self, folder: str, limit: int | None) -> list[Entry]:
        inner = self.folder(folder)
        return [self.entry(inner, name) for name in islice(self.directory.children(inner), limit)]

    def scan(self, folder: str, task: ScanTask, budget: int | None) -> Iterator[Entry | ScanTask]:
        inner = self.folder(folder)
        return (self.entry(inner, name[len(inner) :]) for name in self.directory.under(inner))

    def read(self, path: str, start: int, length: int | None, stamp: int | None) -> bytes:
        member = self._member(path, stamp)
        length = member.size - start if length is None else length
        if not 0 <= length <= member.size - start:
            raise changed(path)
        if not length:
            return b""
        if member.method == IN_TAR:
            return self.archive.body().read(member.offset + start, length)
        if length == member.size or member.size <= _FIRST_READ:
            return b"".join(self.archive.pieces(path, member))[start : start + length]
        if start + length <= _GLANCE:
            pieces, head = self.archive.pieces(path, member, _FIRST_READ), b""
            while len(head) < start + length:
                head += next(pieces)
            return head[start : start + length]
        with _lock:
            unpacked = _unpacked(self.archive, path, member)
        return os.pread(unpacked.descriptor, length, start)

    def open_read(self, path: str, stamp: int | None) -> BinaryIO:
        member = self._member(path, stamp)
        pieces = self.archive.pieces(path, member)
        return io.BytesIO(b"".join(pieces)) if member.size <= _IN_MEMORY else cast(BinaryIO, spooled(path, pieces))

    def _member(self, path: str, stamp: int | None) -> Member:
        member = self.directory.members.get(self.name(path))
        if stamp is not None and (member is None or member.stamp != stamp):
            raise changed(path)
        if member is None:
            raise MissingFileError(f"{path} does not exist. Check the path.")
        if member.note:
            raise InputError(f"{path} is a link or a device, and not a file. Pack the file itself.")
        return member


class _Unpacked:
    """A local copy of a zip's member that is read in ranges. It lasts until its last reader is done."""

    def __init__(self, archive: Archive, path: str, member: Member) -> None:
        file = spooled(path, archive.pieces(path, member))
        self.descriptor = file.fileno()
        weakref.finalize(self, file.close)


_unpacked = functools.lru_cache(maxsize=16)(_Unpacked)
