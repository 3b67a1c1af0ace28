"""An archive's file, its members, and the rules that hold for every kind of archive."""

import io
import struct
from typing import BinaryIO, NamedTuple

from transforms.errors import InputError
from transforms.storage import lfs, plain

PIECE = 1 << 20
ALWAYS_ALLOWED = 1 << 30  # unpacked bytes
MOST_RATIO = 200  # of unpacked to packed bytes, beyond those
UNPACK = "Unpack it, and give the folder instead."
IN_TAR = -1  # as a member's method: its bytes lie at its offset, with no header
_LOCATOR = struct.Struct("<qqqh")


class Stored(NamedTuple):
    """A file as it was when it was found. Reading it fails if it has changed since."""

    path: str
    size: int
    stamp: int

    @classmethod
    def at(cls, path: str) -> "Stored | None":
        entry = plain.backend(path).stat(path)
        return cls(path, entry.size, entry.stamp) if entry else None

    def read(self, start: int, length: int) -> bytes:
        """Returns a range, which is shorter than asked if the file ends first."""
        length = max(0, min(length, self.size - start))
        return plain.backend(self.path).read(self.path, start, length, self.stamp)

    def open(self) -> BinaryIO:
        return plain.backend(self.path).open_read(self.path, self.stamp) if self.size else io.BytesIO()

    def damaged(self, fault: object) -> InputError:
        return lfs.pointer_error(self.path, self.read) or InputError(
            f"{self.path} is cut short, damaged or no archive ({fault}). Download or write it again."
        )

    def limit_growth(self, unpacked: int, packed: int) -> None:
        if unpacked > max(ALWAYS_ALLOWED, MOST_RATIO * packed):
            raise InputError(
                f"{self.path} inflates past the limit: more than {ALWAYS_ALLOWED:,} bytes, and more than "
                f"{MOST_RATIO} times its packed size. If you trust it, unpack it and give the folder instead."
            )

    def member_name(self, name: str) -> str:
        """Returns the path that a member unpacks to."""
        parts = name.split("/")
        if ".." in parts or (name.startswith("/") and name.strip("/")) or name[1:3] == ":/":
            raise InputError(
                f"{self.path} holds {name!r}, which leads outside the archive. Pack it again with relative paths."
            )
        return "/".join(part for part in parts if part not in ("", "."))


class Member(NamedTuple):
    """A file in an archive. It holds all that is needed to read it without the archive's directory."""

    size: int
    stamp: int  # one more than a checksum of its content, so it is the same in an archive that is made again
    offset: int = 0
    span: int = 0  # the bytes from `offset` that hold it
    packed_size: int = 0
    method: int = IN_TAR
    note: str = ""  # "link" or "special", if it is no file

    def locator(self) -> bytes:
        return _LOCATOR.pack(self.offset, self.span, self.packed_size, self.method)

    @classmethod
    def located(cls, size: int, stamp: int, locator: bytes) -> "Member":
        return cls(size, stamp, *_LOCATOR.unpack(locator))
