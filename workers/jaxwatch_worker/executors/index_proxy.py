"""Serves a read-only package index on a unix socket, which is all that untrusted code has of a network.

No part of a request is passed on but a project's name and a byte range. Pages are markup afresh, and their links
hold numbers in place of addresses, so a client can ask only for a file that the index has listed.
"""

import html
import os
import re
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name
from pypi_simple import DistributionPackage

from jaxwatch_clients.index_mirror import Mirror
from jaxwatch_clients.package_index import IndexUnreachable
from jaxwatch_core.model.base import Outage
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.redaction.credentials import Credentials
from jaxwatch_worker.executors.base import POLL_SECONDS

PORT = 29871  # on the container's own loopback, and below the ports that a test's servers are given
_ORIGIN = f"http://127.0.0.1:{PORT}"
_MOST_CONNECTIONS = 64  # each takes a thread and two descriptors of the worker's; more wait their turn
_PROJECT_PATH = re.compile(r"/simple/(?P<name>[A-Za-z0-9](?:[A-Za-z0-9._-]{0,200}[A-Za-z0-9])?)/?")
_LINKS_PATH = re.compile(r"/links/(?P<number>[0-9]+)/")
_FILE_PATH = re.compile(r"/files/(?P<number>[0-9]+)/[^/?]+?(?P<metadata>\.metadata)?")
_BYTE_RANGE = re.compile(r"bytes=[0-9]{0,18}-[0-9]{0,18}")
_REFUSAL = "Untrusted code can reach only the package index, and only to read it."


