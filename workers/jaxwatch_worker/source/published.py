"""Makes the snapshot of a `pypi:` source: a published release's files, with tests from wherever they can be had.

The files are the sdist's, or else the wheel's. If they hold no tests that can run, those of the release's tag in its
repository are added. What is installed and tested is always the release as it was published.
"""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.published import PublishedRelease, RepositoryTag, TestsFrom
from jaxwatch_core.model.recipe import Indexes, Revision, Source
from jaxwatch_core.model.requirements import Uninstallable, exact_version
from jaxwatch_core.model.text import count
from jaxwatch_core.model.upstreams import BUILT_IN, Upstream
from jaxwatch_core.resolve.needs import published as judge
from jaxwatch_core.resolve.needs.collection import PytestCommand
from jaxwatch_worker.cache.listings import new_package_index
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.source import snapshots
from jaxwatch_worker.source.archives import unpack
from jaxwatch_worker.source.release_tag import fetch_tag
from jaxwatch_worker.source.snapshots import Snapshots
from jaxwatch_worker.source.tree import pytest_settings, source_tree
from jaxwatch_worker.workspace.context import AttemptContext

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

# In a snapshot, the metadata of the published wheel. Where it is, that wheel is installed and nothing is built.
WHEEL_METADATA = ".jaxwatch-wheel-metadata"
_PACKAGING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


@dataclass
class _Files:
    """A release's files on the index."""

    name: str
    version: str
    sdist: "DistributionPackage | None"
    wheel: "DistributionPackage | None"  # to install. None if the sdist is to be built

    @property
    def kind(self) -> TestsFrom:
        return TestsFrom.SDIST if self.sdist else TestsFrom.WHEEL

    @property
    def hashes(self) -> list[str]:
        return [next(iter(file.digests.values()), "") for file in (self.sdist, self.wheel) if file]


