"""The source for TFRecord files of tf.train.Example, plain or gzip."""

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from transforms import storage
from transforms.core import rows as rowlib
from transforms.core.rows import IGNORED, TRAIN
from transforms.dataset import records
from transforms.errors import InputError, JobError
from transforms.sources.base import ContainerSource
from transforms.sources.containers import features as featurelib
from transforms.sources.containers.blobs import GZIP_MAGIC, Blob, File, whole
from transforms.sources.containers.features import Features
from transforms.sources.containers.labels import BadLabel, Form, LabelReader
from transforms.sources.containers.pixels import PACK_BYTES, PACK_ROWS, lossless_options, without_alpha
from transforms.sources.containers.request import Request, base_name, split_in
from transforms.sources.files import EXCLUDED, encode_key, is_litter
from transforms.storage.base import changed

_NAMED = re.compile(r"(\.(tfrecords?|tfrecs?|tfr|records?)([-_.][0-9]+)?|-[0-9]+-of-[0-9]+)(\.gz)?$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*-)([0-9]+)(-of-([0-9]+)(?:\D.*)?)")
_COMPANION = re.compile(
    r"\.(txt|json|jsonl|md|csv|tsv|xml|ya?ml|html|pbtxt|py|npy|npz|parquet|idx|index|pdf|zip|tar|tgz|tar\.gz)$"
    r"|(^|/)(README|LICENSE|events\.out\.tfevents)[^/]*$",
    re.IGNORECASE,
)
_FRAME_BYTES = records.HEADER_BYTES + records.FOOTER_BYTES
_SAMPLE_FILES, _SAMPLE_RECORDS = 8, 16
_LOCATOR = struct.Struct("<qq")  # where a record starts and ends with its frame, after any gzip is undone


class Shard(NamedTuple):
    """A file that holds, or may hold, the records of one split."""

    name: str
    split: str
    examples: int | None = None  # as the set's own description has it
    certain: bool = True  # whether it is an error if this is not a TFRecord file


@dataclass(frozen=True)
class SetDescription:
    """What a set's own description says of its records."""

    names: Callable[[str], tuple[str, ...]] = lambda _: ()  # the classes of a label feature
    forms: Mapping[str, Form] = field(default_factory=dict)  # of each label feature
    raw: bool | None = None
    channels: int | None = None


def recognises(file: File) -> bool:
    return bool(_NAMED.search(file.name))


def is_companion(name: str) -> bool:
    """Says whether this is a kind of file that often lies beside records, and never holds any."""
    return bool(_COMPANION.search(name))


def as_records(file: File) -> Blob | None:
    """Returns the blob of a file's records, or None if it starts otherwise. An empty file is one of no records."""
    start = file.read(0, records.HEADER_BYTES)
    if not start or records.is_header(start):  # first, because a record's length can look like gzip's magic
        return whole(file)
    if start.startswith(GZIP_MAGIC):
        start = whole(file, gunzip=True).open().read(records.HEADER_BYTES)
        return whole(file, gunzip=True) if not start or records.is_header(start) else None
    return None


def _shard(file: File) -> Shard:
    return Shard(file.name, split_in(file.name) or TRAIN, certain=recognises(file))


def _found_shards(request: Request) -> Iterator[Shard]:
    """Yields every file that may hold records. Fails at the end if names such as 00001-of-00004 show a gap."""
    if request.is_file:
        yield Shard(base_name(request.root), split_in(base_name(request.root)) or TRAIN)
        return
    series: dict[tuple[str, int, str, int], set[int]] = defaultdict(set)
    for entry in storage.scan(request.root):
        assert isinstance(entry, storage.Entry)
        if is_litter(encode_key(entry.name)) or is_companion(entry.name) or entry.note in ("special", "folder_link"):
            continue
        if entry.note == "unreadable" and not request.excludes(entry.name):
            raise JobError(f"Cannot list {request.path(entry.name)}. Fix its permissions, or --exclude it.")
        if match := _NUMBERED.fullmatch(entry.name):
            series[match[1], len(match[4]), match[3], int(match[4])].add(int(match[2]))
        yield _shard(request.file(entry))
    for (before, digits, after, count), numbers in series.items():
        for number in range(first := int(count in numbers), first + count):
            if number not in numbers and not request.excludes(name := f"{before}{number:0{digits}d}{after}"):
                raise request.missing(name)


