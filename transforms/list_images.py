"""Stage: list the source's images, with their labels and splits."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from transforms import storage
from transforms.sources import folders, labelled_files
from transforms.sources.base import ContainerSource, Source
from transforms.sources.files import FileSource
from transforms.wiring import GroupRows, Stage, compact, singleton, summed, unpacking

_SCAN_BUDGETS = (10_000, 50_000, None)  # the files that a task of each round lists before it hands on the rest


class ListImages(Stage):
    """Out: tables of `rows.LISTED`, with a row for every file. Those left out have a `reason`."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        source, start = self._source, begin | beam.Impulse()
        if isinstance(source, ContainerSource):
            return compact(_list_containers(start, source))
        if isinstance(source, labelled_files.TableSource):
            return compact(_label_by_table(start, _list_files(start, source), source))
        assert isinstance(source, folders.FolderSource)
        return compact(_label_by_folders(start, _list_files(start, source), source.layout))


def _list_containers(start: beam.PCollection, source: ContainerSource) -> beam.PCollection:
    parts = start | "Parts" >> beam.FlatMap(lambda _: source.parts()) | beam.Reshuffle()
    return parts | "List" >> beam.FlatMap(lambda part: source.list_part(part))


def _list_files(start: beam.PCollection, source: FileSource) -> beam.PCollection:
    if not storage.is_remote(source.root):
        return compact(start | "Scan" >> beam.FlatMap(lambda _: source.scan((), None)))
    tasks, files = start | "Whole" >> beam.Map(lambda _: ()), []
    for number, budget in enumerate(_SCAN_BUDGETS):
        tasks = tasks | f"Spread{number}" >> beam.Reshuffle() if number else tasks
        found = tasks | f"Scan{number}" >> beam.FlatMap(_scan, source, budget).with_outputs("tasks", main="files")
        files.append(compact(found.files))
        tasks = found.tasks
    return compact(files | beam.Flatten())


def _scan(task: storage.ScanTask, source: FileSource, budget: int | None) -> Iterator[Any]:
    for item in source.scan(task, budget):
        yield item if isinstance(item, pa.Table) else beam.pvalue.TaggedOutput("tasks", item)


def _label_by_table(
    start: beam.PCollection, files: beam.PCollection, source: labelled_files.TableSource
) -> beam.PCollection:
    count = files | beam.Map(len) | beam.CombineGlobally(sum).without_defaults()
    table = compact(start | "ReadTable" >> beam.FlatMap(lambda _: source.read_rows()))
    cells = (files, table) | GroupRows(labelled_files.cells, source, singleton(count, 0))
    return cells | beam.Map(unpacking(labelled_files.match), source)


def _label_by_folders(start: beam.PCollection, files: beam.PCollection, asked: str) -> beam.PCollection:
    found = summed(files | "FindFolders" >> beam.Map(folders.Folders.of, asked), folders.Folders)
    layout = start | "SettleLayout" >> beam.Map(lambda _, seen: folders.settle_layout(seen, asked), found)
    return files | beam.Map(folders.label_files, singleton(layout))
