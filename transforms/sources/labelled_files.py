"""Labels, splits and groups from a table, matched to the files of a folder."""

import functools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from transforms import storage
from transforms.core import rows as rowlib
from transforms.core.rows import IGNORED, TRAIN
from transforms.images.formats import EXTENSIONS
from transforms.sources import files as filelib
from transforms.sources.folders import split_named
from transforms.sources.tables import Table, read_table

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|[a-z0-9]+://")

_ROW_BYTES = 24  # about what a row of a table takes

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class TableSource(filelib.FileSource):
    table_path: str
    table_file: storage.Entry
    table: Table
    sniffs: bool = False  # the table says which files are images

    def describe(self) -> list[str]:
        return self.table.describe()

    def read_rows(self) -> Iterator[pa.Table]:
        """The table's rows, with a `key` for each name: null when it is outside the input."""
        roots = {self.root} if storage.is_remote(self.root) else {self.root, os.path.realpath(self.root)}
        for batch in read_table(
            functools.partial(storage.open_read, self.table_path, self.table_file.stamp), self.table
        ):
            keys = [_relative(name, roots) for name in batch["name"].to_pylist()]
            yield batch.append_column("key", pa.array(keys, pa.binary()))


def _relative(name: str, roots: set[str]) -> bytes | None:
    name = name.replace("\\", "/").removeprefix("file://")
    if _ABSOLUTE.match(name):
        inside = [name[len(root) + 1 :] for root in roots if name.startswith(f"{root}/")]
        if not inside:
            return None
        name = inside[0]
    name = posixpath.normpath(name).lstrip("/")
    return None if f"{name}/".startswith("../") else name.encode()


def _folded(key: bytes) -> bytes:
    """A key as any system might have written it into a table."""
    if not key.isascii():
        key = filelib.encode_key(unicodedata.normalize("NFC", key.decode("utf-8", "surrogateescape")))
    return key.replace(b"\\", b"/").replace("\N{NO-BREAK SPACE}".encode(), b" ")


def _stem(key: bytes) -> bytes:
    return key.rpartition(b".")[0] if filelib.extension(key) in EXTENSIONS else key


def cells(rows: pa.Table, source: TableSource, file_count: int) -> np.ndarray:
    """The same cell for a file and for every name that could mean it."""

    def root(key: bytes) -> bytes:
        while (stem := _stem(key)) != key:
            key = stem
        return key

    roots = [root(_folded(key or b"")) for key in rows["key"].to_pylist()]
    most_rows = max(file_count, source.table_file.size // _ROW_BYTES)
    return rowlib.hash_range(rowlib.hashes(roots), rowlib.cell_bits(most_rows))


def match(files: pa.Table | None, table_rows: pa.Table | None, source: TableSource) -> pa.Table:
    """A row for each file of one cell, and one for each name that has no file."""
    by_key = {file["key"]: file for file in files.to_pylist()} if files else {}
    by_name: dict[bytes, list[bytes]] = defaultdict(list)
    by_stem: dict[bytes, list[bytes]] = defaultdict(list)
    for key, file in by_key.items():
        by_name[_folded(key)].append(key)
        if file["reason"] != IGNORED or file["detail"] == filelib.EXCLUDED:
            by_stem[_stem(_folded(key))].append(key)

    rows_of: dict[bytes, list[Row]] = defaultdict(list)
    unmatched: dict[bytes, Row] = {}
    for row in table_rows.sort_by("line").to_pylist() if table_rows else []:
        key = row["key"]
        if key is None:
            key, verdict = row["name"].encode(), ("outside_input", f"line {row['line']} names a path outside --input")
        else:
            fits = [key] if key in by_key else by_name.get(_folded(key)) or by_stem.get(_folded(key), [])
            fits = [fit for fit in fits if by_key[fit]["detail"] != filelib.EXCLUDED] or fits[:1]
            if len(fits) == 1:
                rows_of[fits[0]].append(row)
                continue
            if not fits and source.exclude and source.excludes(key):
                continue
            names = " and ".join(map(rowlib.text, sorted(fits)))
            verdict = (
                ("ambiguous_name", f"line {row['line']} could mean {names}")
                if fits
                else ("missing_file", f"line {row['line']} names a file that is not under --input")
            )
        unmatched.setdefault(key, {"key": key, "labels": row["labels"], "reason": verdict[0], "detail": verdict[1]})
    labelled = (file | _label(file, rows_of.get(key, [])) for key, file in by_key.items())
    return rowlib.from_dicts(rowlib.LISTED, [*labelled, *unmatched.values()])


def _label(file: Row, rows: list[Row]) -> Row:
    if file["detail"] == filelib.EXCLUDED:
        return {}
    if not rows:
        return {} if file["reason"] == IGNORED else {"reason": IGNORED, "detail": "image with no row in the table"}
    first = rows[0]
    for other in rows[1:]:
        for column in ("labels", "split", "group"):
            if other[column] != first[column]:
                detail = f"lines {first['line']} and {other['line']} give {first[column]!r} and {other[column]!r}"
                return {"reason": "conflicting_rows", "detail": f"{detail} as its {column}"}
    if first["split"] == "":
        return {"reason": "no_split", "detail": f"line {first['line']} leaves its split blank"}
    result = {"labels": first["labels"], "split": split_named(first["split"] or TRAIN), "group": first["group"]}
    if file["reason"] == IGNORED:  # named by the table, so it is meant as an image whatever it is called
        is_file = file["stamp"] != storage.ABSENT
        verdict = filelib.size_verdict(file["size"]) if is_file else ("missing_file", "it is not a regular file")
        result["reason"], result["detail"] = verdict
    return result
