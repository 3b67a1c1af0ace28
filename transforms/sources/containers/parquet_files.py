"""Reads the footer and the columns of a Parquet file, and nothing more of it than is asked for."""

import functools
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from transforms.errors import InputError
from transforms.sources.containers.blobs import Blob, File
from transforms.sources.containers.labels import class_name, class_names

_BUFFER_BYTES = 1 << 20
_IMAGES_AT_ONCE = 16


class _Ranges(io.RawIOBase):
    """A file object that never reads ahead, because beside a small column of labels lies a large one of images."""

    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._at, self._file.size if size < 0 else size)
        self._at += len(data)
        return data


@contextmanager
def _parsing(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError):
        raise file.damaged("is cut short or corrupt: it cannot be read as Parquet") from None


@functools.lru_cache(maxsize=16)
def footer(file: File) -> pq.FileMetaData:
    with _parsing(file):
        return pq.read_metadata(_Ranges(file))


def schema(file: File) -> pa.Schema:
    return footer(file).schema.to_arrow_schema()


def cells(file: File, column: str, groups: Sequence[int] | None = None, at_once: int = 4096) -> Iterator[Any]:
    """Yields a column's values, from these row groups or from all. It holds a page at a time, and never a group."""
    with _parsing(file):
        reader = pq.ParquetFile(
            _Ranges(file),
            metadata=footer(file),
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        for batch in reader.iter_batches(at_once, groups, [column], use_threads=False):
            yield from batch.column(0).to_pylist()


def images(file: File, column: str, groups: Sequence[int] | None = None) -> Iterator[bytes]:
    """Yields each image's bytes. A null cell gives none, and so is rejected as an empty file is."""
    for cell in cells(file, column, groups, _IMAGES_AT_ONCE):
        if isinstance(cell, dict) and cell["bytes"] is None and cell.get("path"):
            raise InputError(
                f"{file.path} holds only the path of an image ({cell['path']!r}), and not its bytes. Write it again "
                "with the images embedded, or give the folder of the images as --input."
            )
        yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def column_bytes(file: File, column: str, group: int) -> int:
    about = footer(file).row_group(group)
    chunks = map(about.column, range(about.num_columns))
    return sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in (column, f"{column}.bytes"))


def declared_classes(file: File) -> dict[str, tuple[str, ...]]:
    """Returns the class names of each column that Hugging Face's metadata calls a ClassLabel, or a list of them."""
    try:
        features = json.loads((footer(file).metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    except ValueError:
        raise file.damaged("has Hugging Face metadata that is not JSON") from None
    declared = {}
    for column, feature in (features or {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            names = (class_name(str(name)) or str(number) for number, name in enumerate(inner.get("names") or ()))
            declared[column] = tuple(names)
    return declared


def classes_of(file: File, column: str) -> tuple[str, ...]:
    return class_names(declared_classes(file).get(column, ()), file.path)


@dataclass(frozen=True)
class UnpackGroup:
    """Unpacks one row group into its images, end to end, and then the int64 offsets of their edges."""

    column: str
    group: int

    def __call__(self, blob: Blob) -> Iterator[bytes]:
        edges = [0]
        for data in images(blob.file, self.column, [self.group]):
            edges.append(edges[-1] + len(data))
            yield data
        yield np.array(edges, "<i8").tobytes()


def spooled_images(file: File, column: str, group: int, rows: Sequence[int]) -> Iterator[bytes]:
    """Yields some images of a large row group, which is read once for all the packs that this process decodes."""
    spool = Blob(file, 0, file.size, UnpackGroup(column, group)).spool()
    edges_at = spool.size - 8 * (footer(file).row_group(group).num_rows + 1)
    for row in rows:
        start, end = np.frombuffer(spool.read(edges_at + 8 * row, 16), "<i8").tolist()
        yield spool.read(start, end - start)
