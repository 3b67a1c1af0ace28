"""The part of `ListImages` that gives listed files their labels and splits."""

import apache_beam as beam

from transforms.sources import folder_labels, table_labels
from transforms.sources.base import Source
from transforms.wiring import GroupRows, compact, singleton, summed, unpacking


def label_images(start: beam.PCollection, rows: beam.PCollection, source: Source) -> beam.PCollection:
    """Takes and gives tables of `rows.LISTED`. `start` is a collection of one element."""
    if source.label_table:
        rows = compact(_label_by_table(start, rows, source.label_table))
    if source.layout:
        rows = compact(_label_by_folders(start, rows, source.layout))
    return rows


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
