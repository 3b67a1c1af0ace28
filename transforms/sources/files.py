"""Rules about files that hold wherever the files lie: which are litter, which are excluded, and which too large."""

import fnmatch
import re
from dataclasses import dataclass
from typing import NamedTuple

from transforms.core.rows import IGNORED
from transforms.images.options import MAX_FILE_BYTES

EXCLUDED, LITTER = "excluded", "litter"
_LITTER = re.compile(
    rb"(?:^|/)(?:\.|(?:__MACOSX|__pycache__|@eaDir|#recycle|\$RECYCLE\.BIN|System Volume Information|lost\+found)/)"
    rb"|(?:^|/)(?:(?:eh)?thumbs\.db|desktop\.ini|Icon\r)$|:Zone\.Identifier$",
    re.IGNORECASE,
)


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
        if not self.globs:
            return False
        name = key.decode("utf-8", "surrogateescape")
        globs = (
            form.removeprefix(f"{self.root}/").removeprefix("./").rstrip("/")
            for glob in self.globs
            for form in (glob, glob.replace("**/", ""))
        )
        return any(fnmatch.fnmatchcase(name, glob) or fnmatch.fnmatchcase(name, f"{glob}/*") for glob in globs)


def encode_key(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def extension(key: bytes) -> bytes:
    _, dot, ending = key.rpartition(b".")
    return ending.lower() if dot and b"/" not in ending else b""


def is_litter(key: bytes) -> bool:
    return bool(_LITTER.search(key))


def size_verdict(size: int) -> Verdict:
    if size > MAX_FILE_BYTES:
        return Verdict("file_too_large", f"its {size:,} bytes are more than the limit of {MAX_FILE_BYTES:,}")
    return _ACCEPTED


def not_an_image(key: bytes) -> Verdict:
    """Ignores a file. The detail names its type, by which the summary counts such files."""
    ending = extension(key)
    is_a_type = ending.isalnum() and ending[:1].isalpha() and len(ending) <= 8
    return Verdict(IGNORED, f".{ending.decode()} file" if is_a_type else "other file")
