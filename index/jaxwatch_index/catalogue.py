"""The releases that a set of indexes offers. Each listing is fetched once, so one catalogue gives one view."""

import shutil
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pypi_simple
import requests
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage, Link, ProjectPage, PyPISimple, RepositoryPage
from requests.adapters import HTTPAdapter, Retry

from jaxwatch_core.base import JaxwatchError
from jaxwatch_core.credentials import Credentials, redact
from jaxwatch_core.recipe import Indexes
from jaxwatch_core.releases import Release, parse_version

_TIMEOUT = 60
_PARALLEL_FETCHES = 8
_Files = dict[Version, list[DistributionPackage]]


class IndexUnreachable(JaxwatchError):
    """An index gave no usable answer, which says nothing about what it holds."""


def _local_path(url: str) -> Path | None:
    if url.startswith("file:"):
        return Path(url2pathname(urlsplit(url).path))
    return Path(url) if url.startswith("/") else None


class Catalogue:
    def __init__(self, indexes: Indexes, credentials: Credentials) -> None:
        self._indexes = indexes
        self._credentials = credentials
        self._session = requests.Session()
        retries = Retry(total=3, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retries, pool_maxsize=_PARALLEL_FETCHES))
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._releases: dict[str, list[Release]] = {}
        self._linked: list[DistributionPackage] | None = None

    def releases(self, name: str) -> Sequence[Release]:
        with self._locks[name]:
            if name not in self._releases:
                self._releases[name] = [_release(version, files) for version, files in sorted(self.files(name).items())]
            return self._releases[name]

    def prefetch(self, names: Sequence[str]) -> None:
        with ThreadPoolExecutor(_PARALLEL_FETCHES) as pool:
            list(pool.map(self.releases, [name for name in names if name not in self._releases]))

    def files(self, name: str) -> _Files:
        files = _by_version(self._listed(self._indexes.url, name) + self._found_in_links(name))
        if self._indexes.nightly:
            # A nightly index may mirror releases too; only its development builds count.
            builds = _by_version(self._listed(self._indexes.nightly, name))
            files |= {version: found for version, found in builds.items() if version.is_devrelease}
        return files

    def download(self, file: DistributionPackage, target: Path) -> None:
        with self._reaching(file.url):
            if path := _local_path(file.url):
                shutil.copyfile(path, target)
            else:
                file.url = self._credentials.restore(file.url)
                client = PyPISimple(session=self._session)
                client.download_package(file, target, verify=bool(file.digests), timeout=_TIMEOUT)

    def _listed(self, index: str, name: str) -> list[DistributionPackage]:
        with self._reaching(index), suppress(pypi_simple.NoSuchProjectError):
            if folder := _local_path(index):
                page = folder / name / "index.html"
                return ProjectPage.from_html(name, page.read_bytes(), page.as_uri()).packages if page.exists() else []
            client = PyPISimple(self._credentials.restore(index), session=self._session)
            return client.get_project_page(name, timeout=_TIMEOUT).packages
        return []

    def _found_in_links(self, name: str) -> list[DistributionPackage]:
        if self._linked is None:
            links = [link for location in self._indexes.find_links for link in self._links(location)]
            self._linked = [DistributionPackage.from_link(link) for link in links]
        return [file for file in self._linked if file.project and canonicalize_name(file.project) == name]

    def _links(self, location: str) -> list[Link]:
        with self._reaching(location):
            path = _local_path(location)
            if path and path.is_dir():
                return [Link(file.name, file.as_uri(), {}) for file in path.iterdir()]
            if path:
                page = RepositoryPage.from_html(path.read_bytes(), path.as_uri())
            else:
                response = self._session.get(self._credentials.restore(location), timeout=_TIMEOUT)
                response.raise_for_status()
                page = RepositoryPage.from_html(response.content, response.url)
            return [Link(link.text.rpartition("/")[2], link.url, link.attrs) for link in page.links]

    @contextmanager
    def _reaching(self, url: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
            message = f"Cannot read the package index at {url}: {error}"
            raise IndexUnreachable(redact(message, self._credentials.secrets)) from None


def _by_version(files: list[DistributionPackage]) -> _Files:
    grouped: _Files = defaultdict(list)
    for file in files:
        if file.version and file.package_type in ("wheel", "sdist"):
            with suppress(InvalidVersion):  # listings hold versions that no resolver would take
                grouped[parse_version(file.version)].append(file)
    return dict(grouped)


def _release(version: Version, files: list[DistributionPackage]) -> Release:
    tags = set()
    for file in files:
        if file.package_type == "wheel":
            interpreters, abi = file.filename.split("-")[-3:-1]
            tags |= {f"{interpreter}-{abi}" for interpreter in interpreters.split(".")}
    uploaded = min((file.upload_time for file in files if file.upload_time), default=None)
    return Release(
        version=str(version),
        uploaded=uploaded and (uploaded if uploaded.tzinfo else uploaded.replace(tzinfo=UTC)),
        yanked=all(file.is_yanked for file in files),
        requires_python=next((file.requires_python for file in files if file.requires_python), None),
        has_sdist=any(file.package_type == "sdist" for file in files),
        wheel_tags=tuple(sorted(tags)),
    )
