"""Figures that are counted for each batch of rows and then added up, in any order."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.core import rows as rowlib

SAMPLE = 50


def counter() -> Any:
    return field(default_factory=Counter)


def sample() -> Any:
    return field(default_factory=list)


@dataclass
class Total:
    """Numbers and counters add up. A list is a sample: the smallest SAMPLE items stay."""

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        total = cls()
        for part in parts:
            for spec in fields(cls):
                mine, theirs = getattr(total, spec.name), getattr(part, spec.name)
                if isinstance(mine, Counter):
                    mine.update(theirs)
                elif isinstance(mine, list):
                    mine[:] = sorted(mine + theirs)[:SAMPLE]
                elif isinstance(mine, Total):
                    setattr(total, spec.name, mine.merged([mine, theirs]))
                else:
                    setattr(total, spec.name, mine + theirs)
        return total


@dataclass
class Rejects(Total):
    reasons: Counter[str] = counter()
    first: list[tuple[str, str, str]] = sample()  # key, reason, detail
    fresh: int = 0  # of them, those new since the last version

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        first = rows.take(pc.sort_indices(rows["key"])[:SAMPLE]).select(["key", "reason", "detail"]).to_pylist()
        return cls(
            Counter(rowlib.value_counts(rows["reason"])),
            [(rowlib.text(row["key"]), row["reason"], row["detail"]) for row in first],
            count_true(rows["fresh"]) if "fresh" in rows.column_names else 0,
        )

    @property
    def count(self) -> int:
        return self.reasons.total()

    def without(self, reasons: Sequence[str]) -> "Rejects":
        counts = Counter({reason: count for reason, count in self.reasons.items() if reason not in reasons})
        return Rejects(counts, [reject for reject in self.first if reject[1] not in reasons], self.fresh)


@dataclass
class ClassCounts(Total):
    labelled: int = 0  # examples that show a label, even an empty one
    present: Counter[Any] = counter()  # of them, those that have each class

    def binary_frequencies(self, classes: Sequence[Hashable]) -> np.ndarray:
        """Shape (classes, 2): [i, 0] is the examples without class i, and [i, 1] those with it."""
        counts = np.array([self.present[name] for name in classes], np.float64)
        return np.stack([self.labelled - counts, counts], axis=1)


def count_true(column: pa.ChunkedArray) -> int:
    return int(pc.sum(column, min_count=0).as_py())
