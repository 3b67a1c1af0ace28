"""Opening a dataset's files. Each is checked against the manifest here, so that nothing parses damaged bytes."""

import hashlib
import json
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, cast

from transforms import storage
from transforms.dataset import manifest as manifests
from transforms.dataset import records
from transforms.dataset.manifest import Manifest
from transforms.errors import JobError, MissingFileError

_MEND = "Restore it from a copy, or run the dataset's build again."
_CHUNK_BYTES = 1 << 20


class HashingReader:
    """A stream that keeps the SHA-256 of what has been read from it."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.digest = stream, hashlib.sha256()

    def read(self, size: int) -> bytes:
        self.digest.update(data := self._stream.read(size))
        return data


def read_file(folder: str, manifest: Manifest, name: str) -> bytes:
    """The bytes of a file other than a shard. One that is missing or lacks the manifest's SHA-256 is an error."""
    return read_listed(storage.join(folder, name), manifests.side_files(manifest).get(name))


def read_listed(path: str, entry: dict[str, Any] | None) -> bytes:
    """Works like `read_file`, for a worker that holds only the file's entry of `manifests.side_files`."""
    if entry is None:
        raise JobError(f"{path} is not in its dataset's manifest. Run the dataset's build again.")
    data = storage.read_if_present(path)
    if data is None:
        raise MissingFileError(f"{path} is missing. {_MEND}")
    _require_digest(path, hashlib.sha256(data).hexdigest(), entry)
    return data


def checked_chunks(path: str, entry: dict[str, Any]) -> Iterator[bytes]:
    """Streams a file of any size. If it lacks its entry's SHA-256, the error comes after the last chunk."""
    with storage.open_read(path) as file:
        stream = HashingReader(file)
        yield from iter(lambda: stream.read(_CHUNK_BYTES), b"")
    _require_digest(path, stream.digest.hexdigest(), entry)


def require_whole(path: str, entry: dict[str, Any]) -> None:
    deque(checked_chunks(path, entry), maxlen=0)


def checked_records(folder: str, shard: dict[str, Any]) -> Iterator[bytes]:
    """Works like `checked_chunks` for the records of a shard, each of which is also checked by its CRC."""
    path = storage.join(folder, shard["path"])
    with storage.open_read(path) as file:
        stream = HashingReader(file)
        yield from records.read_records(cast(BinaryIO, stream), path)
    _require_digest(path, stream.digest.hexdigest(), shard)


def _require_digest(path: str, digest: str, entry: dict[str, Any]) -> None:
    if digest != entry["sha256"]:
        raise JobError(f"{path} is damaged: it does not have the manifest's SHA-256. {_MEND}")


def read_stats(folder: str, manifest: Manifest) -> dict[str, Any]:
    return dict(json.loads(read_file(folder, manifest, manifests.STATS)))


def is_whole(path: str, entry: dict[str, Any]) -> bool:
    """Whether a file is there and has its entry's SHA-256. It is streamed, so it may be of any size."""
    try:
        with storage.open_read(path) as file:
            return bool(hashlib.file_digest(cast(Any, file), "sha256").hexdigest() == entry["sha256"])
    except MissingFileError:
        return False


def damaged_files(folder: str, manifest: Manifest, names: Iterable[str]) -> list[str]:
    """Those of the named files that are not whole."""
    entries, names = manifests.files(manifest), list(names)
    whole = storage.overlapped(folder, lambda name: is_whole(storage.join(folder, name), entries[name]), names)
    return [name for name, sound in zip(names, whole, strict=True) if not sound]
