"""Inflates a compressed tar once, and lets the other processes of a job find that copy."""

import gzip
import hashlib
import os
import shutil
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from transforms.storage import plain
from transforms.storage.archives.members import PIECE, Stored
from transforms.storage.base import ABSENT
from transforms.storage.local import failure

MAGIC = b"\x1f\x8b"
_lock = threading.Lock()
_own: dict[str, tuple[Stored, Stored, IO[bytes]]] = {}  # by path: the archive, its copy, and what keeps that alive
_announced: dict[Stored, "Inflated"] = {}


@dataclass(frozen=True)
class Inflated:
    """Says where the copies of a compressed tar are. Making one, or unpickling it, tells this process of them."""

    archive: Stored
    local: Stored  # the launcher's temporary file, which processes on its machine can read
    work: str  # the folder that `share` copies it to, for the other machines

    def __post_init__(self) -> None:
        _announced[self.archive] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Inflated, (self.archive, self.local, self.work)

    @property
    def shared_path(self) -> str:
        return f"{self.work}/{hashlib.sha256(ascii(tuple(self.archive)).encode()).hexdigest()[:32]}.tar"

    def find(self) -> Stored | None:
        if os.access(self.local.path, os.R_OK) and Stored.at(self.local.path) == self.local:
            return self.local
        return self._shared()

    def _shared(self) -> Stored | None:
        copy = Stored.at(self.shared_path)
        return copy if copy and copy.size == self.local.size else None

    def share(self) -> None:
        """Puts the copy in the work folder, unless an earlier run has."""
        if self._shared():
            return
        storage = plain.backend(self.work)
        with self.local.open() as tar:
            if self.work.startswith("gs://"):
                storage.commit(tar, self.shared_path, ABSENT, True)
                return
            with storage.draft(self.work) as draft:
                shutil.copyfileobj(tar, draft, PIECE)
                storage.commit(draft, self.shared_path, None, True)


def share_all(work: str) -> None:
    """Shares the tars that this process has inflated for the build with this work folder."""
    for inflated in list(_announced.values()):
        if inflated.work == work and inflated.find() == inflated.local:
            inflated.share()


def tar_of(archive: Stored) -> Stored:
    """Returns an inflated copy. This process makes one only if it knows of no other."""
    if (inflated := _announced.get(archive)) and (copy := inflated.find()):
        return copy
    return own_copy(archive)


def own_copy(archive: Stored) -> Stored:
    with _lock:
        if archive.path not in _own or _own[archive.path][0] != archive:
            if earlier := _own.pop(archive.path, None):
                earlier[2].close()
            file = spooled(archive.path, _gunzip(archive))
            copy = Stored.at(file.name if isinstance(file.name, str) else f"/proc/{os.getpid()}/fd/{file.fileno()}")
            assert copy
            _own[archive.path] = archive, copy, file
        return _own[archive.path][1]


def spooled(path: str, pieces: Iterable[bytes]) -> IO[bytes]:
    """Fills a temporary file. Where others can open it through /proc it has no name, so a kill leaves nothing."""
    try:
        file = tempfile.TemporaryFile() if os.path.isdir("/proc/self/fd") else tempfile.NamedTemporaryFile()  # noqa: SIM115
        try:
            file.writelines(pieces)
            file.seek(0)
        except BaseException:
            file.close()
            raise
    except OSError as error:
        raise failure(f"unpack {path} in", f"{tempfile.gettempdir()} (TMPDIR)", error) from None
    return file


def _gunzip(archive: Stored) -> Iterator[bytes]:
    try:
        with archive.open() as packed, gzip.open(packed) as unpacked:
            while piece := unpacked.read(PIECE):
                archive.limit_growth(unpacked.tell(), packed.tell())
                yield piece
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise archive.damaged(error) from None
    archive.read(0, 0)  # fails if a local file was written meanwhile
