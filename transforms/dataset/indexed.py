"""Random access to a dataset's examples."""

import hashlib
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, SupportsIndex

from transforms import storage
from transforms.core.features import Features
from transforms.dataset.blocks import Blocks
from transforms.dataset.decoding import item_decoder
from transforms.dataset.fields import Fields
from transforms.dataset.shard_files import Shard


@dataclass(repr=False, eq=False)
class IndexedExamples:
    """The examples of some splits, by number: a map-style dataset for PyTorch, and a data source for Grain."""

    _folder: str
    _shards: list[Shard]
    _features: Features
    _fields: Fields
    _transform: Callable[[Any], Any] | None
    _billing: storage.Billing | None

    def __post_init__(self) -> None:
        self._records = Blocks(self._folder, self._shards, 1)
        self._decode = item_decoder(self._features, self._fields)

    def __reduce__(self) -> tuple[Any, ...]:
        """The offsets that were loaded stay behind."""
        return IndexedExamples, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        """Grain restores a checkpoint only if this is the same, so it stands for the examples and not their folder."""
        digest = hashlib.sha256("".join(shard.index_sha256 for shard in self._shards).encode()).hexdigest()
        return f"IndexedExamples({len(self)} examples, fields={self._fields!r}, digest={digest[:16]!r})"

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, number: SupportsIndex) -> Any:
        return self._item(*self._records.read(self._position(number)))

    def __getitems__(self, numbers: Iterable[SupportsIndex]) -> list[Any]:
        """PyTorch asks for a whole batch through this, which lets the requests to GCS overlap."""
        return [self._item(record) for (record,) in self._records.read_all(map(self._position, numbers))]

    def __iter__(self) -> Iterator[Any]:
        """Without this, a loop would take an IndexError in the user's transform for the end of the examples."""
        return (self[number] for number in range(len(self)))

    def _position(self, number: SupportsIndex) -> int:
        position, length = operator.index(number), len(self)
        if not -length <= position < length:
            raise IndexError(f"There is no example {position} among {length}.")
        return position % length

    def _item(self, record: bytes) -> Any:
        item = self._decode(record)
        return item if self._transform is None else self._transform(item)