class IndexProxy:
    """Serves one attempt's sandbox from a background thread, until `close`.

    It makes `folder`, for its socket. Only the worker's user may be able to enter that folder's parent.
    """

    def __init__(self, folder: Path, indexes: Indexes, credentials: Credentials, log: Callable[[str], None]) -> None:
        self.indexes = indexes
        self.mirror = Mirror(indexes, credentials.needed_by(indexes.model_dump_json()), _MOST_CONNECTIONS)
        self.log = log
        self.outage: Outage | None = None
        self.pages: dict[str, str] = {}  # find-links pages, by number
        self.files: dict[str, DistributionPackage] = {}  # by number
        self._numbers: dict[str, str] = {}
        self._lock = threading.Lock()
        self.socket = folder / "socket"
        folder.mkdir()
        folder.chmod(0o755)  # a container's user may not be the worker's
        self._server = _Server(self)
        self.socket.chmod(0o666)
        threading.Thread(target=self._server.serve_forever, args=(POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def index_address(self) -> str:
        """The index's URL inside a container."""
        return f"{_ORIGIN}/simple"

    def take_outage(self) -> Outage | None:
        """Returns the index's latest outage since the last call, if it had one."""
        outage, self.outage = self.outage, None
        return outage

    def open_links(self, url: str) -> str:
        """Lets the container read a find-links page and its files. Returns the page's address there."""
        number = self._number_for(url)
        self.pages[number] = url
        return f"{_ORIGIN}/links/{number}/"

    def publish_page(self, files: Iterable[DistributionPackage]) -> bytes:
        """Opens these files to the container, and lists them as HTML, which every version of pip reads."""
        links = []
        for file in files:
            number = self._number_for(file.url)
            self.files[number] = file
            links.append(_link(file, f"/files/{number}/{quote(file.filename, safe='')}"))
        return "\n".join(["<!DOCTYPE html><html><body>", *links, "</body></html>"]).encode()

    def _number_for(self, url: str) -> str:
        with self._lock:
            return self._numbers.setdefault(url, str(len(self._numbers)))


def _best_digest(digests: Mapping[str, str] | None) -> str | None:
    """Returns one digest as `algorithm=value`, by SHA-256 if there is one."""
    if not digests:
        return None
    algorithm = "sha256" if "sha256" in digests else next(iter(digests))
    return f"{algorithm}={digests[algorithm]}"


def _link(file: DistributionPackage, path: str) -> str:
    """Returns the HTML link that offers a file at `path`, with the attributes that installers read."""
    digest = _best_digest(file.digests)
    attributes = {
        "href": f"{path}#{digest}" if digest else path,
        "data-requires-python": file.requires_python,
        "data-yanked": (file.yanked_reason or "") if file.is_yanked else None,
        "data-upload-time": file.upload_time.isoformat() if file.upload_time else None,
        "data-core-metadata": (_best_digest(file.metadata_digests) or "true") if file.has_metadata else None,
    }
    markup = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items() if value is not None)
    return f"<a {markup}>{html.escape(file.filename)}</a>"


class _Server(ThreadingUnixStreamServer):
    """Accepts no more than _MOST_CONNECTIONS at a time."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, proxy: IndexProxy) -> None:
        self.proxy = proxy
        self._free_connections = threading.Semaphore(_MOST_CONNECTIONS)
        # A socket's path may have only 107 bytes, and the temporary folder's can be longer.
        folder = os.open(proxy.socket.parent, os.O_RDONLY)
        try:
            super().__init__(f"/proc/self/fd/{folder}/{proxy.socket.name}", _Handler)
        finally:
            os.close(folder)

    def get_request(self) -> tuple[socket.socket, Any]:
        if not self._free_connections.acquire(timeout=POLL_SECONDS):
            raise BlockingIOError  # the server's loop will ask again, unless it is told to stop
        try:
            return super().get_request()
        except OSError:
            self._free_connections.release()
            raise

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        self._free_connections.release()


class _Handler(BaseHTTPRequestHandler):
    """Answers one request. The base class refuses every method but GET and HEAD."""

    server: _Server
    timeout = 300
    _has_begun_answer = False

    def handle(self) -> None:
        with suppress(OSError):  # uv hangs up once it has a wheel's metadata
            super().handle()

    def do_GET(self) -> None:
        proxy = self.server.proxy
        try:
            self._route(proxy)
        except IndexUnreachable as error:
            proxy.log(str(error))
            status = HTTPStatus.FORBIDDEN
            if isinstance(error, Outage):
                proxy.outage, status = error, HTTPStatus.BAD_GATEWAY
            if not self._has_begun_answer:
                self._send(status, "text/plain", b"The index gave no usable answer. The job's log says why.")

    do_HEAD = do_GET

    def _route(self, proxy: IndexProxy) -> None:
        """Answers a request for a project's page, a page of links or a file, and refuses any other."""
        project, links, file = (pattern.fullmatch(self.path) for pattern in (_PROJECT_PATH, _LINKS_PATH, _FILE_PATH))
        if project:
            files = proxy.mirror.project_page(canonicalize_name(project["name"]))
            self._send(HTTPStatus.OK if files else HTTPStatus.NOT_FOUND, "text/html", proxy.publish_page(files))
        elif links and links["number"] in proxy.pages:
            files = proxy.mirror.links_page(proxy.pages[links["number"]])
            self._send(HTTPStatus.OK, "text/html", proxy.publish_page(files))
        elif file and file["number"] in proxy.files:
            distribution = proxy.files[file["number"]]
            if file["metadata"]:
                self._send(HTTPStatus.OK, "text/plain", proxy.mirror.metadata(distribution))
            else:
                self._send_file(proxy.mirror, distribution)
        else:
            self._send(HTTPStatus.FORBIDDEN, "text/plain", _REFUSAL.encode())

    def _send_file(self, mirror: Mirror, file: DistributionPackage) -> None:
        byte_range = _BYTE_RANGE.fullmatch(self.headers.get("Range", ""))
        with mirror.open_download(file, byte_range[0] if byte_range else None) as download:
            headers = {"Content-Type": "application/octet-stream", **download.headers}
            self._answer(download.status, headers, download.chunks)

    def _send(self, status: int, content_type: str, body: bytes) -> None:
        headers = {"Content-Type": f"{content_type}; charset=utf-8", "Content-Length": str(len(body))}
        self._answer(status, headers, [body])

    def _answer(self, status: int, headers: Mapping[str, str], chunks: Iterable[bytes]) -> None:
        self._has_begun_answer = True
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if status == HTTPStatus.OK:
            self.send_header(
                "Cache-Control", "max-age=3600"
            )  # uv's cache goes with the attempt, and uv runs many times
        self.end_headers()
        if self.command == "GET":
            for chunk in chunks:
                self.wfile.write(chunk)

    def log_message(self, *_: object, **__: object) -> None:
        """Keeps what untrusted code sends out of the worker's own log."""
