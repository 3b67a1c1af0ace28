"""The first stage of a build, which lists the source's images with their labels and splits."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from transforms.sources import folder_labels, table_labels
from transforms.sources.base import Source
from transforms.wiring import GroupRows, Stage, compact, singleton, summed, unpacking


class ListImages(Stage):
    """Gives tables of `rows.LISTED`, with a row for every file. The row of a file that is left out has a `reason`."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        source, start = self._source, begin | beam.Impulse()
        rows = _list(start, source)
        if source.label_table:
            rows = compact(_label_by_table(start, rows, source.label_table))
        if source.layout:
            rows = compact(_label_by_folders(start, rows, source.layout))
        return rows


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


def _label_by_table(
    start: beam.PCollection, files: beam.PCollection, table: table_labels.LabelTable
) -> beam.PCollection:
    count = files | beam.Map(len) | beam.CombineGlobally(sum).without_defaults()
    table_rows = compact(start | "ReadTable" >> beam.FlatMap(lambda _: table.read_rows()))
    cells = (files, table_rows) | GroupRows(table_labels.cells, table, singleton(count, 0))
    return cells | beam.Map(unpacking(table_labels.match), table)


def _label_by_folders(start: beam.PCollection, files: beam.PCollection, asked: str) -> beam.PCollection:
    found = summed(files | "FindFolders" >> beam.Map(folder_labels.FolderCounts.of, asked), folder_labels.FolderCounts)
    layout = start | "SettleLayout" >> beam.Map(lambda _, seen: folder_labels.settle_layout(seen, asked), found)
    return files | beam.Map(folder_labels.label_files, singleton(layout))
