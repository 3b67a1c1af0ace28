"""Chooses the storage of a path that leads through no archive."""

from transforms.storage.base import Backend
from transforms.storage.local import Local

_LOCAL = Local()


def backend(path: str) -> Backend:
    if not path.startswith("gs://"):
        return _LOCAL
    from transforms.storage import gcs

    return gcs.Gcs()
