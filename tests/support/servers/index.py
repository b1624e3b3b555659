"""A package index on loopback, with wheels made on the spot."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

from packaging.utils import canonicalize_name

TOOLS = ("pytest", "pluggy", "iniconfig", "packaging", "pygments", "pytest-xdist", "execnet", "flit-core", "setuptools")
LONG_AGO = "2015-01-01"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def make_wheel(name, version, files, requires=(), extras=(), tag="py3-none-any", urls=()):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = [f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {line}" for line in requires] + [f"Provides-Extra: {extra}" for extra in extras]
    fields += [f"Project-URL: {labelled}" for labelled in urls]
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    return f"{stem}-{tag}.whl", zipped(files | {record: "".join(f"{path},,\n" for path in [*files, record])})


@cache
def repacked(tool):
    """Returns the file name and content of a wheel, made from a distribution that is installed here."""
    found = metadata.distribution(tool)
    unwanted = ("__pycache__", "..", "/INSTALLER", "/REQUESTED", "/RECORD", "setuptools/tests/", ".exe")
    paths = [path for path in found.files if not any(part in str(path) for part in unwanted)]
    # Most of Pygments is lexers for other languages, which would be copied into every environment.
    paths = [
        path
        for path in paths
        if path.parent.name != "lexers" or path.stem in ("__init__", "_mapping", "python", "diff")
    ]
    files = {str(path): path.read_binary() for path in paths}
    record = next(name for name in files if name.count("/") == 1 and name.endswith("/METADATA")).replace(
        "METADATA", "RECORD"
    )
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    return f"{tool.replace('-', '_')}-{found.version}-py3-none-any.whl", zipped(files)


class Index:
    """Serves packages at `url`. It starts with pytest and the build tools, and `add` or `add_series` adds releases.

    Set `is_down` to make it answer 503. With a password, it accepts only the login "user" with that password.
    """

    def __init__(self, password=None):
        self.files = {}
        self.listings = {}
        self.is_down = False
        self.password = password
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        for tool in TOOLS:
            self.put(tool, *repacked(tool), LONG_AGO)

    def put(self, name, filename, content, uploaded, yanked=False, python=None):
        """Publishes a file that is already built."""
        self.files[filename] = content
        entry = {
            "filename": filename,
            "url": f"../../files/{filename}",
            "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
            "yanked": yanked,
            "requires-python": python,
        }
        if uploaded:
            entry["upload-time"] = uploaded if "T" in uploaded else f"{uploaded}T12:00:00Z"
        listing = self.listings.setdefault(canonicalize_name(name), [])
        listing[:] = [*(file for file in listing if file["filename"] != filename), entry]

    def add(self, name, version, code="", *, uploaded=LONG_AGO, yanked=False, python=None, files=None, **wheel):
        """Publishes a wheel whose module holds `code`. Other keywords, such as `requires`, go to `make_wheel`."""
        module = {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n{code}\n"}
        self.put(name, *make_wheel(name, version, module | (files or {}), **wheel), uploaded, yanked, python)

    def add_series(self, name, codes, year=2020, **options):
        """Publishes a release for each piece of code: 1.0, 1.1 and so on, a month apart."""
        for minor, code in enumerate(codes):
            self.add(name, f"1.{minor}", code, uploaded=f"{year + minor // 12}-{minor % 12 + 1:02}-01", **options)

    def add_sdist(self, name, version, files, uploaded=LONG_AGO):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for path, text in files.items():
                member = tarfile.TarInfo(f"{name}-{version}/{path}")
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
        self.put(name, f"{name}-{version}.tar.gz", buffer.getvalue(), uploaded)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, headers):
        login = f"Basic {base64.b64encode(f'user:{self.password}'.encode()).decode()}"
        _, area, name = path.rstrip("/").split("/", 2)
        if self.is_down:
            return 503, "text/plain", b""
        if self.password and headers.get("Authorization") != login:
            return 401, "text/plain", b""
        if area == "files" and name in self.files:
            return 200, "application/octet-stream", self.files[name]
        if name not in self.listings:
            return 404, "text/plain", b""
        if "json" not in headers.get("Accept", ""):
            links = "".join(
                f'<a href="{file["url"]}#sha256={file["hashes"]["sha256"]}">{file["filename"]}</a>'
                for file in self.listings[name]
            )
            return 200, "text/html", links.encode()
        page = {"meta": {"api-version": "1.0"}, "name": name, "files": self.listings[name]}
        return 200, "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()

    def _handler(index):
        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                status, kind, body = index._answer(self.path, self.headers)
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                return body

            def do_GET(self):
                with suppress(ConnectionError):  # uv hangs up once it has a wheel's metadata
                    self.wfile.write(self.do_HEAD())

            def log_message(self, *_):
                pass

        return Handler