class PublishedSource:
    """One attempt's access to a `pypi:` source. `upstream` is its repository, if the matrix declares that."""

    def __init__(
        self, context: AttemptContext, source: Source, indexes: Indexes, upstream: Upstream | None = None
    ) -> None:
        self._context = context
        self._indexes = indexes
        self._index = new_package_index(context, indexes)
        self._requirement = Requirement(source.location)
        self._upstream = upstream
        self._may_borrow = not source.as_published
        self._store = Snapshots(context.cache, source.location)

    def fetch(self) -> Revision:
        """Stores the newest release that the source allows, and returns its revision."""
        files, release = self._find(self._requirement)
        # Once a release's tests have been found, no server is asked again, so that its outage cannot lose them.
        entry = self._context.cache_entry(
            "metadata", digest("release", files.name, files.hashes, self._upstream, self._may_borrow)
        )
        stored = read_entry(entry) if all(files.hashes) else None
        revision = Revision.model_validate_json(stored) if stored else None
        if not (revision and revision.release and self._store.find(revision.content)):
            revision = self._snapshot(files, self._upstream)
        assert revision.release
        is_final = revision.release.repository or (
            revision.release.tests is files.kind and not revision.release.left_out
        )
        if (is_final or not self._may_borrow) and not stored:
            write_entry(entry, revision.model_dump_json().encode())
        return revision.but(release=revision.release.but(**release))

    def remake(self, revision: Revision) -> None:
        """Stores the snapshot of a revision that another worker fetched, if the index and the repository still can."""
        files, _ = self._find(Requirement(f"{self._requirement.name}=={revision.version}"))
        if revision.release is None:  # from before jaxwatch 0.3.0, when a snapshot was the sdist and no more
            with tempfile.TemporaryDirectory(dir=self._store.folder) as partial:
                tree = self._unpack(files.sdist, Path(partial).resolve() / "sdist") if files.sdist else None
                if tree and revision.content in (files.hashes[0][:32], snapshots.content_of(tree)):
                    self._store.add(tree, revision.content)
            return
        tag = revision.release.repository
        upstream = Upstream(repo=tag.url, tag=tag.tag, subdirectory=tag.subdirectory) if tag else None
        self._snapshot(files, upstream, remaking=True)

    def _find(self, requirement: Requirement) -> tuple[_Files, dict[str, object]]:
        """Returns the newest release that meets a requirement, and what the index now says of it.

        As for pip, only `==` reaches a yanked one.
        """
        name = canonicalize_name(requirement.name)
        is_exact = exact_version(requirement.specifier) is not None
        listed = self._index.files(name)
        unyanked = [version for version, files in listed.items() if not all(file.is_yanked for file in files)]
        version = max(requirement.specifier.filter(listed if is_exact else unyanked), default=None)
        if version is None:
            raise Uninstallable(f"The index has no release that matches {requirement}. Check the name and the version.")
        files = sorted(
            (file for file in listed[version] if is_exact or not file.is_yanked), key=lambda file: file.filename
        )
        sdist = next((file for file in files if file.package_type == "sdist"), None)
        wheels = [file for file in files if file.package_type == "wheel"]
        wheel = next((file for file in wheels if file.filename.endswith("py3-none-any.whl")), None)
        if not (sdist or wheel):
            wheel = next((file for file in wheels if "linux" in file.filename), wheels[0])
        facts: dict[str, object] = {
            "uploaded": min((file.upload_time for file in files if file.upload_time), default=None),
            "is_superseded": any(other > version and not other.is_prerelease for other in unyanked),
            "requires_python": next((file.requires_python for file in files if file.requires_python), None),
        }
        return _Files(name, str(version), sdist, wheel), facts

    def _unpack(self, file: "DistributionPackage", target: Path) -> Path:
        archive = target.with_suffix(".archive")
        self._index.download(file, archive)
        if file.package_type == "sdist":
            return unpack(archive, file.filename, target)
        unpack(archive, f"{file.filename}.zip", target)
        return target

    def _snapshot(self, files: _Files, upstream: Upstream | None, remaking: bool = False) -> Revision:
        """Stores a release's files with the tests that can be had. When `remaking`, only `upstream` is asked."""
        with tempfile.TemporaryDirectory(dir=self._store.folder) as partial:
            folder = Path(partial).resolve()
            root, modules, metadata = self._lay_out(files, folder)
            found = _tests_in(root)
            release = PublishedRelease(tests=files.kind, modules=tuple(modules))
            if not found.is_whole:
                release = release.but(why=_lack_of(files.kind, found))
                if self._may_borrow and (upstream or not remaking):
                    release = self._borrow_tests(files, release, upstream, metadata, root, folder, remaking)
                found = _tests_in(root) if release.repository else found
            release = _concluded(release, found)
            parts = (
                files.hashes if all(files.hashes) else snapshots.content_of(root),
                release.repository and release.repository.commit,
            )
            content = digest(parts)
            self._store.add(root, content)
        return Revision(content=content, version=files.version, release=release)

    def _lay_out(self, files: _Files, folder: Path) -> tuple[Path, list[str], bytes]:
        """Unpacks a release. Returns the project's root, its top-level modules and its metadata."""
        root = self._unpack(files.sdist, folder / "sdist") if files.sdist else None
        if not files.wheel:
            assert root
            metadata = (root / "PKG-INFO").read_bytes() if (root / "PKG-INFO").is_file() else b""
            return root, judge.top_level_modules(source_tree(root).paths, files.name), metadata
        unpacked = self._unpack(files.wheel, folder / "wheel")
        info = next(unpacked.glob("*.dist-info/METADATA"), None)
        if info is None:
            raise Uninstallable(f"{files.wheel.filename} has no metadata.")
        metadata, modules = info.read_bytes(), judge.top_level_modules(source_tree(unpacked).paths, files.name)
        shutil.rmtree(info.parent)
        if root is None:
            # Compiled code is for one Python only, and would hide the installed package from the others.
            root = unpacked if files.wheel.filename.endswith("-any.whl") else folder / "empty"
            root.mkdir(exist_ok=True)
        (root / WHEEL_METADATA).write_bytes(metadata)
        return root, modules, metadata

    def _borrow_tests(
        self,
        files: _Files,
        release: PublishedRelease,
        declared: Upstream | None,
        metadata: bytes,
        root: Path,
        folder: Path,
        remaking: bool,
    ) -> PublishedRelease:
        """Adds to `root` what the release's tag has beyond it. Returns the release with that tag, or with why not."""

        def without_tests(reason: str) -> PublishedRelease:
            return release.but(why=f"{release.why}, and {reason}")

        fields, _ = parse_email(metadata)
        urls = {
            **fields.get("project_urls", {}),
            "home": fields.get("home_page", ""),
            "download": fields.get("download_url", ""),
        }
        url = judge.repository_in(urls, self._indexes.url)
        upstream = declared or (Upstream(repo=url) if url else BUILT_IN.get(files.name))
        if upstream is None:
            return without_tests("its metadata names no repository on a known host. Give one under `upstreams`")
        tags = upstream.tags(files.name, files.version)
        try:
            fetched = fetch_tag(self._context, upstream.repo, tags, folder, is_declared=declared is not None)
        except JaxwatchError as error:
            if remaking:
                raise
            self._context.log.write_line(str(error))
            return without_tests(f"{upstream.repo} cannot be reached").but(is_repository_unreachable=True)
        if fetched is None:
            return without_tests(f"{upstream.repo} has no tag {' or '.join(tags[:2])}")
        tag, commit, checkout = fetched
        subdirectory = upstream.subdirectory or judge.folder_of_package(source_tree(checkout).paths, release.modules)
        if subdirectory is None:
            return without_tests(f"{upstream.repo} does not hold the package at {tag}")
        if not _tests_in(checkout / subdirectory).runnable:
            return without_tests(f"{upstream.repo} has none at {tag}")
        _copy_missing(checkout / subdirectory, root, release.modules)
        found_at = RepositoryTag(url=upstream.repo, tag=tag, commit=commit, subdirectory=subdirectory)
        why = f"{release.why}, so the tests are from {upstream.repo} at {tag} ({commit[:10]})"
        return release.but(tests=TestsFrom.REPOSITORY, repository=found_at, why=why)


