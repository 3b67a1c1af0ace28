"""Gives listed files their labels, splits and groups from the rows of a table that name them."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from transforms import storage
from transforms.core import rows as rowlib
from transforms.core.rows import IGNORED, TRAIN
from transforms.images.formats import EXTENSIONS
from transforms.sources import files as filelib
from transforms.sources.folder_labels import split_named
from transforms.sources.tables import Table, read_table

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|[a-z0-9]+://")

_ROW_BYTES = 24  # about what a row of a table takes

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class LabelTable:
    """The table that --labels names, with what is needed to match its rows to the listed files."""

    open: Callable[[], BinaryIO]  # a function, so that the table may lie anywhere
    size: int  # in bytes
    table: Table
    root: str  # the folder that its paths start from
    exclusions: filelib.Exclusions

    def read_rows(self) -> Iterator[pa.Table]:
        """Yields the table's rows, with a `key` for each name. The key is null when the name is outside the input."""
        roots = {self.root} if storage.is_remote(self.root) else {self.root, os.path.realpath(self.root)}
        for batch in read_table(self.open, self.table):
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
    """Evens out the ways in which systems spell one path: accents, backslashes and no-break spaces."""
    if not key.isascii():
        key = filelib.encode_key(unicodedata.normalize("NFC", key.decode("utf-8", "surrogateescape")))
    return key.replace(b"\\", b"/").replace("\N{NO-BREAK SPACE}".encode(), b" ")


def _stem(key: bytes) -> bytes:
    return key.rpartition(b".")[0] if filelib.extension(key) in EXTENSIONS else key


def cells(rows: pa.Table, label_table: LabelTable, file_count: int) -> np.ndarray:
    """Returns a group number for each row, which is the same for a file and for every name that could mean it."""

    def root(key: bytes) -> bytes:
        while (stem := _stem(key)) != key:
            key = stem
        return key

    roots = [root(_folded(key or b"")) for key in rows["key"].to_pylist()]
    most_rows = max(file_count, label_table.size // _ROW_BYTES)
    return rowlib.hash_range(rowlib.hashes(roots), rowlib.cell_bits(most_rows))


def match(files: pa.Table | None, table_rows: pa.Table | None, label_table: LabelTable) -> pa.Table:
    """Joins one group of `cells`. Returns a row for each file, and a rejected one for each name that has no file."""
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
            if not fits and label_table.exclusions.match(key):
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
    """Returns the columns that change in a file's row, given the table's rows that name it."""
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
