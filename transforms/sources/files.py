"""Listing a folder, and telling its images from its litter."""

import fnmatch
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from transforms import storage
from transforms.core import rows as rowlib
from transforms.core.rows import IGNORED
from transforms.errors import InputError, JobError
from transforms.images.formats import EXTENSIONS, SIGNATURE_BYTES, looks_like_image
from transforms.images.options import MAX_FILE_BYTES
from transforms.sources.base import Source

EXCLUDED, LITTER = "excluded", "litter"
_LITTER = re.compile(
    rb"(?:^|/)(?:\.|(?:__MACOSX|__pycache__|@eaDir|#recycle|\$RECYCLE\.BIN|System Volume Information|lost\+found)/)"
    rb"|(?:^|/)(?:(?:eh)?thumbs\.db|desktop\.ini|Icon\r)$|:Zone\.Identifier$",
    re.IGNORECASE,
)
# Never opened: companions that come one an image, and camera raw files, where Pillow would find the thumbnail.
_NOT_IMAGES = frozenset(b"txt json xml xmp csv tsv md yaml yml aae cr2 cr3 nef arw dng orf raf rw2 pef srw".split())


def encode_key(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def extension(key: bytes) -> bytes:
    _, dot, ending = key.rpartition(b".")
    return ending.lower() if dot and b"/" not in ending else b""


def is_litter(key: bytes) -> bool:
    return bool(_LITTER.search(key))


def require_outside(output: str, folder: str) -> None:
    if output and storage.is_inside(output, folder):
        raise InputError(f"--output {output} is inside the input, which is never written to. Put it elsewhere.")


@dataclass(frozen=True, kw_only=True)
class FileSource(Source):
    """A file an image."""

    output: str = ""  # which no link in the input may lead to
    exclude: tuple[str, ...] = ()
    sniffs: bool = True  # whether files with other extensions are opened to see if they are images

    def path(self, key: bytes) -> str:
        return f"{self.root}/{key.decode('utf-8', 'surrogateescape')}"

    def read(self, rows: pa.Table) -> Iterator[bytes]:
        files = zip(*(rows[name].to_pylist() for name in ("key", "size", "stamp")), strict=True)
        return storage.overlapped(self.root, self._read_file, files, cost=lambda file: file[1])

    def _read_file(self, file: tuple[bytes, int, int]) -> bytes:
        return storage.read(self.path(file[0]), stamp=file[2])

    def excludes(self, key: bytes) -> bool:
        """A glob leaves out the keys that it matches, and all under a folder that it matches."""
        name = key.decode("utf-8", "surrogateescape")
        globs = (
            form.removeprefix(f"{self.root}/").removeprefix("./").rstrip("/")
            for glob in self.exclude
            for form in (glob, glob.replace("**/", ""))
        )
        return any(fnmatch.fnmatchcase(name, glob) or fnmatch.fnmatchcase(name, f"{glob}/*") for glob in globs)

    def scan(self, task: storage.ScanTask, budget: int | None) -> Iterator[pa.Table | storage.ScanTask]:
        """Unlabelled rows for the files of one task, and tasks for what is past the budget."""
        found = storage.scan(self.root, task, budget)
        while batch := list(islice(found, rowlib.BATCH_ROWS)):
            yield from (item for item in batch if not isinstance(item, storage.Entry))
            entries = [item for item in batch if isinstance(item, storage.Entry)]
            for link in (entry.name for entry in entries if entry.note == "folder_link"):
                require_outside(self.output, storage.join(self.root, link))
            if files := [entry for entry in entries if entry.note != "folder_link"]:
                yield self._rows(files)

    def _rows(self, entries: list[storage.Entry]) -> pa.Table:
        names, sizes, stamps, *_ = zip(*entries, strict=True)
        keys = list(map(encode_key, names))
        verdicts = list(map(self._verdict, keys, entries))
        unsure = [at for at, verdict in enumerate(verdicts) if verdict is None]
        sniffed = storage.overlapped(self.root, lambda at: self._sniff(keys[at], entries[at]), unsure)
        for at, verdict in zip(unsure, sniffed, strict=True):
            verdicts[at] = verdict
        reasons, details = zip(*verdicts, strict=True)  # type: ignore[arg-type, unused-ignore]
        return rowlib.table(
            rowlib.LISTED, len(keys), key=keys, size=sizes, stamp=stamps, reason=reasons, detail=details
        )

    def _verdict(self, key: bytes, entry: storage.Entry) -> tuple[str | None, str | None] | None:
        """(reason, detail), or None when the file's content must decide."""
        if self.exclude and self.excludes(key):
            return IGNORED, EXCLUDED
        if _LITTER.search(key):
            return IGNORED, LITTER
        if entry.note == "unreadable":
            raise JobError(
                f"Cannot list {self.path(key)}: permission denied. Fix its permissions, or leave it out with --exclude."
            )
        ending = extension(key)
        if entry.note == "broken_link" and (ending in EXTENSIONS or not ending):
            return "broken_link", "it is a symbolic link that leads nowhere"
        if entry.note == "special":
            return IGNORED, "not a regular file"
        if ending in EXTENSIONS or (entry.note == "image" and ending not in _NOT_IMAGES and ending != b"svg"):
            return size_verdict(entry.size)
        return None if self.sniffs and entry.size and ending not in _NOT_IMAGES else _other_file(key)

    def _sniff(self, key: bytes, entry: storage.Entry) -> tuple[str | None, str | None]:
        length = None if entry.gzipped else min(entry.size, SIGNATURE_BYTES)
        start = storage.read(self.path(key), 0, length, entry.stamp)[:SIGNATURE_BYTES]
        return size_verdict(entry.size) if looks_like_image(start) else _other_file(key)


def size_verdict(size: int) -> tuple[str | None, str | None]:
    if size > MAX_FILE_BYTES:
        return "file_too_large", f"its {size:,} bytes are more than the limit of {MAX_FILE_BYTES:,}"
    return None, None


def _other_file(key: bytes) -> tuple[str, str]:
    ending = extension(key)
    is_a_type = ending.isalnum() and ending[:1].isalpha() and len(ending) <= 8
    return IGNORED, f".{ending.decode()} file" if is_a_type else "other file"
