"""Connects to GCS, with one client for each process, and turns paths into that client's objects."""

import io
import os
import threading
from functools import cache
from typing import Any

import requests
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from transforms.errors import InputError
from transforms.storage.base import CONCURRENT_REQUESTS
from transforms.storage.billing import project_for
from transforms.storage.gcs_download import Downloader
from transforms.storage.gcs_faults import explained

# Both are kept by process id, because a forked child must use neither its parent's sockets nor its lock.
_CLIENTS: dict[tuple[int, str | None], storage.Client] = {}
_LOCKS: dict[int, threading.Lock] = {}
_downloader_of = cache(Downloader)


class _BlockwiseAdapter(requests.adapters.HTTPAdapter):
    """Sends a body in small blocks. A socket's timeout covers one whole send, so it then limits only a stall."""

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        if request.body and isinstance(request.body, bytes):
            body, request = io.BytesIO(request.body), request.copy()
            request.body = body  # type: ignore[assignment, unused-ignore]
        return super().send(request, *arguments, **options)


def client() -> storage.Client:
    process, emulator = key = os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST")
    with _LOCKS.setdefault(process, threading.Lock()):
        if key not in _CLIENTS:
            _CLIENTS[key] = _connect(emulator)
        return _CLIENTS[key]


def _connect(emulator: str | None) -> storage.Client:
    with explained("reach", "GCS"):
        made = storage.Client(project=None, credentials=AnonymousCredentials() if emulator else None)
    adapter = _BlockwiseAdapter(pool_maxsize=CONCURRENT_REQUESTS * (os.cpu_count() or 1))
    if not made._http.is_mtls:  # The library's own adapter holds the client certificate.
        for scheme in ("http://", "https://"):
            made._http.mount(scheme, adapter)
    return made


def downloader() -> Downloader:
    return _downloader_of(client())


def split(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    if not (bucket[:1].isalnum() and bucket[-1:].isalnum()):
        raise InputError(f"{path} does not name a bucket. Write gs://BUCKET/PATH.")
    return bucket, name


def bucket_named(name: str) -> Any:
    return client().bucket(name, user_project=project_for(name))


def blob_at(path: str, generation: int | None = None) -> Any:
    bucket, name = split(path)
    return bucket_named(bucket).blob(name, generation=generation)