def open_tfrecords(request: Request, files: list[File]) -> "RecordSource":
    return RecordSource.of("TFRecord", request, _found_shards, SetDescription(), list(map(_shard, files)))


def _open(request: Request, shard: Shard) -> Blob | None:
    file = request.find(shard.name)
    blob = as_records(file) if file else None
    if blob is None and shard.certain:
        raise file.damaged("does not start as a TFRecord file does") if file else request.missing(shard.name)
    return blob


def _parse(record: bytes, path: str, row: int) -> Features:
    try:
        features: Features = records.Example.FromString(record).features.feature
    except DecodeError:
        raise records.damaged(path, row + 1, "is not a tf.train.Example") from None
    return features


def _sample(request: Request, shards: Iterable[Shard]) -> tuple[str, list[Features]]:
    """Returns a path for messages, and the first records of each split, since a test split often lacks the label."""
    paths: dict[str, str] = {}
    sample: list[Features] = []
    for shard in sorted(shards, key=lambda shard: (shard.split != TRAIN, shard.name)):
        wanted = len(paths) < _SAMPLE_FILES and shard.split not in paths and not request.excludes(shard.name)
        if wanted and (blob := _open(request, shard)):
            path = blob.file.path
            for row, record in enumerate(islice(records.read_records(blob.open(), path), _SAMPLE_RECORDS)):
                sample.append(_parse(record, paths.setdefault(shard.split, path), row))
    if not sample:
        raise InputError(f"--input {request.root} holds no records. Check the path, and --exclude if given.")
    return next(iter(paths.values())), sample


