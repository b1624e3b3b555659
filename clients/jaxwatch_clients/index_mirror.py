"""Reads an index on behalf of code that is not trusted, and gives it nothing but distributions."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urljoin, urlsplit

import pypi_simple
import requests
import urllib3
from packaging.utils import canonicalize_name
from pypi_simple import DistributionPackage
from requests.adapters import DEFAULT_POOLSIZE, HTTPAdapter

from jaxwatch_clients.package_index import TIMEOUT_SECONDS, PackageIndex, files_of_links
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.redaction.credentials import Credentials

_CHUNK_BYTES = 1 << 18
_ARCHIVE_SIGNATURES = (b"PK", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # zip, gzip, bzip2, xz, zstd
_CORE_METADATA = re.compile(rb"^Metadata-Version:", re.IGNORECASE | re.MULTILINE)
_HEADERS_PASSED_ON = ("Content-Length", "Content-Range", "Accept-Ranges")


@dataclass(frozen=True)
class Download:
    """A file, or a byte range of one, on its way from the index."""

    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]


class Mirror(PackageIndex):
    """The client behind the worker's index proxy.

    It follows the index's links and redirects, which may lead to any host, so it checks that what it finds there is a
    distribution. Each method raises IndexUnreachable, which is also an Outage if the index may be back soon.
    """

    def __init__(self, indexes: Indexes, credentials: Credentials, most_connections: int) -> None:
        super().__init__(indexes, credentials)
        for adapter in self._session.adapters.values():
            assert isinstance(adapter, HTTPAdapter)
            adapter.init_poolmanager(DEFAULT_POOLSIZE, most_connections)
        self._session.hooks["response"].append(_refuse_stray_redirect)
        self._known_archives: set[str] = set()

    def project_page(self, name: str) -> list[DistributionPackage]:
        """Returns a project's wheels and sdists on the matrix's main index."""
        return _distributions(self._project_files(self._indexes.url, name))

    def links_page(self, url: str) -> list[DistributionPackage]:
        """Returns the wheels and sdists on a find-links page."""
        return _distributions(files_of_links(self._links_at(url)))

    def metadata(self, file: DistributionPackage) -> bytes:
        """Returns a wheel's METADATA, which an index may serve beside the wheel."""
        with self._errors_for(file.url):
            response = self._get(file.metadata_url, "*/*")
            response.raise_for_status()
            if not _CORE_METADATA.search(response.content):
                raise ValueError(f"{file.filename} has something else in place of its metadata")
            return response.content

    @contextmanager
    def open_download(self, file: DistributionPackage, byte_range: str | None) -> Iterator[Download]:
        """Starts to download a file, or the range of its bytes that an HTTP Range header gives.

        It gives the whole file in place of a range, until the file's first bytes have shown that it is an archive.
        """
        headers = {"Accept-Encoding": "identity"}
        if byte_range and file.url in self._known_archives:
            headers["Range"] = byte_range
        with self._errors_for(file.url):
            url = self._credentials.restore(file.url)
            response = self._session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
        with response:
            with self._errors_for(file.url):
                response.raise_for_status()
                first_chunk = _read_chunk(response)
                is_part = "Range" in headers and response.status_code == HTTPStatus.PARTIAL_CONTENT
                if not is_part and not first_chunk.startswith(_ARCHIVE_SIGNATURES):
                    raise ValueError(f"{file.filename} is not an archive")
            self._known_archives.add(file.url)
            passed_on = {name: response.headers[name] for name in _HEADERS_PASSED_ON if name in response.headers}
            yield Download(response.status_code, passed_on, self._chunks(file, response, first_chunk))

    def _chunks(self, file: DistributionPackage, response: requests.Response, chunk: bytes) -> Iterator[bytes]:
        while chunk:
            yield chunk
            with self._errors_for(file.url):
                chunk = _read_chunk(response)


def _read_chunk(response: requests.Response) -> bytes:
    try:
        # Not decoded, since some servers call a .tar.gz's own compression its Content-Encoding.
        return response.raw.read(_CHUNK_BYTES, decode_content=False)
    except urllib3.exceptions.HTTPError as error:
        raise requests.ConnectionError(error) from None


def _distributions(files: list[DistributionPackage]) -> list[DistributionPackage]:
    return [
        file
        for file in files
        if file.package_type in ("wheel", "sdist") and urlsplit(file.url).scheme in ("http", "https")
    ]


def _refuse_stray_redirect(response: requests.Response, **_: object) -> None:
    """Lets a project's page redirect only to another page of that project, since untrusted code chooses the name."""
    if response.is_redirect and response.request.headers.get("Accept") == pypi_simple.ACCEPT_JSON_PREFERRED:
        target = urljoin(response.url, response.headers["Location"])
        if _project_of(target) != _project_of(response.url):
            response.close()
            raise ValueError("it redirects to something else than the project's page")


def _project_of(url: str) -> str:
    path = re.sub(r"/(index\.\w+)?$", "", urlsplit(url).path)
    return canonicalize_name(path.rpartition("/")[2])
