"""Settles each image's label and split apart, where tables or --label_pattern have a say.

Images that are alike to these rules are of one `Kind`. A `Survey` of all the kinds shows which splits
the tables speak for and which folders are classes, and `apply` decides.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa

from transforms.core import rows as rowlib
from transforms.core.rows import IGNORED, TRAIN
from transforms.core.totals import Total, counter
from transforms.errors import InputError, some
from transforms.sources import carried_cells, folder_labels, notes
from transforms.sources.folder_labels import USUAL_SPLITS, split_named
from transforms.sources.tables.model import CarriedColumn

NO_ROW = "image with no row in the table"
CLAIMED = pa.schema(  # a listed file with what its rows say; its `split` is null unless a row gives one
    [
        *rowlib.LISTED,
        ("named", pa.bool_()),  # some table has a row for it
        ("row_labels", pa.bool_()),  # that table has labels
        ("table_split", pa.string()),  # the split that the name of its table stands for
        ("clash", pa.string()),  # says so if its tables' names stand for different splits
    ]
)
_OLD_READING = "--split_column none keeps the earlier reading, which a nightly that was stored with it needs."

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class LabelRules:
    """The options that bear on labels and splits."""

    layout: str = "auto"
    pattern: str | None = None
    tables: int = 0
    has_lists: bool = False  # some table has no labels
    folder_splits: bool = True  # False with --split_column none
    generated: frozenset[str] = frozenset()  # the names that --splits makes, less those that --split_map renames
    pooled: frozenset[str] = frozenset({TRAIN})  # the source's splits that --splits divides
    keys_name_inputs: bool = False  # each key starts with the name of its --input
    carried: tuple[CarriedColumn, ...] = ()
    is_annotated: bool = False  # boxes or masks give the labels

    @property
    def is_lone_table(self) -> bool:
        """Only such a build can have been stored with the earlier reading, in which folders were never splits."""
        return self.tables == 1 and not self.has_lists and not self.pattern


class Kind(NamedTuple):
    """All that decides an image's split and the source of its label. Many images are of one kind."""

    folders: tuple[str, ...]  # its top folder, and the next where the top may be a split
    named: bool
    row_labels: bool
    matched: bool  # by the pattern
    row_split: str | None
    table_split: str | None


def _kinds(rows: pa.Table, rules: LabelRules) -> Iterator[tuple[Kind, str | None]]:
    """Yields each row's kind, and the class that the pattern finds in its key."""
    pattern = re.compile(rules.pattern) if rules.pattern else None
    columns = (rows[name].to_pylist() for name in ("key", "named", "row_labels", "split", "table_split"))
    for key, named, row_labels, split, table_split in zip(*columns, strict=True):
        match = pattern.search(unicodedata.normalize("NFC", rowlib.text(key))) if pattern else None
        found = (match[1] or "").strip() or None if match else None
        parent = key.rpartition(b"/")[0]
        first, _, rest = parent.partition(b"/")
        if rules.keys_name_inputs and rest and rowlib.text(first).lower() not in USUAL_SPLITS:
            parent = rest
        folders = folder_labels.telling_folders(parent, rules.layout)
        if row_labels:  # its folder is no class, and tables over very many folders must not make as many kinds
            folders = folders[:1] if folders and _is_split(folders[0], rules.layout) else ()
        yield Kind(folders, bool(named), bool(row_labels), bool(found), split, table_split), found


def _is_split(top: str, layout: str) -> bool:
    return layout == "splits" or (layout == "auto" and top.lower() in USUAL_SPLITS)


@dataclass
class Survey(Total):
    kinds: Counter[Kind] = counter()
    classes: Counter[str] = counter()  # those that rows and the pattern give

    @classmethod
    def of(cls, claimed: pa.Table, rules: LabelRules) -> Self:
        images = rowlib.found(claimed.filter(claimed["size"].is_valid()))  # a name without a file has no size
        survey = cls(classes=Counter(rowlib.value_counts(images["labels"].combine_chunks().flatten())))
        for (kind, found), count in Counter(_kinds(images, rules)).items():
            survey.kinds[kind] += count
            survey.classes.update([found] if found else [])
        return survey


class Fate(NamedTuple):
    """What becomes of the images of one kind."""

    split: str | None = None
    folder_class: str | None = None
    reason: str | None = None
    detail: str | None = None  # a note, when there is no reason
    by_table_name: bool = False


