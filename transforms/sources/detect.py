"""Recognising what --input is."""

import functools
from dataclasses import replace

from transforms import storage
from transforms.config.build import BuildConfig
from transforms.core import values
from transforms.errors import InputError, JobError, some
from transforms.sources import prepare_tfds
from transforms.sources.base import Source
from transforms.sources.classes import asked_classes, sort_classes
from transforms.sources.containers import recognise
from transforms.sources.containers.request import Request
from transforms.sources.files import require_outside
from transforms.sources.folders import FolderSource
from transforms.sources.labelled_files import TableSource
from transforms.sources.tables import TableOptions, inspect_table

_GLANCE = 1000  # entries of the top folder
_OWN_LABELS = "to an array or TFRecord source, which has its own labels and splits"


def open_source(config: BuildConfig) -> Source:
    """Looks at the input briefly, without listing it all. Raises `InputError` if it cannot be used."""
    try:
        classes = asked_classes(config.classes)
        source = _detect(config, classes)
        billing = storage.bill(config.billing_project, [source.root, config.labels])
        return replace(source, classes=classes or source.classes, billing=billing)
    except JobError as error:
        raise InputError(str(error)) from None


def _detect(config: BuildConfig, classes: tuple[str, ...]) -> Source:
    root = config.input
    if root.startswith(prepare_tfds.PREFIX):
        config.refuse(["layout", "labels"], _OWN_LABELS)  # before a download, which may take hours
        root = prepare_tfds.prepare(root.removeprefix(prepare_tfds.PREFIX))
        storage.bill(config.billing_project, [root])
    require_outside(config.output, root)
    if storage.is_inside(root, config.output):
        raise InputError(f"--input {root} is inside --output, where a build may delete it. Use another --output.")
    entries = storage.children(root, _GLANCE)
    file = None if entries else storage.stat(root)
    if not entries and not file:
        hint = " It is a literal path, never a glob." if "*" in root else ""
        raise InputError(f"--input {root} does not exist or is empty. Give a folder that holds images.{hint}")
    if source := _container(config, root, classes, file, entries):
        return source
    if file:
        raise InputError(
            f"--input {root} is a file, and not an array or TFRecord source. Give the folder of images; "
            "a table of labels is --labels."
        )
    config.refuse(["image_feature"], "to a folder of images")
    if config.labels:
        return _with_table(config, config.labels)
    config.refuse(["label_columns"], "to a folder of images without --labels")
    return FolderSource(root=root, output=config.output, exclude=tuple(config.exclude), layout=config.layout)


def _container(
    config: BuildConfig, root: str, classes: tuple[str, ...], file: storage.Entry | None, entries: list[storage.Entry]
) -> Source | None:
    labels = () if config.labels else values.names(config.label_columns or "")
    request = Request(
        root=root,
        is_file=file is not None,
        exclude=tuple(config.exclude),
        label=labels[0] if labels else None,
        image=config.image_feature,
        classes=classes,
        channels=config.channels,
        background=values.colour(config.background),
    )
    source = recognise.from_file(request, file) if file else recognise.from_folder(request, entries)
    if source:
        config.refuse(["layout", "labels"], _OWN_LABELS)
        if len(labels) > 1:
            raise InputError(f"--label_columns takes one name for an array or TFRecord source, not {some(labels)}.")
    return source


def _with_table(config: BuildConfig, path: str) -> TableSource:
    entry = storage.stat(path)
    if entry is None:
        raise InputError(f"--labels {path} is not a file. Give the path of a label table.")
    options = TableOptions(
        path_column=config.path_column,
        split_column=config.split_column,
        group_column=config.group_column,
        label_columns=values.names(config.label_columns or ""),
        label_separator=config.label_separator,
        label_values=config.label_values,
    )
    table = inspect_table(functools.partial(storage.open_read, path, entry.stamp), path, options)
    return TableSource(
        root=config.input,
        output=config.output,
        exclude=tuple(config.exclude),
        table_path=path,
        table_file=entry,
        table=table,
        multi_label=table.multi_label,
        classes=sort_classes(table.flag_classes),
    )
