"""The formats by name. Each is imported only when it is asked for."""

from importlib import import_module

from transforms.dataset.exports.base import ExportFormat

_CLASSES = {
    "tfrecord": "TfRecord",
    "model_garden": "ModelGarden",
    "array_record": "ArrayRecord",
    "webdataset": "WebDataset",
    "parquet": "Parquet",
    "dali_index": "DaliIndex",
}


def format_class(name: str) -> type[ExportFormat]:
    """Returns the class of a format, which lies in the module of the format's name."""
    found: type[ExportFormat] = getattr(import_module(f"transforms.dataset.exports.{name}"), _CLASSES[name])
    return found