def _tests_in(root: Path) -> judge.FoundTests:
    return judge.find_tests(source_tree(root), PytestCommand("", pytest_settings(root, root)))


def _lack_of(kind: TestsFrom, found: judge.FoundTests) -> str:
    if found.incomplete:
        return f"The {kind}'s tests need {found.lacking}, which it leaves out"
    return "The sdist has no tests" if kind is TestsFrom.SDIST else "There is no sdist, the wheel has no tests"


def _concluded(release: PublishedRelease, found: judge.FoundTests) -> PublishedRelease:
    """Returns the release with the paths whose tests are not to run, and with all that is to be said about that."""
    sentences = [release.why]
    if release.tests is TestsFrom.WHEEL and found.is_whole:
        sentences = ["There is no sdist, so the tests are the wheel's"]
    left_out = found.elsewhere
    if not (release.repository or found.is_usable):
        release, left_out = release.but(tests=TestsFrom.NOWHERE), []
    elif found.incomplete and not release.repository:
        total = count(len(found.incomplete) + len(found.runnable), "test file")
        sentences.append(f"So {len(found.incomplete):,} of {total} did not run")
        left_out = [*left_out, *found.incomplete]
    if found.elsewhere and left_out:
        sentences.append(f"The tests in {' and '.join(found.elsewhere)} are not the package's own, and are left out")
    return release.but(left_out=tuple(left_out), why=" ".join(f"{sentence}." for sentence in sentences if sentence))


def _copy_missing(checkout: Path, root: Path, modules: tuple[str, ...]) -> None:
    """Copies the repository's files that the release lacks, but none that would change how an sdist is built."""
    is_built = not (root / WHEEL_METADATA).exists()
    for path in judge.files_to_borrow(source_tree(checkout).paths, source_tree(root).paths, modules):
        if not (is_built and path in _PACKAGING_FILES) and path != WHEEL_METADATA:
            with suppress(FileExistsError, NotADirectoryError):  # a file of the release has a folder's name
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(checkout / path, root / path)
