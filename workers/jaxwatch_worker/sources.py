"""A project's source: fixed as one revision for a run, and laid out afresh for each attempt."""

import os
import shutil
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.base import JaxwatchError
from jaxwatch_core.recipe import Indexes, Revision, Source
from jaxwatch_core.requirements import Uninstallable
from jaxwatch_worker import snapshots
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.git import Repository
from jaxwatch_worker.job import Job
from jaxwatch_worker.snapshots import Snapshots


def fix_revision(job: Job, source: Source, indexes: Indexes) -> Revision:
    revision = _revision_of(job, source, indexes)
    return revision.but(trusted=False) if source.distrusted else revision


def _revision_of(job: Job, source: Source, indexes: Indexes) -> Revision:
    if source.kind == "pypi":
        return _unpack_sdist(job, source, Requirement(source.location), indexes)
    if source.kind == "folder" and not Path(source.location).is_dir():
        raise Unavailable(f"This worker has no folder {source.location}.")
    if source.kind == "folder" and not source.ref:
        return _snapshot_folder(job, source)
    repository = Repository(job, source.location)
    commit, outside = repository.find_own(source.ref), None
    if not commit and source.ref:
        job.distrust()
        repository, outside = Repository(job, source.location), source.via or source.ref
        tip = repository.fetch_outside(outside)
        commit = (repository.find(source.ref) or repository.fetch_outside(source.ref)) if source.via else tip
    if not commit:
        raise repository.no_such(source.ref)
    tree = repository.git("rev-parse", f"{commit}^{{tree}}").strip()
    base = repository.ask("merge-base", commit, source.base) if source.base else None
    return revision_at(commit, tree).but(trusted=not outside, fetched_as=outside, base=base)


def revision_at(commit: str, tree: str) -> Revision:
    return Revision(content=tree, commit=commit, from_git=True)


def lay_out(job: Job, source: Source, indexes: Indexes, revision: Revision) -> Path:
    """The project's root, in a copy that is the job's own."""
    target = job.scratch("source") / "project"
    store = Snapshots(job.cache, source.location)
    snapshot = None if revision.from_git else store.find(revision.content)
    if not revision.from_git and not snapshot:
        if source.kind == "pypi":
            _unpack_sdist(job, source, Requirement(f"{Requirement(source.location).name}=={revision.version}"), indexes)
        else:
            fix_revision(job, source.but(ref=None), indexes)
        snapshot = store.find(revision.content)
    if snapshot is None:
        if not revision.commit or revision.dirty:
            raise Unavailable(f"{source.location} has changed, and this worker has no copy of it as {revision}.")
        return Repository(job, source.location).check_out(revision.commit, target, revision.fetched_as)
    repository = Repository(job, source.location)
    if revision.commit and Path(source.location, ".git").exists() and repository.find(revision.commit):
        # Build backends read the version from git.
        repository.clone_into(target)
        repository.git("update-ref", "--no-deref", "HEAD", revision.commit, cwd=target)
        repository.git("read-tree", "HEAD", cwd=target)
    shutil.copytree(snapshot, target, symlinks=True, dirs_exist_ok=True)
    return target


def _snapshot_folder(job: Job, source: Source) -> Revision:
    root, repository = Path(source.location).resolve(), Repository(job, source.location)
    in_git = any((folder / ".git").exists() for folder in (root, *root.parents)) and repository.ask("ls-files")
    commit, dirty, ignored = None, False, set()
    if in_git:
        commit = repository.find("HEAD")
        dirty = bool(repository.git("status", "--porcelain", "--untracked-files=normal", "--", "."))
        listed = repository.git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = {path.rstrip("/") for path in listed.split("\0")}
    store = Snapshots(job.cache, source.location)
    content = snapshots.content_of(root, ignored)
    if not store.find(content):
        with tempfile.TemporaryDirectory(dir=store.folder) as partial:
            tree = Path(partial, "tree")
            tree.mkdir()
            snapshots.copy(root, ignored, tree)
            content = snapshots.content_of(tree.resolve())  # a file may have been saved in between
            store.keep(tree, content)
    return Revision(content=content, commit=commit, dirty=dirty)


def _unpack_sdist(job: Job, source: Source, requirement: Requirement, indexes: Indexes) -> Revision:
    from jaxwatch_index.catalogue import Catalogue  # slow to import

    catalogue = Catalogue(indexes, job.credentials)
    exact = any(bound.operator == "==" and "*" not in bound.version for bound in requirement.specifier)
    sdists = {
        version: file
        for version, files in catalogue.files(canonicalize_name(requirement.name)).items()
        for file in files
        if file.package_type == "sdist" and (exact or not file.is_yanked)
    }
    version = max(requirement.specifier.filter(sdists), default=None)
    if version is None:
        raise Uninstallable(f"The index has no sdist of {requirement}. Use its git repository as the source.")
    file, store = sdists[version], Snapshots(job.cache, source.location)
    content = next(iter(file.digests.values()), "")[:32]
    if not content or not store.find(content):
        with tempfile.TemporaryDirectory(dir=store.folder) as partial:
            archive, unpacked = Path(partial, "archive"), Path(partial, "unpacked").resolve()
            catalogue.download(file, archive)
            _extract(archive, file.filename, unpacked)
            top = list(unpacked.iterdir())
            tree = top[0] if len(top) == 1 and top[0].is_dir() else unpacked
            content = content or snapshots.content_of(tree)
            store.keep(tree, content)
    return Revision(content=content, version=str(version))


def _extract(archive: Path, filename: str, target: Path) -> None:
    try:
        if filename.endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(target)
        else:
            with tarfile.open(archive) as tarred:
                # Member by member, as plain files: the Python of Debian 12 has no extraction filters.
                for member in tarred:
                    path = target / member.name
                    if path.resolve().is_relative_to(target) and member.isdir():
                        path.mkdir(parents=True, exist_ok=True)
                    elif path.resolve().is_relative_to(target):
                        _extract_file(tarred, member, path)
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise JaxwatchError(f"{filename} cannot be unpacked: {error}") from None


def _extract_file(tarred: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    with suppress(KeyError):  # a link that leaves the archive
        if content := tarred.extractfile(member):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
            os.utime(path, (member.mtime, member.mtime))
