"""Rules about files that hold wherever the files lie: which are litter, which are excluded, and which too large."""

import fnmatch
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from transforms.core.rows import IGNORED
from transforms.images.options import MAX_FILE_BYTES

EXCLUDED, LITTER = "excluded", "litter"
NOT_RECORDS = "unknown file "  # starts the detail of a file beside TFRecords that holds neither records nor text
_WILD = re.compile(r"[][*?]")
# A pattern that starts with one plain character is searched for several times as fast.
_LITTER = re.compile(
    rb"/(?i:\.|(?:__MACOSX|__pycache__|@eaDir|#recycle|\$RECYCLE\.BIN|System Volume Information|lost\+found)/"
    rb"|(?:(?:eh)?thumbs\.db|desktop\.ini|Icon\r)$)"
)
_ZONE_NOTE = re.compile(rb":(?i:Zone\.Identifier)$")


class Verdict(NamedTuple):
    """The `reason` and `detail` of a file's row. Both are None for an image that is to be read."""

    reason: str | None = None
    detail: str | None = None


_ACCEPTED = Verdict()


@dataclass(frozen=True)
class Exclusions:
    """The globs of --exclude. Each leaves out the keys that it matches, and all under a folder that it matches."""

    root: str = ""  # a glob may start with it
    globs: tuple[str, ...] = ()

    def match(self, key: bytes) -> bool:
        return bool(self.globs) and next(self.matching(key), None) is not None

    def matching(self, key: bytes) -> Iterator[str]:
        """Yields each glob, as it was given, that matches the key or a folder above it. A glob may come twice."""
        path, slash = key.decode("utf-8", "surrogateescape"), "/"
        while slash:
            for (head, tail), by_ends in self._patterns.items():
                for glob, pattern in by_ends.get((path[:head], path[len(path) - tail :]), ()):
                    if fnmatch.fnmatchcase(path, pattern):
                        yield glob
            yield from self._paths.get(path, ())
            path, slash, _ = path.rpartition("/")

    def _forms(self) -> Iterator[tuple[str, str]]:
        """Yields each glob with each pattern over keys that it stands for. `**/` may stand for no folder at all."""
        for glob in self.globs:
            for form in dict.fromkeys((glob, glob.replace("**/", ""))):
                yield glob, form.removeprefix(f"{self.root}/").removeprefix("./").rstrip("/")

    @functools.cached_property
    def _paths(self) -> dict[str, list[str]]:
        """The globs without a wildcard, by the path that they name."""
        paths: dict[str, list[str]] = {}
        for glob, pattern in self._forms():
            if not _WILD.search(pattern):
                paths.setdefault(pattern, []).append(glob)
        return paths

    @functools.cached_property
    def _patterns(self) -> dict[tuple[int, int], dict[tuple[str, str], list[tuple[str, str]]]]:
        """The other globs, by the lengths and then the text of their plain ends, so that a key is tried on few."""
        patterns: dict[tuple[int, int], dict[tuple[str, str], list[tuple[str, str]]]] = {}
        for glob, pattern in self._forms():
            if _WILD.search(pattern):
                head, *_, tail = _WILD.split(pattern)
                patterns.setdefault((len(head), len(tail)), {}).setdefault((head, tail), []).append((glob, pattern))
        return patterns


def encode_key(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def extension(key: bytes) -> bytes:
    _, dot, ending = key.rpartition(b".")
    return ending.lower() if dot and b"/" not in ending else b""


def is_litter(key: bytes) -> bool:
    return bool(_LITTER.search(b"/" + key) or _ZONE_NOTE.search(key))


def size_verdict(size: int) -> Verdict:
    if size > MAX_FILE_BYTES:
        return Verdict("file_too_large", f"its {size:,} bytes are more than the limit of {MAX_FILE_BYTES:,}")
    return _ACCEPTED


def not_an_image(key: bytes) -> Verdict:
    """Ignores a file. The detail names its type, by which the summary counts such files."""
    ending = extension(key)
    is_a_type = ending.isalnum() and ending[:1].isalpha() and len(ending) <= 8
    return Verdict(IGNORED, f".{ending.decode()} file" if is_a_type else "other file")
