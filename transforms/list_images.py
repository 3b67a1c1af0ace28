"""The first stage of a build, which lists the source's images with their labels and splits."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from transforms.label_images import label_images
from transforms.sources.base import Source
from transforms.wiring import Stage, compact


class ListImages(Stage):
    """Gives tables of `rows.LISTED`, with a row for every file. The row of a file that is left out has a `reason`."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        source, start = self._source, begin | beam.Impulse()
        return label_images(start, _list(start, source), source)


def _list(start: beam.PCollection, source: Source) -> beam.PCollection:
    """Scans in rounds. The tasks that one round hands on are spread over the workers for the next."""
    tasks, listed = start | "Whole" >> beam.Map(lambda _: ()), []
    for number, budget in enumerate(source.scan_budgets()):
        tasks = tasks | f"Spread{number}" >> beam.Reshuffle() if number else tasks
        found = tasks | f"Scan{number}" >> beam.FlatMap(_scan, source, budget).with_outputs("tasks", main="rows")
        if budget != 0:
            listed.append(compact(found.rows))
        tasks = found.tasks
    return listed[0] if len(listed) == 1 else compact(listed | beam.Flatten())


def _scan(task: Any, source: Source, budget: int | None) -> Iterator[Any]:
    for item in source.scan(task, budget):
        yield item if isinstance(item, pa.Table) else beam.pvalue.TaggedOutput("tasks", item)