@dataclass(frozen=True, kw_only=True)
class RecordSource(ContainerSource):
    """Lists each file by reading it through once, and then reads its records by range."""

    kind: str
    request: Request
    shards: Callable[[Request], Iterator[Shard]]  # a function, because a list could outgrow the graph
    image: str
    label: str | None
    label_reader: LabelReader
    raw: bool
    presumed_grey: bool  # from a sample only, so the listing must make sure that no colour is lost

    @classmethod
    def of(
        cls,
        kind: str,
        request: Request,
        shards: Callable[[Request], Iterator[Shard]],
        declared: SetDescription,
        some_shards: Sequence[Shard] = (),
    ) -> "RecordSource":
        path, sample = _sample(request, some_shards or shards(request))
        image = featurelib.choose_image(sample, request.image, path)
        label = featurelib.choose_label(sample, request.label, path, list(declared.forms))
        images = [(features, data) for features in sample if (data := featurelib.image_bytes(features, image))]
        shapes = [featurelib.raw_shape(features, len(data)) for features, data in images]
        encoded = [featurelib.is_encoded(data) for _, data in images]
        raw = all(shapes) and not all(encoded) if declared.raw is None else declared.raw
        if not raw and not any(encoded):
            raise InputError(
                f"{path}: {image!r} holds neither encoded images, nor uint8 pixels that match the record's height, "
                "width and channels. Write PNG or JPEG, or name another feature with --image_feature."
            )
        if raw:
            colour = any(shape and shape[2] > 1 for shape in shapes)
        else:
            colour = any(featurelib.has_colour(data) for _, data in images)
        label_reader = _label_reader(sample, label, declared, request.classes) if label else LabelReader()
        return cls(
            root=request.root,
            kind=kind,
            request=request,
            shards=shards,
            image=image,
            label=label,
            label_reader=label_reader,
            raw=raw,
            presumed_grey=not (colour or declared.channels or request.channels),
            classes=label_reader.names,
            multi_label=label_reader.form != "one",
            defaults=lossless_options(declared.channels or (3 if colour else 1)),
        )

    def describe(self) -> list[str]:
        return [f"Format: {self.kind}", f"Image feature: {self.image}", f"Label feature: {self.label or 'none'}"]

    def parts(self) -> Iterator[Shard]:
        return self.shards(self.request)

    def list_part(self, part: Shard) -> Iterator[pa.Table]:
        excluded = self.request.excludes(part.name)
        if excluded or not (blob := _open(self.request, part)):
            detail = EXCLUDED if excluded else "other file"
            yield rowlib.table(rowlib.LISTED, 1, key=[encode_key(part.name)], reason=IGNORED, detail=detail)
            return
        pack: list[dict[str, Any]] = []
        pack_start = 0
        for row in self._rows(blob, part):
            start, end = _LOCATOR.unpack(row["locator"])
            if pack and (len(pack) == PACK_ROWS or end - _FRAME_BYTES - pack_start > PACK_BYTES):
                yield rowlib.from_dicts(rowlib.LISTED, pack)
                pack = []
            pack_start = pack_start if pack else start
            pack.append(row)
        if pack:
            yield rowlib.from_dicts(rowlib.LISTED, pack)

    def _rows(self, blob: Blob, shard: Shard) -> Iterator[dict[str, Any]]:
        path, end, count, labelled = blob.file.path, 0, 0, None
        for count, record in enumerate(records.read_records(blob.open(), path), 1):
            key = f"{shard.name}:{count - 1}"
            start, end = end, end + len(record) + _FRAME_BYTES
            row = {"key": encode_key(key), "stamp": blob.file.stamp, "locator": _LOCATOR.pack(start, end)}
            if self.request.excludes(key):
                yield row | {"reason": IGNORED, "detail": EXCLUDED}
                continue
            features = _parse(record, path, count - 1)
            has_label = self.label is not None and self.label in features
            labelled = has_label if labelled is None else labelled
            try:
                if has_label != labelled:
                    raise BadLabel(
                        f"{'has' if has_label else 'lacks'} {self.label!r}, unlike the first. Use -1 for none"
                    )
                labels = self.label_reader.read(featurelib.values(features, self.label or "")) if labelled else None
            except BadLabel as fault:
                raise InputError(f"{path}: record {count} (counting from 1) {fault}.") from None
            yield row | {"size": self._checked_size(features, path, count), "labels": labels, "split": shard.split}
        if shard.examples not in (None, count):
            raise blob.file.damaged(f"has {count:,} records, but the set's description says {shard.examples:,}")

    def _checked_size(self, features: Features, path: str, number: int) -> int:
        data = featurelib.image_bytes(features, self.image)
        if data is None:
            raise records.damaged(path, number, f"does not have one image in {self.image!r}")
        shape = featurelib.raw_shape(features, len(data)) if self.raw else None
        if self.raw and not shape:
            raise records.damaged(path, number, "has pixels that do not match its height, width and channels")
        if self.presumed_grey and (shape[2] > 1 if shape else featurelib.has_colour(data)):
            raise InputError(
                f"{path}: record {number} (counting from 1) is in colour, but the first images are grey. "
                "Choose with --channels 3 or --channels 1."
            )
        return len(data)

    def read(self, rows: pa.Table) -> Iterator[bytes | np.ndarray]:
        name = rows["key"][0].as_py().decode("utf-8", "surrogateescape").rpartition(":")[0]
        file = self.request.find(name)
        if not file or file.stamp != rows["stamp"][0].as_py() or not (blob := as_records(file)):
            raise changed(self.request.path(name))
        ranges = list(map(_LOCATOR.unpack, rows["locator"].to_pylist()))
        first, last = min(start for start, _ in ranges), max(end for _, end in ranges)
        block = blob.read(first, last - first)
        for start, end in ranges:
            footer_at = end - first - records.FOOTER_BYTES
            record, footer = block[start - first + records.HEADER_BYTES : footer_at], block[footer_at : end - first]
            if records.masked_crc(record) != int.from_bytes(footer, "little"):
                raise changed(file.path)  # it was whole when it was listed
            features = records.Example.FromString(record).features.feature
            data = featurelib.image_bytes(features, self.image) or b""
            shape = featurelib.raw_shape(features, len(data)) if self.raw else None
            yield (
                without_alpha(np.frombuffer(data, np.uint8).reshape(shape), self.request.background) if shape else data
            )


def _label_reader(
    sample: Sequence[Features], label: str, declared: SetDescription, asked: tuple[str, ...]
) -> LabelReader:
    widest = max((featurelib.values(features, label) for features in sample), key=len)
    several: Form = "list" if widest and isinstance(widest[0], bytes) else "flags"
    form = declared.forms.get(label) or (several if len(widest) > 1 else "one")
    return LabelReader.of(declared.names(label), asked, form, len(widest))
