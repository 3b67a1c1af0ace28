"""Expands a glob, local or on GCS. `*` stays inside a folder and `**` crosses folders."""

import fnmatch
import re
from collections.abc import Iterator

from transforms import storage

_WILD = re.compile(r"[*?[]")


def expand(pattern: str) -> Iterator[str]:
    """Yields the files that match, in order. As in a shell, a wildcard matches no name that starts with a dot."""
    wild = _WILD.search(pattern)
    if storage.stat(pattern):
        yield pattern
    elif wild:
        cut = pattern.rindex("/", 0, wild.start())
        yield from _walk(pattern[:cut], pattern[cut + 1 :].split("/"))


def _walk(folder: str, parts: list[str]) -> Iterator[str]:
    part, *rest = parts
    if part == "**":
        yield from _walk(folder, rest or ["*"])
    for entry in storage.children(folder or "/"):
        name, is_folder = entry.name.rstrip("/"), entry.name.endswith("/")
        if not (name == part or fnmatch.fnmatchcase(name, part)) or (name[:1] == "." and part[:1] != "."):
            continue
        if is_folder and (rest or part == "**"):
            yield from _walk(f"{folder}/{name}", parts if part == "**" else rest)
        elif not is_folder and not rest and part != "**":
            yield f"{folder}/{name}"
