"""Reads, writes and lists files on a local disk."""

import errno
import os
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO, BinaryIO

from transforms.errors import JobError, MissingFileError
from transforms.storage.base import ABSENT, Entry, ScanTask, changed

_USUAL_FILE = 1 << 18
_NOT_THERE = (FileNotFoundError, NotADirectoryError)
_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space",
    errno.EFBIG: "Raise the limit on file size or lower --shard_size",
    errno.EACCES: "Fix its permissions",
    errno.EPERM: "Fix its permissions",
    errno.EROFS: "Choose a writable place",
}


def failure(verb: str, path: str, error: OSError) -> JobError:
    if verb == "read" and isinstance(error, _NOT_THERE):
        return MissingFileError(f"{path} does not exist. Check the path.")
    remedy = _REMEDIES.get(error.errno or 0, "Check the path and the disk")
    return JobError(f"Cannot {verb} {path}: {error.strerror or error}. {remedy}, then run the same command again.")


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(verb, path, error) from None


def native(path: str) -> str:
    """Returns the path as the system takes it. Under an ASCII locale, names on disk are taken to be UTF-8."""
    return os.fsdecode(path.encode("utf-8", "surrogateescape")) if sys.getfilesystemencoding() == "ascii" else path


def _stamp(status: os.stat_result) -> int:
    return status.st_mtime_ns or 1  # reproducible archives date their files at 0, which means ABSENT


class Local:
    def stat(self, path: str) -> Entry | None:
        with _explained("read", path), suppress(*_NOT_THERE):
            status = os.stat(native(path))
            if stat.S_ISREG(status.st_mode):
                return Entry(os.path.basename(path), status.st_size, _stamp(status))
        return None

    def read(self, path: str, start: int, length: int | None, stamp: int | None) -> bytes:
        try:
            # Few system calls: each lets go of the GIL, and taking it back is what slows threads down.
            descriptor = os.open(native(path), os.O_RDONLY)
            try:
                data = os.pread(descriptor, _USUAL_FILE if length is None else length, start)
                status = os.fstat(descriptor)
                length = status.st_size - start if length is None else length
                if len(data) != length:
                    data = os.pread(descriptor, length, start)
                    status = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            vanished = stamp is not None and isinstance(error, _NOT_THERE)
            raise (changed(path) if vanished else failure("read", path, error)) from None
        if len(data) != length or stamp not in (None, _stamp(status)):
            raise changed(path)
        return data

    def open_read(self, path: str, stamp: int | None) -> BinaryIO:
        if stamp is not None:
            self.read(path, 0, 0, stamp)
        with _explained("read", path):
            return open(native(path), "rb", buffering=1 << 20)

    def children(self, folder: str, limit: int | None) -> list[Entry]:
        with _explained("list", folder), suppress(*_NOT_THERE), os.scandir(folder) as found:
            return [entry for item in islice(found, limit) if (entry := _entry(item, ""))]
        return []

    def scan(self, folder: str, task: ScanTask, budget: int | None) -> Iterator[Entry | ScanTask]:
        """A local listing is never divided into tasks, because threads that list a disk only contend for the GIL."""
        pending = [""]
        while pending:
            prefix = pending.pop()
            path = os.path.join(folder, prefix)
            try:
                with os.scandir(path) as found:
                    for item in found:
                        if (entry := _entry(item, prefix)) is None:
                            continue
                        if not entry.name.endswith("/"):
                            yield entry
                        elif not item.is_symlink():
                            pending.append(entry.name)
                        elif not _is_loop(folder, entry.name, item):
                            pending.append(entry.name)
                            yield entry._replace(note="folder_link")
            except PermissionError:
                yield Entry(prefix, 0, ABSENT, "unreadable")
            except OSError as error:
                raise (changed(path) if isinstance(error, _NOT_THERE) else failure("list", path, error)) from None

    @contextmanager
    def draft(self, scratch: str) -> Iterator[IO[bytes]]:
        path = os.path.join(scratch, f"{uuid.uuid4().hex}.tmp")
        try:
            with _explained("write in", scratch):
                os.makedirs(scratch, exist_ok=True)
                with open(path, "xb", buffering=1 << 18) as file:
                    yield file
        finally:
            with suppress(OSError):
                os.unlink(path)

    def commit(self, file: IO[bytes], path: str, if_stamp: int | None, durable: bool) -> bool:
        with _explained("write", path):
            file.flush()
            if durable:
                os.fsync(file.fileno())
            folder = os.path.dirname(path)
            os.makedirs(folder, exist_ok=True)
            if not self._move(file.name, path, if_stamp):
                return False
            if durable:
                _sync_folder(folder)
            return True

    def _move(self, source: str, path: str, if_stamp: int | None) -> bool:
        if if_stamp == ABSENT:
            with suppress(OSError):  # the file exists, or this file system has no hard links: see below
                os.link(source, path)
                return True
        if not self._has(path, if_stamp):
            return False
        os.replace(source, path)
        return True

    def _has(self, path: str, stamp: int | None) -> bool:
        return stamp is None or stamp == (entry.stamp if (entry := self.stat(path)) else ABSENT)

    def delete(self, path: str, if_stamp: int | None) -> None:
        if self._has(path, if_stamp):
            with _explained("delete", path), suppress(*_NOT_THERE):
                os.unlink(path)

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(folder)


def _entry(item: os.DirEntry[str], prefix: str) -> Entry | None:
    try:
        status = item.stat()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
            raise failure("read", item.path, error) from None
        return Entry(prefix + item.name, 0, ABSENT, "broken_link") if item.is_symlink() else None
    if stat.S_ISREG(status.st_mode):
        return Entry(prefix + item.name, status.st_size, _stamp(status))
    if stat.S_ISDIR(status.st_mode):
        return Entry(f"{prefix}{item.name}/", 0, ABSENT)
    return Entry(prefix + item.name, 0, ABSENT, "special")


def _is_loop(root: str, name: str, item: os.DirEntry[str]) -> bool:
    """Returns whether a link leads back to a folder on the way to it, or above one."""
    target, parts = os.path.join(os.path.realpath(item.path), ""), name.split("/")[:-2]
    passed = (os.path.realpath(os.path.join(root, *parts[:depth])) for depth in range(len(parts) + 1))
    return any(os.path.join(folder, "").startswith(target) for folder in passed)


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # not every file system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
