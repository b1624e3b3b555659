"""Lists and downloads the releases that a set of package indexes and find-links pages offers."""

import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pypi_simple
import requests
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage, Link, ProjectPage, PyPISimple, RepositoryPage
from requests.adapters import HTTPAdapter, Retry
from requests.exceptions import ChunkedEncodingError, RetryError

from jaxwatch_core.model.base import JaxwatchError, Outage, digest
from jaxwatch_core.model.lock import index_name
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.model.releases import Release, parse_version
from jaxwatch_core.redaction.credentials import Credentials, redact

TIMEOUT_SECONDS = 60
_IMPATIENT_SECONDS = 10
_PING_SECONDS = 5
_DOWN_SECONDS = 60  # before a server that did not answer is asked again
_PARALLEL_FETCHES = 8
_OUTAGES = (requests.ConnectionError, requests.Timeout, RetryError, ChunkedEncodingError)
_FilesByVersion = dict[Version, list[DistributionPackage]]


class IndexUnreachable(JaxwatchError):
    """An index gave no usable answer, which says nothing about what it holds."""


class _IndexOutage(IndexUnreachable, Outage):
    pass


def _local_path(url: str) -> Path | None:
    if url.startswith("file:"):
        return Path(url2pathname(urlsplit(url).path))
    return Path(url) if url.startswith("/") else None


