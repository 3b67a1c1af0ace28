"""Deletes many objects on GCS in one request."""

from collections.abc import Sequence
from http import HTTPStatus

from transforms.errors import ImageShardsError
from transforms.storage.base import Entry
from transforms.storage.gcs_client import blob_at, client
from transforms.storage.gcs_faults import explained

MOST_IN_BATCH = 100
_SETTLED = (HTTPStatus.OK, HTTPStatus.NO_CONTENT, HTTPStatus.NOT_FOUND, HTTPStatus.PRECONDITION_FAILED)


def try_deleting(folder: str, entries: Sequence[Entry]) -> Sequence[Entry]:
    """Makes one attempt to delete each object that still has its stamp, and returns those that may be left.

    The caller deletes those singly, which retries a passing fault and explains any other.
    """
    batch = client().batch(raise_exception=False)
    try:
        with explained("delete in", folder), batch:
            for entry in entries:
                blob_at(f"{folder}/{entry.name}").delete(if_generation_match=entry.stamp)
    except (ImageShardsError, ValueError):  # The second is the library's word for an answer that it cannot parse.
        return entries
    answers = zip(entries, batch._responses, strict=True)
    return [entry for entry, answer in answers if answer.status_code not in _SETTLED]
