"""Makes the snapshot of a `pypi:` source: a published release's files, with tests from wherever they can be had.

The files are the sdist's, or else the wheel's. If they hold no tests that can run, those of the release's tag in its
repository are added. What is installed and tested is always the release as it was published.
"""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.config_files import PACKAGING_FILES
from jaxwatch_core.model.project_urls import repository_in, urls_in
from jaxwatch_core.model.published import PublishedRelease, RepositoryTag, TestsFrom
from jaxwatch_core.model.recipe import Indexes, Revision, Source
from jaxwatch_core.model.requirements import Uninstallable, exact_version
from jaxwatch_core.model.upstreams import BUILT_IN, Upstream
from jaxwatch_core.resolve.needs import published as judge
from jaxwatch_worker.cache.listings import new_package_index
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.source import snapshots
from jaxwatch_worker.source.archives import unpack
from jaxwatch_worker.source.release_tag import NoTestsThere, copy_missing, fetch_tests
from jaxwatch_worker.source.snapshots import Snapshots
from jaxwatch_worker.source.tree import source_tree, tests_in
from jaxwatch_worker.workspace.context import AttemptContext

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

# In a snapshot, the metadata of the published wheel. Where it is, that wheel is installed and nothing is built.
WHEEL_METADATA = ".jaxwatch-wheel-metadata"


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
        if not (revision and self._store.find(revision.content)):
            revision = self._snapshot(files)
            if revision.release and (revision.release.is_complete or not self._may_borrow):
                write_entry(entry, revision.model_dump_json().encode())
        assert revision.release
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
        with tempfile.TemporaryDirectory(dir=self._store.folder) as partial:
            folder = Path(partial).resolve()
            root, modules, _ = self._lay_out(files, folder)
            if tag := revision.release.repository:
                upstream = Upstream(repo=tag.url, subdirectory=tag.subdirectory)
                try:
                    tag = self._borrow_tests(upstream, tag.is_declared, [tag.tag], modules, root, folder)
                except NoTestsThere:
                    return
            self._add(files, tag, root)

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

    def _snapshot(self, files: _Files) -> Revision:
        """Stores a release's files with the tests that can be had."""
        with tempfile.TemporaryDirectory(dir=self._store.folder) as partial:
            folder = Path(partial).resolve()
            root, modules, metadata = self._lay_out(files, folder)
            found = tests_in(root)
            release = PublishedRelease(tests=files.kind, modules=tuple(modules))
            if not found.is_whole:
                if self._may_borrow:
                    release = self._with_tests_of_its_tag(files, release, metadata, root, folder)
                release = release.but(why=", ".join(filter(None, [judge.lack_of(files.kind, found), release.why])))
                found = tests_in(root) if release.repository else found
            content = self._add(files, release.repository, root)
        return Revision(content=content, version=files.version, release=judge.concluded(release, found))

    def _add(self, files: _Files, tag: RepositoryTag | None, root: Path) -> str:
        """Moves a release's folder into the store, under a name that another worker would give it too."""
        published = files.hashes if all(files.hashes) else snapshots.content_of(root)
        content = digest(published, tag and (tag.commit, tag.subdirectory))
        self._store.add(root, content)
        return content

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

    def _with_tests_of_its_tag(
        self, files: _Files, release: PublishedRelease, metadata: bytes, root: Path, folder: Path
    ) -> PublishedRelease:
        """Adds the tag's tests to `root`. Returns the release with that tag, and with a clause on how that went."""
        url = repository_in(urls_in(metadata), self._indexes.url)
        upstream = self._upstream or (Upstream(repo=url) if url else BUILT_IN.get(files.name))
        if upstream is None:
            return release.but(why="and its metadata names no repository on a known host. Give one under `upstreams`")
        tags = [tag for version in judge.spellings(files.version) for tag in upstream.tags(files.name, version)]
        try:
            tag = self._borrow_tests(upstream, self._upstream is not None, tags, release.modules, root, folder)
        except NoTestsThere as reason:
            return release.but(why=f"and {reason}")
        except JaxwatchError as error:
            self._context.log.write_line(str(error))
            return release.but(why=f"and {upstream.repo} cannot be reached", is_repository_unreachable=True)
        why = f"so the tests are from {tag.url} at {tag.tag} ({tag.commit[:10]})"
        return release.but(tests=TestsFrom.REPOSITORY, repository=tag, why=why)

    def _borrow_tests(
        self,
        upstream: Upstream,
        is_declared: bool,
        tags: Sequence[str],
        modules: Sequence[str],
        root: Path,
        folder: Path,
    ) -> RepositoryTag:
        tag, checkout = fetch_tests(self._context, upstream, is_declared, tags, modules, folder)
        # An sdist that is to be built must be built as it was published.
        is_built = not (root / WHEEL_METADATA).exists()
        copy_missing(checkout, root, modules, but=(WHEEL_METADATA, *PACKAGING_FILES) if is_built else ())
        return tag
