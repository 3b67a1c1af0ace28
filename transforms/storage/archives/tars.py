"""Finds the members of an uncompressed tar archive."""

import tarfile
from typing import BinaryIO

import xxhash

from transforms.errors import InputError
from transforms.storage.archives.members import PIECE, UNPACK, Member, Stored

_TARS_OF_A_NEST = 8  # so many tars, before any other file, show a tar of tars without reading all of it


def read_members(archive: Stored, tar: Stored) -> dict[str, Member]:
    """Reads all of `tar`, which is `archive` or its inflated copy. Of two members of one name, the later counts."""
    members: dict[str, Member] = {}
    try:
        with tar.open() as file, tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as opened:
            while info := opened.next():
                opened.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                if (name := archive.member_name(info.name)) and not info.isdir():
                    members[name] = _member(archive, info, file)
                    if len(members) == _TARS_OF_A_NEST and all(name.endswith(".tar") for name in members):
                        raise nested(f"{archive.path}/{name}")
            end = opened.offset
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise archive.damaged(error) from None
    # The library takes a header that is cut or garbled for the end of the archive.
    if tar.read(end, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise archive.damaged(f"there is neither a member nor an end mark at byte {end:,}")
    return members


def nested(path: str) -> InputError:
    return InputError(
        f"{path} is an archive inside an archive. Unpack the outer one, then each inner one into a folder of its "
        "own name, and give the folder that holds those."
    )


def _member(archive: Stored, info: tarfile.TarInfo, file: BinaryIO) -> Member:
    if info.issparse():
        raise InputError(f"{archive.path} holds the sparse file {info.name!r}, which is not read. {UNPACK}")
    if not info.isreg():
        return Member(0, 1, note="link" if info.issym() or info.islnk() else "special")
    # A tar has no checksum of content, and its dates prove nothing: reproducible archives give all files one date.
    digest = xxhash.xxh3_64()
    file.seek(info.offset_data)
    for done in range(0, info.size, PIECE):
        if not (piece := file.read(min(PIECE, info.size - done))):
            raise archive.damaged(f"it ends inside {info.name!r}")
        digest.update(piece)
    return Member(info.size, (digest.intdigest() >> 2) + 1, info.offset_data, info.size, info.size)
