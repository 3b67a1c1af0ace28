"""What a version takes from the last one: encoded images, splits, and a baseline for its changes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms import storage
from transforms.core import rows as rowlib
from transforms.core.totals import Total
from transforms.dataset import index
from transforms.dataset import manifest as manifests
from transforms.images.options import Rejected
from transforms.planning.plan import Plan

DUPLICATE = "duplicate"  # the reason of a row that --duplicates drop left out
NO_ROWS = index.EARLIER.empty_table()
_PLACE = ("file", "start", "length", "crc")


@dataclass
class Changes(Total):
    """Examples, against the last version's. Those that are `kept` have the bytes of one of its examples."""

    kept: int = 0
    renamed: int = 0  # of those kept
    relabelled: int = 0  # of those kept
    edited: int = 0  # new bytes under an old key

    def summary(self, before: int, now: int) -> dict[str, int]:
        edited = min(self.edited, before - self.kept)
        return {
            "added": now - self.kept - edited,
            "removed": before - self.kept - edited,
            "edited": edited,
            "relabelled": self.relabelled,
            "renamed": self.renamed,
        }


def index_files(plan: Plan) -> Iterator[str | None]:
    """The last version's shards, and None for the images that it left out."""
    if plan.last:
        manifest = manifests.find_dataset(storage.join(plan.claim.root, plan.last.name))[1]
        yield from (shard["path"] for shard in manifests.shards(manifest))
        if plan.last.has_our_pixels:
            yield None


def read_earlier(shard: str | None, plan: Plan) -> pa.Table:
    assert plan.last
    name = manifests.index_name(shard) if shard else manifests.LEFT_OUT
    rows = index.earlier_rows(storage.join(plan.claim.root, plan.last.name, name))
    file = f"{plan.last.name}/{shard}" if shard else pa.nulls(len(rows), pa.string())
    return rowlib.with_columns(rows, file=file, order=rowlib.hashes(rows["key"].to_pylist(), plan.seed))


def recall_by_key(rows: pa.Table, earlier: pa.Table, plan: Plan) -> pa.Table:
    """Notes each key's last split, and gives an unchanged file the result of its last decoding."""
    assert plan.last
    old = earlier.take(pc.index_in(rows["key"], earlier["key"].combine_chunks()))
    same = pc.and_(pc.equal(rows["size"], old["size"]), pc.equal(rows["stamp"], old["stamp"]))
    unchanged = pc.or_kleene(same, pc.and_(rows["stamp"].is_null(), old["key"].is_valid())).fill_null(False)
    last_split = pc.if_else(old["reason"].is_null(), old["split"], None)
    rows = rowlib.with_columns(rows, fresh=pc.invert(unchanged), last_split=last_split)
    if not plan.last.has_our_pixels:
        return rows
    # A reason that the listing gave, such as conflicting rows, may be gone although the file is unchanged.
    decoded = pc.or_(old["hash"].is_valid(), pc.is_in(old["reason"], pa.array(Rejected.REASONS)))
    reuse = pc.and_(pc.and_(unchanged, decoded), rows["reason"].is_null())
    dropped = pc.equal(old["reason"], DUPLICATE).fill_null(False)
    old = rowlib.with_columns(old, **{name: pc.if_else(dropped, None, old[name]) for name in ("reason", "detail")})
    recalled = {name: pc.if_else(reuse, old[name], rows[name]) for name in rowlib.DECODED.names}
    return rowlib.with_columns(rows, **recalled, reused=reuse)


def recall_by_content(rows: pa.Table, earlier: pa.Table) -> pa.Table:
    """A renamed image gets its last split, and a copy that was dropped gets the stored bytes of its twin."""
    earlier = earlier.sort_by("key")
    twin = earlier.take(pc.index_in(rows["hash"], earlier["hash"].combine_chunks()))
    itself = earlier.take(pc.index_in(_identity(rows), _identity(earlier).combine_chunks()))
    place = {name: pc.if_else(rows["file"].is_null(), twin[name], rows[name]) for name in _PLACE}
    return rowlib.with_columns(
        rows, **place, last_split=pc.coalesce(itself["split"], twin["split"], rows["last_split"])
    )


def _identity(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["hash"].cast(pa.binary()), rows["key"], b"")


def compare(rows: pa.Table, earlier: pa.Table) -> Changes:
    """Pairs the examples of one content cell with the last version's: by key and bytes, then by bytes alone."""
    labels, old_labels = rowlib.label_hashes(rows), rowlib.array(earlier["label_hash"])
    partner = rowlib.array(pc.index_in(_identity(rows), _identity(earlier).combine_chunks()).fill_null(-1))
    same = partner >= 0
    changes = Changes(kept=int(same.sum()), relabelled=int((labels[same] != old_labels[partner[same]]).sum()))
    unpaired: dict[bytes, list[int]] = defaultdict(list)
    for at in np.setdiff1d(np.arange(len(earlier)), partner[same]).tolist():
        unpaired[earlier["hash"][at].as_py()].append(int(old_labels[at]))
    known = set(earlier["hash"].to_pylist())
    others = rows.filter(~same).select(["hash", "last_split"]).to_pylist()
    for row, label in zip(others, labels[~same].tolist(), strict=True):
        if waiting := unpaired.get(row["hash"]):
            changes.kept += 1
            changes.renamed += label in waiting
            changes.relabelled += label not in waiting
            waiting.remove(label if label in waiting else min(waiting))
        elif row["last_split"] is not None and row["hash"] not in known:
            changes.edited += 1
    return changes
