"""What the listing holds, before any image is decoded."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from transforms.core import rows as rowlib
from transforms.core.rows import IGNORED
from transforms.core.totals import Rejects, Total, counter


@dataclass
class ListingSummary(Total):
    digest: int = 0  # a sum of the rows' hashes, which their order cannot change
    examples: Counter[str] = counter()  # by split
    labels: Counter[tuple[str, str]] = counter()  # by (split, class)
    unlabelled: Counter[str] = counter()  # by split
    ungrouped: int = 0
    rejected_labels: Counter[str] = counter()
    rejects: Rejects = field(default_factory=Rejects)
    ignored: Counter[str] = counter()  # by kind of file

    @classmethod
    def of(cls, listed: pa.Table) -> Self:
        found = rowlib.found(listed)
        usable, rejected = rowlib.usable(found), rowlib.left_out(found)
        listing = cls(
            digest=sum(rowlib.hashes(_identities(found)).tolist()),
            ungrouped=usable["group"].null_count,
            rejected_labels=Counter(rowlib.value_counts(pc.list_flatten(rejected["labels"]))),
            rejects=Rejects.of(rejected),
            ignored=Counter(rowlib.value_counts(listed["detail"].filter(pc.equal(listed["reason"], IGNORED)))),
        )
        for split, rows in rowlib.by_value(usable, "split"):
            listing.examples[split] = len(rows)
            listing.unlabelled[split] = rows["labels"].null_count
            counts = rowlib.value_counts(pc.list_flatten(rows["labels"]))
            listing.labels.update({(split, name): count for name, count in counts.items()})
        return listing

    @property
    def found(self) -> int:
        return self.examples.total() + self.rejects.count

    def classes(self) -> set[str]:
        return {name for _, name in self.labels} | set(self.rejected_labels)


def _identities(rows: pa.Table) -> list[bytes]:
    columns = [rows[name].cast(pa.string()) for name in ("size", "stamp", "split", "group", "reason")]
    texts = [column.cast(pa.binary()) for column in (*columns, pc.binary_join(rows["labels"], "\1"))]
    joined = pc.binary_join_element_wise(rows["key"], *texts, b"\0", null_handling="replace", null_replacement="\2")
    return list(joined.to_pylist())
