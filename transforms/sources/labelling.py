"""Settles where a source's labels come from: itself, its folders or tables."""

import functools
from dataclasses import replace

from transforms import storage
from transforms.config.build import BuildConfig
from transforms.core import values
from transforms.errors import InputError, some
from transforms.sources.base import Source
from transforms.sources.classes import sort_classes
from transforms.sources.files import Exclusions
from transforms.sources.table_labels import LabelTable
from transforms.sources.tables import TableOptions, inspect_table

OWN_LABELS = "to an array or TFRecord source, which has its own labels and splits"


def with_labels(source: Source, config: BuildConfig) -> Source:
    """Settles where the labels come from, and refuses the options that do not apply there."""
    if source.labels_itself:
        config.refuse(["layout", "labels"], OWN_LABELS)
        if len(labels := values.names(config.label_columns or "")) > 1:
            raise InputError(f"--label_columns takes one name for an array or TFRecord source, not {some(labels)}.")
        return source
    config.refuse(["image_feature"], "to a folder of images")
    if config.labels:
        return _with_table(source, config, config.label_tables[0])
    config.refuse(["label_columns"], "to a folder of images without --labels")
    return replace(source, layout=config.layout)


def _with_table(source: Source, config: BuildConfig, path: str) -> Source:
    entry = storage.stat(path)
    if entry is None:
        raise InputError(f"--labels {path} is not a file. Give the path of a label table.")
    options = TableOptions(
        path_column=config.path_column,
        split_column=config.split_column,
        group_column=config.splitting.group_column,
        label_columns=values.names(config.label_columns or ""),
        label_separator=config.label_separator,
        label_values=config.label_values,
    )
    opener = functools.partial(storage.open_read, path, entry.stamp)
    table = inspect_table(opener, path, options)
    exclusions = Exclusions(source.root, tuple(config.exclude))
    label_table = LabelTable(open=opener, size=entry.size, table=table, root=source.root, exclusions=exclusions)
    return replace(
        source, label_table=label_table, multi_label=table.multi_label, classes=sort_classes(table.flag_classes)
    )
