"""Turns the options of a build into its source. No other module of this package sees the whole config."""

import functools
from dataclasses import replace

from transforms import storage
from transforms.config.build import BuildConfig
from transforms.core import values
from transforms.errors import InputError, JobError, some
from transforms.sources import prepare_tfds, recognise
from transforms.sources.base import Source
from transforms.sources.classes import asked_classes, sort_classes
from transforms.sources.containers.request import Request
from transforms.sources.files import Exclusions
from transforms.sources.folders import FolderSource, require_outside
from transforms.sources.table_labels import LabelTable
from transforms.sources.tables import TableOptions, inspect_table

_FIRST_LOOK = 1000  # entries of the top folder
_OWN_LABELS = "to an array or TFRecord source, which has its own labels and splits"


def open_source(config: BuildConfig) -> Source:
    """Looks at the input briefly, without listing it all. Raises `InputError` if it cannot be used."""
    try:
        classes = asked_classes(config.classes)
        source = _with_labels(_open(config, classes), config)
        billing = storage.bill(config.billing_project, [source.root, config.labels])
        return replace(source, classes=classes or source.classes, billing=billing)
    except JobError as error:
        raise InputError(str(error)) from None


def _open(config: BuildConfig, classes: tuple[str, ...]) -> Source:
    """Returns what lists and reads the input's images, whether or not it has labels for them."""
    root = config.input
    if root.startswith(prepare_tfds.PREFIX):
        config.refuse(["layout", "labels"], _OWN_LABELS)  # before a download, which may take hours
        root = prepare_tfds.prepare(root.removeprefix(prepare_tfds.PREFIX))
        storage.bill(config.billing_project, [root])
    require_outside(config.output, root)
    if storage.is_inside(root, config.output):
        raise InputError(f"--input {root} is inside --output, where a build may delete it. Use another --output.")
    entries = storage.children(root, _FIRST_LOOK)
    file = None if entries else storage.stat(root)
    if not entries and not file:
        hint = " It is a literal path, never a glob." if "*" in root else ""
        raise InputError(f"--input {root} does not exist or is empty. Give a folder that holds images.{hint}")
    labels = () if config.labels else values.names(config.label_columns or "")
    request = Request(
        root=root,
        is_file=file is not None,
        exclusions=Exclusions(root, tuple(config.exclude)),
        label=labels[0] if labels else None,
        image=config.image_feature,
        classes=classes,
        channels=config.channels,
        background=values.colour(config.background),
    )
    source = recognise.from_file(request, file) if file else recognise.from_folder(request, entries)
    if file and not source:
        raise InputError(
            f"--input {root} is a file, and not an array or TFRecord source. Give the folder of images; "
            "a table of labels is --labels."
        )
    used = request.used_globs if source else set()  # a container's file that is left out whole may get no row
    unproven = Exclusions(root, tuple(glob for glob in dict.fromkeys(config.exclude) if glob not in used))
    source = source or FolderSource(root=root, output=config.output, exclusions=request.exclusions)
    return replace(source, unproven_exclusions=unproven)


def _with_labels(source: Source, config: BuildConfig) -> Source:
    """Settles where the labels come from, and refuses the options that do not apply there."""
    if source.labels_itself:
        config.refuse(["layout", "labels"], _OWN_LABELS)
        if len(labels := values.names(config.label_columns or "")) > 1:
            raise InputError(f"--label_columns takes one name for an array or TFRecord source, not {some(labels)}.")
        return source
    config.refuse(["image_feature"], "to a folder of images")
    if config.labels:
        return _with_table(source, config, config.labels)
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
