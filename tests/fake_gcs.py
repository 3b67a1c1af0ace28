"""A small GCS on loopback with what the emulator lacks: preconditions, offsets, paging, delay and faults."""

import base64
import itertools
import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://localhost:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients that are killed hang up."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def send(self, status, body=None, headers=None, cut=False):
        body = {"error": {"code": status, "message": "refused"}} if body is None and status >= 400 else body
        data = json.dumps(body).encode() if isinstance(body, dict) else body or b""
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if cut else data)
        self.close_connection = cut


class FakeGcs(LoopbackServer):
    def __init__(self):
        super().__init__(_GcsHandler)
        self.objects = {}  # name: (data, generation)
        self.requests = []  # (verb, name)
        self.served = Counter()  # name: bytes of its content that were sent
        self.page_size, self.delay = 1000, 0
        self.fault = lambda verb, name: None  # gives a status, "drop", "cut", "garble", "lose_answer" or None
        self.lock, self.generations = threading.Lock(), itertools.count(1)

    def put(self, name, data):
        self.objects[name] = data, next(self.generations)

    def upload(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

    def files(self, prefix, suffix=""):
        names = [name for name in sorted(self.objects) if name.startswith(f"{prefix}/") and name.endswith(suffix)]
        return {name.removeprefix(f"{prefix}/"): self.objects[name][0] for name in names}


def _crc(data):
    return base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()


class _GcsHandler(Handler):
    def _route(self):
        url, body = urlsplit(self.path), self.body()
        self.query = dict(parse_qsl(url.query))
        bucket, listing, name = re.search(r"/b/([^/]+)(/o)?/?(.*)", url.path).groups()
        name = unquote(name)
        if self.command == "POST" and self.query["uploadType"] == "multipart":
            _, about, content, _ = body.split(body[: body.index(b"\r\n")])
            name, body = json.loads(about.partition(b"\r\n\r\n")[2])["name"], content.partition(b"\r\n\r\n")[2][:-2]
        elif self.command == "POST":
            return self.send(
                200, headers={"Location": f"{self.server.url}{url.path}/{json.loads(body)['name']}?{url.query}"}
            )
        if self.command == "GET":
            verb = (
                "download" if self.query.get("alt") == "media" else "stat" if name else "list" if listing else "bucket"
            )
        else:
            verb = "delete" if self.command == "DELETE" else "upload"
        self.server.requests.append((verb, name))
        time.sleep(self.server.delay)
        fault = self.server.fault(verb, name or self.query.get("prefix", "")) if bucket == "bucket" else 404
        if fault == "drop":
            self.close_connection = True
        elif isinstance(fault, int):
            self.send(fault)
        else:
            with self.server.lock:
                status, answer, headers = (*self._answer(verb, name, body), None)[:3]
                if verb == "download" and status < 300:
                    self.server.served[name] += len(answer)
            if fault == "garble":
                answer = bytes(len(answer))
            self.send(*((503,) if fault == "lose_answer" else (status, answer, headers)), cut=fault == "cut")

    do_GET = do_POST = do_PUT = do_DELETE = _route

    def _about(self, name):
        data, generation = self.server.objects[name]
        return {"name": name, "size": str(len(data)), "generation": str(generation), "crc32c": _crc(data)}

    def _answer(self, verb, name, body):
        if verb in ("list", "bucket"):
            return 200, self._list() if verb == "list" else {"name": "bucket"}
        data, generation = self.server.objects.get(name, (None, 0))
        if verb != "upload" and (data is None or int(self.query.get("generation", generation)) != generation):
            return 404, None
        if int(self.query.get("ifGenerationMatch", generation)) != generation:
            return 412, None
        if verb == "delete":
            del self.server.objects[name]
            return 204, b""
        if verb == "upload":
            self.server.put(name, body)
        if verb != "download":
            return 200, self._about(name)
        headers = {"x-goog-generation": generation, "x-goog-hash": f"crc32c={_crc(data)}"}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
            return 206, data[start : end + 1], {**headers, "Content-Range": f"bytes {start}-{end}/{len(data)}"}
        return 200, data, headers

    def _list(self):
        prefix, start, end = (self.query.get(name, "") for name in ("prefix", "startOffset", "endOffset"))
        names = {
            name for name in self.server.objects if name.startswith(prefix) and start <= name < (end or "\U0010ffff")
        }
        folders = set()
        if "delimiter" in self.query:
            folders = {name[: name.index("/", len(prefix)) + 1] for name in names if "/" in name[len(prefix) :]}
            names = {name for name in names if "/" not in name[len(prefix) :]}
        rest = sorted(name for name in names | folders if name > self.query.get("pageToken", ""))
        page = rest[: self.server.page_size]
        return {
            "items": [self._about(name) for name in page if name in names],
            "prefixes": [name for name in page if name in folders],
            **({"nextPageToken": page[-1]} if len(rest) > len(page) else {}),
        }
