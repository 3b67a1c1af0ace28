"""Reads, writes and lists objects on Google Cloud Storage."""

import io
import os
import string
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import IO, Any, BinaryIO, TypeVar, cast

import urllib3
from google.api_core import exceptions
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from transforms.errors import JobError, MissingFileError
from transforms.storage.base import ABSENT, Entry, ScanTask, changed, stored_gzipped
from transforms.storage.gcs_client import blob_at, bucket_named, client, downloader, split
from transforms.storage.gcs_faults import LOG_IN, explained
from transforms.storage.local import failure

__all__ = ["LOG_IN", "Gcs"]

_Result = TypeVar("_Result")


def _is_passing(error: Exception) -> bool:
    return isinstance(error, DataCorruption | urllib3.exceptions.HTTPError) or bool(DEFAULT_RETRY._predicate(error))


# Every request is safe to repeat: a write is conditional, or puts the same bytes.
RETRY = DEFAULT_RETRY.with_predicate(_is_passing).with_delay(initial=0.25, maximum=16).with_timeout(120)
STALL_SECONDS = 60.0  # how long a transfer may go without moving
CHUNK_BYTES = 16 << 20  # the most of an upload that a retry sends again

_FIELDS = "items(name,size,generation,contentType,contentEncoding),prefixes,nextPageToken"
_READ_ATTEMPTS = 5


def _retried(transfer: Callable[[], _Result]) -> Callable[[], _Result]:
    """Applies RETRY, timed from the first failure: a slow transfer would have used up its time before it failed."""

    def run() -> _Result:
        try:
            return transfer()
        except Exception as error:
            if not _is_passing(error):
                raise
        return cast(_Result, RETRY(transfer)())

    return run


def _entry(blob: Any, name: str) -> Entry:
    note = "image" if (blob.content_type or "").startswith("image/") else ""
    return Entry(name, blob.size or 0, blob.generation, note, _is_gzipped(blob))


def _is_gzipped(blob: Any) -> bool:
    return (blob.content_encoding or "").lower() == "gzip"


def _download(file: IO[bytes], path: str, stamp: int | None, start: int = 0, length: int | None = None) -> None:
    """Has the library fill `file` with a range as it is stored, or with the whole object, unpacked if it is gzipped."""
    ranged = bool(start) or length is not None
    end = None if length is None else start + length - 1
    file.seek(0)
    file.truncate()
    blob = blob_at(path, stamp)
    blob.download_to_file(
        file, start=start if ranged else None, end=end, raw_download=ranged, timeout=STALL_SECONDS, retry=None
    )
    if ranged and _is_gzipped(blob):
        raise stored_gzipped(path)


def _download_bytes(path: str, stamp: int | None, start: int, length: int | None) -> bytes:
    data = downloader().get(*split(path), stamp, start, length, STALL_SECONDS)
    if data is not None:
        return data
    buffer = io.BytesIO()
    _download(buffer, path, stamp, start, length)
    return buffer.getvalue()


def _read(path: str, stamp: int | None, download: Callable[[], _Result]) -> _Result:
    try:
        # Retried here and from the start, because the library gives up on a bad checksum or a broken error page.
        with explained("read", path):
            return _retried(download)()
    except MissingFileError:
        if stamp is None:
            raise
        raise changed(path) from None


