"""Turns GCS's failures into messages that give the service's reason and a remedy."""

import html
import re
from collections.abc import Iterator
from contextlib import contextmanager

import requests
import urllib3
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from transforms.errors import InputError, JobError, MissingFileError

LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."

_FAULTS = (exceptions.GoogleAPIError, InvalidResponse, DataCorruption, urllib3.exceptions.HTTPError, OSError)
_LACKS_PERMISSION = r"does not have storage\.|Permission .storage\."
# Found by the service's words, because a refused download has no reason code. The first that matches counts.
_REMEDIES = {
    r"serviceusage\.services\.use": "Grant the account roles/serviceusage.serviceUsageConsumer on the billing project.",
    r"requester pays": "Name the project that pays with --billing_project PROJECT (in Python, billing_project=).",
    r"project specified in your request is invalid|user project.* invalid": "Check --billing_project.",
    r"billing account": "Link that project to an open billing account.",
    r"has not been used in project|API .*(disabled|not enabled)": "Enable that API in that project.",
    r"retention|under active .*hold": "Wait until the object is released, or use a bucket with no retention or holds.",
    r"vpcServiceControls|organization's policy": "Run inside the VPC Service Controls perimeter, or have it opened.",
}


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except GoogleAuthError as error:
        raise InputError(f"Cannot {verb} {path} without working Google credentials ({error}). {LOG_IN}") from None
    except exceptions.NotFound:
        raise MissingFileError(f"Cannot {verb} {path}: it or its bucket does not exist. Check the path.") from None
    except (exceptions.BadRequest, exceptions.Forbidden, exceptions.Unauthorized) as error:
        raise JobError(f"Cannot {verb} {path}: {_refusal(verb, error)}") from None
    except _FAULTS as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, requests.exceptions.ContentDecodingError):
            raise JobError(
                f"Cannot {verb} {path}: its bytes are not what its Content-Encoding says. Upload it again without one."
            ) from None
        raise JobError(
            f"Cannot {verb} {path}: {cause}. Check the network and the quota, then run the same command again."
        ) from None


def _refusal(verb: str, error: exceptions.GoogleAPICallError) -> str:
    status, reason = int(error.code or 0), _reason(error)
    if status == 401:
        return f'not logged in (401). GCS says: "{reason}" {LOG_IN}'
    if re.search(_LACKS_PERMISSION, reason):
        role = "roles/storage.objectViewer" if verb in ("read", "list") else "roles/storage.objectUser"
        return f'permission denied ({status}). GCS says: "{reason}" Grant the account {role} on the bucket.'
    remedies = (remedy for words, remedy in _REMEDIES.items() if re.search(words, reason, re.IGNORECASE))
    return f'refused ({status}). GCS says: "{reason}" {next(remedies, "Mend that, then run the same command again.")}'


def _reason(error: exceptions.GoogleAPICallError) -> str:
    """Returns the service's words on one printable line. They come as JSON or, for a download, as escaped text."""
    if error.response is None:
        return str(error.message)
    try:
        words = str(error.response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        words = html.unescape(error.response.text)
    return "".join(filter(str.isprintable, " ".join(words.split())))[:1000]
