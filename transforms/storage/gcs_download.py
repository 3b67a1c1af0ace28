"""Downloads from GCS straight through the client's pool of connections.

A build makes one download an image, and the library spends most of each on work that never changes: it reads the
environment, and prepares a request and a trace. This sends the library's own request with that work done once.
"""

import base64
import io
import re
from functools import partial
from http import HTTPStatus
from urllib.parse import quote, urlencode

import google_crc32c
import requests
import urllib3
from google.api_core import exceptions
from google.auth.transport.requests import Request
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption

from transforms.storage.base import stored_gzipped
from transforms.storage.billing import project_for

_CRC = re.compile(r"crc32c=([^,\s]+)")


class Downloader:
    """Has the client's endpoint and credentials, and the proxy and CA bundle that its session would choose."""

    def __init__(self, client: storage.Client) -> None:
        self._session = client._http
        self._root = f"{client._connection.get_api_base_url_for_mtls()}/download/storage/v1/b/"
        self._request = requests.Request("GET", self._root).prepare()
        self._adapter = self._session.get_adapter(self._root)
        settings = self._session.merge_environment_settings(self._root, {}, None, None, None)
        verify, proxies, cert = settings["verify"], settings["proxies"], settings["cert"]
        self._pool = self._adapter.get_connection_with_tls_context(self._request, verify, proxies, cert)
        self._adapter.cert_verify(self._pool, self._root, verify, cert)
        self._target = self._adapter.request_url(self._request, proxies)
        self._headers = {"User-Agent": client._connection.user_agent.strip(), "Accept-Encoding": "gzip"}
        self._auth_request = Request()

    def get(
        self, bucket: str, name: str, generation: int | None, start: int, length: int | None, timeout: float
    ) -> bytes | None:
        """Makes one attempt at a range as it is stored, or at the whole object, unpacked if it is gzipped.

        None leaves the download to the library, which alone renews tokens and certificates and follows redirects.
        """
        credentials = self._session.credentials
        if self._session.is_mtls or not credentials.valid:
            return None
        address, headers = _address(bucket, name, generation), dict(self._headers)
        if ranged := bool(start) or length is not None:
            headers["Range"] = f"bytes={start}-{'' if length is None else start + length - 1}"
        credentials.before_request(partial(self._auth_request, timeout=timeout), "GET", self._root + address, headers)
        response = self._pool.urlopen(
            "GET",
            self._target + address,
            headers=headers,
            timeout=timeout,
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
            decode_content=False,
            enforce_content_length=True,
        )
        try:
            if response.status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                return _content(response, f"gs://{bucket}/{name}", ranged)
            refusal = self._adapter.build_response(self._request, response)
            message = f"GET {self._root}{address}: {refusal.text}"
            if response.status == HTTPStatus.UNAUTHORIZED or refusal.is_redirect:
                return None
            raise exceptions.from_http_status(response.status, message, response=refusal)
        finally:
            response.close()  # A connection that was read to its end is already back in the pool, and stays open.
            response.release_conn()


def _address(bucket: str, name: str, generation: int | None) -> str:
    address = f"{quote(bucket, safe='')}/o/{quote(name, safe='')}?alt=media"
    if generation is not None:
        address += f"&generation={generation:d}"
    if project := project_for(bucket):
        address += "&" + urlencode({"userProject": project})
    return address


def _content(response: urllib3.HTTPResponse, path: str, ranged: bool) -> bytes:
    encoding = response.headers.get("Content-Encoding", "")
    if ranged and encoding.lower() == "gzip":
        raise stored_gzipped(path)
    stored = response.read(decode_content=False)
    # The checksum is of the whole object as it is stored, so a part cannot be checked.
    if response.status == HTTPStatus.OK and (expected := _CRC.search(response.headers.get("X-Goog-Hash", ""))):
        actual = base64.b64encode(google_crc32c.value(stored).to_bytes(4)).decode()
        if actual != expected[1]:
            raise DataCorruption(response, f"Checksum mismatch: its CRC32C is {expected[1]}, but {actual} arrived")
    if ranged or not encoding:
        return stored
    try:
        return urllib3.HTTPResponse(io.BytesIO(stored), {"Content-Encoding": encoding}).data or b""
    except urllib3.exceptions.DecodeError as error:
        raise requests.exceptions.ContentDecodingError(error) from None
