"""Gives listed files their labels and splits from the folders in their keys."""

import functools
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa

from transforms.core import rows as rowlib
from transforms.core.rows import IGNORED, TRAIN
from transforms.core.totals import Total, counter
from transforms.errors import InputError, some

USUAL_SPLITS = frozenset("train training val valid validation eval dev test testing extra".split())


def split_named(name: str) -> str:
    """Returns a usual split name in lower case, and any other as it is."""
    return name.lower() if name.lower() in USUAL_SPLITS else name


@functools.lru_cache(maxsize=1 << 16)
def _name(folder: bytes) -> str:
    return unicodedata.normalize("NFC", rowlib.text(folder))


@dataclass
class FolderCounts(Total):
    """The number of images under each top folder, or under each folder in it if the top one may be a split."""

    images: Counter[tuple[str, ...]] = counter()

    @classmethod
    def of(cls, files: pa.Table, layout: str) -> Self:
        images: Counter[tuple[str, ...]] = Counter()
        parents = Counter(key.rpartition(b"/")[0] for key in rowlib.found(files)["key"].to_pylist())
        for parent, count in parents.items():
            path = tuple(map(_name, parent.split(b"/", 2)[:2])) if parent else ()
            deep = layout == "splits" or (path and path[0].lower() in USUAL_SPLITS)
            images[path if deep else path[:1]] += count
        return cls(images)


@dataclass(frozen=True)
class Layout:
    """What the top folders are: "classes", "splits", or nothing at all in a "flat" layout."""

    name: str
    labelled_splits: frozenset[str] = frozenset()  # top folders that have class folders


class _Place(NamedTuple):
    labels: list[str] | None = None
    split: str | None = None
    fault: str | None = None  # why the layout has no place for an image here


def settle_layout(folders: FolderCounts, asked: str) -> Layout:
    """Returns the layout that --layout asks for or, for "auto", the one that the folders show."""
    tops = sorted({path[0] for path in folders.images if path})
    classes: dict[str, set[str]] = {}
    for top, name in (path for path in folders.images if len(path) == 2):
        classes.setdefault(top, set()).add(name)
    return Layout(_detect(tops, classes) if asked == "auto" else asked, frozenset(classes))


def _detect(tops: list[str], classes: dict[str, set[str]]) -> str:
    usual = [top for top in tops if top.lower() in USUAL_SPLITS]
    if not usual:
        return "classes" if tops else "flat"
    if len(usual) < len(tops):
        raise InputError(
            f"The input's top folders mix usual split names ({some(usual)}) with others "
            f"({some(top for top in tops if top not in usual)}). Say which they are with --layout splits or "
            "--layout classes, or leave some out with --exclude."
        )
    trained = set().union(*(names for top, names in classes.items() if top.lower() in ("train", "training")))
    for top, names in sorted(classes.items()):
        if trained and not names & trained:
            raise InputError(
                f"The folders in {top!r} ({some(sorted(names))}) share no class with the training split "
                f"({some(sorted(trained))}). If they are classes, pass --layout splits. Otherwise leave them out "
                "with --exclude, or give their labels with --labels."
            )
    return "splits"


def label_files(files: pa.Table, layout: Layout) -> pa.Table:
    """Fills in `labels` and `split`, and rejects the images that lie where the layout has no place for one."""
    place = functools.cache(functools.partial(_place, layout))
    labels, splits, loose = zip(*(place(key.rpartition(b"/")[0]) for key in files["key"].to_pylist()), strict=True)
    files = rowlib.with_columns(files, labels=labels, split=splits)
    if not any(loose):
        return files
    verdicts = zip(files["reason"].to_pylist(), files["detail"].to_pylist(), loose, strict=True)
    reasons, details = zip(
        *(("no_label", why) if why and reason != IGNORED else (reason, detail) for reason, detail, why in verdicts),
        strict=True,
    )
    return rowlib.with_columns(files, reason=reasons, detail=details)


def _place(layout: Layout, parent: bytes) -> _Place:
    path = [_name(part) for part in parent.split(b"/", 2)[:2]] if parent else []
    if layout.name == "flat":
        return _Place(split=TRAIN)
    if not path:
        return _Place(fault=f"it lies loose beside the folders of {layout.name}")
    if layout.name == "classes":
        return _Place(path[:1], TRAIN)
    if len(path) == 1 and path[0] in layout.labelled_splits:
        return _Place(fault="it lies loose beside the folders of classes")
    return _Place(path[1:] or None, split_named(path[0]))