class Gcs:
    def stat(self, path: str) -> Entry | None:
        if not split(path)[1]:
            return None
        blob = blob_at(path)
        with explained("read", path), suppress(exceptions.NotFound):
            blob.reload(retry=RETRY)
            return _entry(blob, path.rpartition("/")[2])
        return None

    def read(self, path: str, start: int, length: int | None, stamp: int | None) -> bytes:
        if length == 0:
            return b""
        if stamp is None and length is None:
            return self._read_newest(path, start)
        data = _read(path, stamp, lambda: _download_bytes(path, stamp, start, length))
        if length not in (None, len(data)):
            raise changed(path)
        return data

    def _read_newest(self, path: str, start: int) -> bytes:
        """Asks for the generation by number, because a cache may answer to the bare name of a public object."""
        for _ in range(_READ_ATTEMPTS):
            stamp = self._existing(path).stamp
            try:
                return self.read(path, start, None, stamp)
            except JobError:
                if self._existing(path).stamp == stamp:
                    raise
        raise changed(path)

    def _existing(self, path: str) -> Entry:
        if entry := self.stat(path):
            return entry
        raise MissingFileError(f"Cannot read {path}: it or its bucket does not exist. Check the path.")

    def open_read(self, path: str, stamp: int | None) -> BinaryIO:
        entry = self._existing(path) if stamp is None else self.stat(path)
        if entry is None or stamp not in (None, entry.stamp):
            raise changed(path)
        if not entry.gzipped:
            return io.BufferedReader(_RangeReader(self, path, entry), 8 << 20)
        unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
        _read(path, entry.stamp, lambda: _download(unpacked, path, entry.stamp))
        unpacked.seek(0)
        return cast(BinaryIO, unpacked)

    def _list(self, folder: str, **options: Any) -> tuple[str, Any]:
        bucket, name = split(folder)
        prefix = f"{name}/" if name else ""
        options = {key: prefix + value if key.endswith("offset") else value for key, value in options.items() if value}
        return prefix, client().list_blobs(bucket_named(bucket), prefix=prefix, fields=_FIELDS, retry=RETRY, **options)

    def children(self, folder: str, limit: int | None) -> list[Entry]:
        found: list[Entry] = []
        with explained("list", folder):
            prefix, blobs = self._list(folder, delimiter="/")
            for page in blobs.pages:
                found += [_entry(blob, blob.name[len(prefix) :]) for blob in page if not blob.name.endswith("/")]
                found += [Entry(name[len(prefix) :], 0, ABSENT) for name in page.prefixes]
                if limit is not None and len(found) >= limit:
                    break
        return found

    def scan(self, folder: str, task: ScanTask, budget: int | None) -> Iterator[Entry | ScanTask]:
        """A task is the names above one bound, up to and with another. That divides flat folders too."""
        after, until = task or ("", "")
        first, last, listed = None, after, 0
        with explained("list", folder):
            prefix, blobs = self._list(folder, start_offset=after, end_offset=until and until + " ")
            for page in blobs.pages:
                for blob in page:
                    name = blob.name[len(prefix) :]
                    if name > after and (not until or name <= until):
                        first, last, listed = first or name, name, listed + 1
                        if not name.endswith("/"):
                            yield _entry(blob, name)
                if first and blobs.next_page_token and budget is not None and listed >= budget:
                    yield from pairwise([last, *_bounds(first, last, until), until])
                    return

    @contextmanager
    def draft(self, scratch: str) -> Iterator[IO[bytes]]:
        # Spooled, because a streaming upload that is dropped commits its partial object.
        try:
            with tempfile.SpooledTemporaryFile(48 << 20) as file:
                yield file
        except OSError as error:
            raise failure("write in", tempfile.gettempdir(), error) from None

    def commit(self, file: IO[bytes], path: str, if_stamp: int | None, durable: bool) -> bool:
        size = file.seek(0, os.SEEK_END)
        kind = {"html": "text/html", "json": "application/json"}.get(path.rpartition(".")[2])
        with explained("write", path), suppress(exceptions.PreconditionFailed):
            blob = blob_at(path)
            blob.cache_control = "no-store"  # --overwrite can replace any of our files, and others read them by name
            blob.chunk_size = CHUNK_BYTES
            blob.upload_from_file(
                file,
                rewind=True,
                size=size,
                content_type=kind,
                if_generation_match=if_stamp,
                timeout=STALL_SECONDS,
                retry=_retried,
            )
            return True
        return False

    def delete(self, path: str, if_stamp: int | None) -> None:
        with explained("delete", path), suppress(exceptions.NotFound, exceptions.PreconditionFailed):
            blob_at(path).delete(if_generation_match=if_stamp, retry=RETRY)

    def remove_if_empty(self, folder: str) -> None:
        """GCS has no folders."""


def _bounds(first: str, last: str, until: str) -> list[str]:
    """Returns names that cut up what follows `last`, at and above the places where the names so far have differed."""
    shared_length = len(os.path.commonprefix([first, last]))  # noqa: RUF071 (these are not paths)
    places = {0, shared_length, shared_length - 1, shared_length - 2}
    places |= {at + 1 for at, character in enumerate(last[:shared_length]) if character == "/"}
    alphabet = string.digits + string.ascii_letters
    cuts = {last[:place] + character for place in places if place >= 0 for character in alphabet}
    return sorted(cut for cut in cuts if cut > last and (not until or cut < until))


class _RangeReader(io.RawIOBase):
    """Reads one generation of an object, so that a reader never sees parts of two."""

    def __init__(self, backend: Gcs, path: str, entry: Entry) -> None:
        self._backend, self._path, self._entry, self._at = backend, path, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._entry.size)[whence])
        return self._at

    def readall(self) -> bytes:
        return self._take(self._entry.size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, most: int) -> bytes:
        length = max(0, min(most, self._entry.size - self._at))
        data = self._backend.read(self._path, self._at, length, self._entry.stamp)
        self._at += length
        return data
