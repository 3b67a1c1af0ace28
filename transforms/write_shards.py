"""Stage: write the shards and their index."""

from typing import Any

import apache_beam as beam

from transforms import offload
from transforms.logic import sharding
from transforms.logic.packing import order_cells
from transforms.wiring import GroupRows, Redistribute, Stage, one, unpacking


class WriteShards(Stage):
    """In: examples, as tables of `rows.PACKED`. Out: a `sharding.Shard` for each shard written."""

    def __init__(self, plan: beam.PCollection, outline: beam.PCollection) -> None:
        super().__init__()
        self._plan, self._outline = plan, outline

    def expand(self, examples: beam.PCollection) -> beam.PCollection:
        outline = one(self._outline)
        return (
            (examples,)
            | GroupRows(order_cells, one(self._plan))
            | beam.FlatMap(unpacking(sharding.cut_shards), outline)
            | Redistribute()
            | beam.FlatMap(_write, outline)
        )


def _write(task: tuple[Any, Any], outline: Any) -> Any:
    return offload.run(sharding.write_shards, task[1], outline)
