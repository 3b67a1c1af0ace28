"""These types and errors are shared by local storage and GCS."""

import re
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, BinaryIO, NamedTuple, Protocol

from transforms.errors import InputError, JobError

ABSENT = 0  # the stamp of a file that is not there
CONCURRENT_REQUESTS = 24
ARCHIVE_IN_PATH = re.compile(r"\.(?i:zip|tar|tar\.gz|tgz)/")

ScanTask = tuple[str, ...]  # a part of a listing, which only its backend reads; () is all of it


class Entry(NamedTuple):
    """A file or folder as it was when listed. Its stamp changes whenever the file is written."""

    name: str  # relative to the folder that was listed, with slashes
    size: int
    stamp: int  # the generation, or the modification time in nanoseconds
    # "image": its content type says so. Or what it is instead of a file: "broken_link", "special" (a pipe, say),
    # "unreadable" (a folder that cannot be listed) or "folder_link" (which a scan follows).
    note: str = ""
    gzipped: bool = False  # stored with Content-Encoding: gzip, so `size` is not the size of what is read


def changed(path: str) -> JobError:
    return JobError(f"{path} changed or vanished while it was in use. Run the same command again.")


def stored_gzipped(path: str) -> InputError:
    quoted = shlex.quote(path)
    return InputError(
        f"{path} is stored with Content-Encoding: gzip, so it cannot be read in parts. Store it plain: "
        f"`gcloud storage cp {quoted} plain.tmp && gcloud storage cp plain.tmp {quoted}`."
    )


class Reader(Protocol):
    """Something that holds files. Each method is described at the function of its name in `transforms.storage`."""

    def stat(self, path: str) -> Entry | None: ...
    def read(self, path: str, start: int, length: int | None, stamp: int | None) -> bytes: ...
    def open_read(self, path: str, stamp: int | None) -> BinaryIO: ...
    def children(self, folder: str, limit: int | None) -> list[Entry]: ...
    def scan(self, folder: str, task: ScanTask, budget: int | None) -> Iterator[Entry | ScanTask]: ...


class Backend(Reader, Protocol):
    """A kind of storage, which can also be written."""

    def draft(self, scratch: str) -> AbstractContextManager[IO[bytes]]: ...
    def commit(self, file: IO[bytes], path: str, if_stamp: int | None, durable: bool) -> bool: ...
    def delete(self, path: str, if_stamp: int | None) -> None: ...
    def remove_if_empty(self, folder: str) -> None: ...