class PackageIndex:
    """A client for all of a matrix's indexes together, which any thread may use.

    It fetches a package's releases only once, so they stay the same for as long as the object lives. A method that
    cannot read an index raises IndexUnreachable, which is also an Outage if the index may be back soon.

    A client that is not `patient` tries once and gives up within seconds, for a command that can do without it.
    """

    def __init__(self, indexes: Indexes, credentials: Credentials, patient: bool = True) -> None:
        self._timeout = TIMEOUT_SECONDS if patient else _IMPATIENT_SECONDS
        self._indexes = indexes
        self._credentials = credentials
        self._session = requests.Session()
        # The variable that uv reads. Without this, only the listings would distrust a company's own certificate.
        if Path(certificates := os.environ.get("SSL_CERT_FILE", "")).is_file():
            self._session.verify = certificates
        retries = Retry(total=3 if patient else 0, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retries, pool_maxsize=_PARALLEL_FETCHES))
        self._lock_by_package: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._releases: dict[str, list[Release]] = {}
        self._down_until: dict[str, float] = {}
        self._linked_files: list[DistributionPackage] | None = None

    def releases(self, name: str) -> Sequence[Release]:
        """Returns a package's releases, oldest first. A lock's name such as `build:setuptools` will do too."""
        name = index_name(name)
        with self._lock_by_package[name]:
            if name not in self._releases:
                self._releases[name] = [_release(version, files) for version, files in sorted(self.files(name).items())]
            return self._releases[name]

    @property
    def fetched_packages(self) -> list[str]:
        """The packages whose releases have been fetched so far."""
        return sorted(self._releases.copy())

    def prefetch(self, names: Sequence[str]) -> None:
        """Fetches the releases of several packages side by side, so that `releases` then answers at once."""
        with ThreadPoolExecutor(_PARALLEL_FETCHES) as pool:
            list(pool.map(self.releases, [name for name in names if name not in self._releases]))

    def files(self, name: str) -> _FilesByVersion:
        """Fetches a package's files: those of the first index that has it, of the find-links pages, and nightlies."""
        name = index_name(name)
        linked = self._files_in_links(name)
        if linked and self._indexes.prefers_links:
            files = _by_version(linked)
        else:
            files = _by_version(self._files_on_first_index(name) + linked)
        if self._indexes.nightly:
            # A nightly index may mirror releases too; only its development builds count.
            nightlies = _by_version(self._project_files(self._indexes.nightly, name))
            files |= {version: nightlies[version] for version in nightlies if version.is_devrelease}
        return files

    def download(self, file: DistributionPackage, target: Path) -> None:
        """Saves a file as `target`. A download is checked against the digests that the index lists for it."""
        with self._errors_for(file.url):
            if path := _local_path(file.url):
                shutil.copyfile(path, target)
            else:
                file.url = self._credentials.restore(file.url)
                client = PyPISimple(session=self._session)
                client.download_package(file, target, verify=bool(file.digests), timeout=TIMEOUT_SECONDS)

    def fetch(self, url: str) -> bytes:
        """Returns the content of a file that a requirement names by its URL."""
        with self._errors_for(url):
            if path := _local_path(url):
                return path.read_bytes()
            response = self._get(url, "*/*")
            response.raise_for_status()
            return response.content

    def is_up(self, url: str) -> bool:
        """Tells whether a server answers at this URL, be it with a refusal. A folder always counts as up."""
        if not url.startswith(("http:", "https:")):
            return True
        if time.monotonic() < self._down_until.get(url, 0):
            return False
        try:
            self._session.head(self._credentials.restore(url), timeout=_PING_SECONDS)
        except _OUTAGES:
            self._down_until[url] = time.monotonic() + _DOWN_SECONDS
            return False
        return True

    def _get(self, url: str, accept: str) -> requests.Response:
        return self._session.get(self._credentials.restore(url), timeout=self._timeout, headers={"Accept": accept})

    def _files_on_first_index(self, name: str) -> list[DistributionPackage]:
        for index in (*self._indexes.preferred, self._indexes.url):
            if files := self._project_files(index, name):
                return files
        return []

    def _project_files(self, index: str, name: str) -> list[DistributionPackage]:
        """Returns the files on one index's page for a package, or none if the index has no such page."""
        with self._errors_for(index):
            if folder := _local_path(index):
                page = folder / name / "index.html"
                if not page.exists():
                    return []
                return files_of_links(RepositoryPage.from_html(page.read_bytes(), page.as_uri()).links, name)
            response = self._get(f"{index.rstrip('/')}/{canonicalize_name(name)}/", pypi_simple.ACCEPT_JSON_PREFERRED)
            if response.status_code == HTTPStatus.NOT_FOUND:
                return []
            response.raise_for_status()
            if "html" in response.headers.get("content-type", "html"):
                return files_of_links(RepositoryPage.from_html(response.content, response.url).links, name)
            return ProjectPage.from_response(response, name).packages

    def _files_in_links(self, name: str) -> list[DistributionPackage]:
        if self._linked_files is None:
            # uv takes no upload times from these pages, so jaxwatch must not date a release by them either.
            links = [link for location in self._indexes.find_links for link in self._links_at(location)]
            self._linked_files = [replace(file, upload_time=None) for file in files_of_links(links)]
        return [file for file in self._linked_files if file.project and canonicalize_name(file.project) == name]

    def _links_at(self, location: str) -> list[Link]:
        """Returns the links of a find-links location: a folder, a local page or a page on the web."""
        with self._errors_for(location):
            path = _local_path(location)
            if path and path.is_dir():
                return [Link(file.name, file.as_uri(), {}) for file in path.iterdir()]
            if path:
                return RepositoryPage.from_html(path.read_bytes(), path.as_uri()).links
            response = self._get(location, "text/html")
            response.raise_for_status()
            return RepositoryPage.from_html(response.content, response.url).links

    @contextmanager
    def _errors_for(self, url: str) -> Iterator[None]:
        """Turns a failure to read this URL into IndexUnreachable, with no password in its message."""
        try:
            yield
        except (OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
            message = f"Cannot read the package index at {url}: {error}"
            error_type = _IndexOutage if isinstance(error, _OUTAGES) else IndexUnreachable
            raise error_type(redact(message, self._credentials.secrets)) from None


def files_of_links(links: Iterable[Link], project: str | None = None) -> list[DistributionPackage]:
    """Reads links as uv does: a file's name is in its address, not in the text, and `data-upload-time` counts."""
    files = []
    for link in links:
        filename = unquote(urlsplit(link.url).path.rpartition("/")[2])
        file = DistributionPackage.from_link(Link(filename, link.url, link.attrs), project)
        with suppress(ValueError):
            file.upload_time = _with_time_zone(datetime.fromisoformat(link.get_str_attrib("data-upload-time") or ""))
        files.append(file)
    return files


def _with_time_zone(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _by_version(files: list[DistributionPackage]) -> _FilesByVersion:
    grouped: _FilesByVersion = defaultdict(list)
    for file in files:
        if file.version and file.package_type in ("wheel", "sdist"):
            with suppress(InvalidVersion):  # listings hold versions that no resolver would take
                grouped[parse_version(file.version)].append(file)
    return dict(grouped)


def _release(version: Version, files: list[DistributionPackage]) -> Release:
    """Sums up one version's files. The release dates from its first file, and is yanked only if all of them are."""
    tags = set()
    for file in files:
        if file.package_type == "wheel":
            interpreters, abi = file.filename.split("-")[-3:-1]
            tags |= {f"{interpreter}-{abi}" for interpreter in interpreters.split(".")}
    hashes = [min(file.digests.values(), default="") for file in files]
    uploaded = min((file.upload_time for file in files if file.upload_time), default=None)
    return Release(
        version=str(version),
        uploaded=_with_time_zone(uploaded) if uploaded else None,
        yanked=all(file.is_yanked for file in files),
        requires_python=next((file.requires_python for file in files if file.requires_python), None),
        has_sdist=any(file.package_type == "sdist" for file in files),
        wheel_tags=tuple(sorted(tags)),
        content=digest(sorted(hashes)) if all(hashes) else "",
        size=max((file.size or 0 for file in files if file.package_type == "wheel"), default=0),
    )