def settle(survey: Survey, rules: LabelRules) -> dict[Kind, Fate]:
    kinds = list(survey.kinds)
    if rules.pattern and kinds and not any(kind.matched for kind in kinds):
        raise InputError(
            f"--label_pattern {rules.pattern!r} finds a class in no image's key. A key is a path from --input, with "
            "its folders and extension. Correct the pattern, or leave it out."
        )
    tops = {kind: _top_split(kind, rules) for kind in kinds}
    if not rules.folder_splits or _keeps_old_reading(tops, rules):
        tops = dict.fromkeys(kinds)
    splits = {kind: kind.row_split or tops[kind] or kind.table_split or TRAIN for kind in kinds}
    listed = {name for kind in kinds if kind.named for name in (tops[kind], splits[kind])}
    spoken = {name for kind in kinds if kind.row_labels for name in (tops[kind], splits[kind]) if name}

    def is_member(kind: Kind) -> bool:
        is_in_own_split = tops[kind] is not None and tops[kind] not in listed
        return kind.named or not rules.tables or is_in_own_split or (kind.matched and not rules.has_lists)

    members = set(filter(is_member, kinds))
    open_to_folders = {kind: splits[kind] for kind in members if not kind.row_labels and splits[kind] not in spoken}
    places = _folder_places(open_to_folders, set(survey.classes), rules)
    patterned = {splits[kind] for kind in members if kind.matched}
    fates = dict.fromkeys(kinds, Fate(reason=IGNORED, detail=NO_ROW))
    for kind in members:
        place = places.get(kind, folder_labels.Place())
        fault = place.fault
        if not (place.labels or kind.row_labels or kind.matched) and splits[kind] in patterned:
            fault = "--label_pattern finds no class in its key"
        fates[kind] = Fate(
            split=splits[kind],
            folder_class=place.labels[0] if place.labels else None,
            reason="no_label" if fault else None,
            detail=fault or notes.joined([place.note, _correction(kind, tops[kind], rules)]),
            by_table_name=not (kind.row_split or tops[kind]),
        )
    return fates


def _top_split(kind: Kind, rules: LabelRules) -> str | None:
    return split_named(kind.folders[0]) if kind.folders and _is_split(kind.folders[0], rules.layout) else None


def _keeps_old_reading(tops: dict[Kind, str | None], rules: LabelRules) -> bool:
    """Tells whether --splits can only mean to divide all the table's images, whichever folder they lie in."""
    if not (rules.is_lone_table and rules.generated):
        return False
    by_folder = {top for kind, top in tops.items() if top and not kind.row_split}
    of_rows = {kind.row_split or top or TRAIN for kind, top in tops.items() if kind.named}
    return bool(by_folder & rules.generated - {TRAIN}) or not (of_rows | by_folder) & rules.pooled


def _folder_places(splits: dict[Kind, str], known: set[str], rules: LabelRules) -> dict[Kind, folder_labels.Place]:
    """Returns what the folders say of the images that nothing else labels. `known` are the classes of the others."""
    unlabelled = [kind for kind in splits if not kind.matched]
    has_target = any(column.is_target for column in rules.carried)
    if not unlabelled or rules.is_annotated or (has_target and not known and rules.layout == "auto"):
        return {}
    layout = folder_labels.settle_layout(
        folder_labels.FolderCounts(Counter(kind.folders for kind in splits)), rules.layout, known
    )
    places = {kind: folder_labels.place_of(layout, kind.folders) for kind in unlabelled}
    names = {name for kind in splits for name in folder_labels.place_of(layout, kind.folders).labels or ()}
    if rules.carried and len(names) == 1 and not known and rules.layout != "classes":  # it only holds the images
        return {}
    if not known or rules.layout != "auto":
        return places
    if not names or names & known:
        return places
    if (
        len(names) == 1 or has_target or (rules.tables and layout.name == "classes")
    ):  # such folders only hold the images
        return dict.fromkeys(places, folder_labels.Place())
    note = notes.warning(
        f"the folders give classes ({some(sorted(names))}) that no other image has ({some(sorted(known))}). "
        "Check that both name the classes alike."
    )
    return {kind: place._replace(note=note) if place.labels else place for kind, place in places.items()}


def _correction(kind: Kind, top: str | None, rules: LabelRules) -> str | None:
    if not rules.is_lone_table or not top or kind.row_split:
        return None
    if not kind.named:
        change = "though the table has no row there. Earlier releases ignored such images"
    elif top != TRAIN:
        change = f"not {TRAIN!r}, where earlier releases put all of a table's images"
    else:
        return None
    return notes.warning(f"the folder {kind.folders[0]!r} gives the split {top!r}, {change}. {_OLD_READING}")


def apply(claimed: pa.Table, rules: LabelRules, fates: dict[Kind, Fate]) -> pa.Table:
    """Takes a table of `CLAIMED`, and returns one of `rows.LISTED`."""
    changing = ["labels", "split", "reason", "detail", *(["key", "cells"] if rules.carried else [])]
    rows = claimed.select([*changing, "size", "clash"]).to_pylist()
    for row, (kind, found) in zip(rows, _kinds(claimed, rules), strict=True):
        if row["reason"] != IGNORED and row["size"] is not None:
            row |= _decide(row, kind, found, fates[kind])
        if rules.carried:
            row |= carried_cells.completed(row, rules.carried)
    columns = {name: [row[name] for row in rows] for name in changing}
    return rowlib.with_columns(claimed.select(rowlib.LISTED.names), **columns)


def _decide(row: Row, kind: Kind, found: str | None, fate: Fate) -> Row:
    if fate.reason == IGNORED:
        return {"reason": IGNORED, "detail": fate.detail}
    if row["reason"] in ("conflicting_rows", "no_split"):
        return {}
    if fate.reason:
        return {"reason": fate.reason, "detail": fate.detail}
    if row["clash"] and fate.by_table_name:
        return {"reason": "conflicting_rows", "detail": row["clash"]}
    name = found or fate.folder_class
    return {
        "labels": [name] if row["labels"] is None and name else row["labels"],
        "split": fate.split,
        "detail": row["detail"] if row["reason"] else notes.joined([row["detail"], fate.detail]),
    }
