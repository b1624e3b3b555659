"""A project's source: fixed as one revision for a run, and laid out afresh for each attempt."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.model.recipe import Indexes, Revision, Source
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_worker.cache.listings import new_catalogue
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.source import snapshots
from jaxwatch_worker.source.archives import unpack
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.source.pytest_config import used_from_above
from jaxwatch_worker.source.snapshots import Snapshots
from jaxwatch_worker.workspace.context import AttemptContext


def fetch_revision(context: AttemptContext, source: Source, indexes: Indexes) -> Revision:
    revision = _revision_of(context, source, indexes)
    return revision.but(trusted=False) if source.distrusted else revision


def _revision_of(context: AttemptContext, source: Source, indexes: Indexes) -> Revision:
    if source.kind == "pypi":
        return _unpack_sdist(context, source, Requirement(source.location), indexes)
    if source.kind == "folder" and not Path(source.location).is_dir():
        raise Unavailable(f"This worker has no folder {source.location}.")
    if source.kind == "folder" and not source.ref:
        return snapshot_folder(context, source.location, used_from_above(Path(source.location).resolve()))
    repository = Repository(context, source.location)
    commit, outside = repository.find_trusted_commit(source.ref), None
    if not commit and source.ref:
        context.mark_untrusted()
        repository, outside = Repository(context, source.location), source.via or source.ref
        tip = repository.fetch_untrusted_ref(outside)
        commit = (
            (repository.find_commit(source.ref) or repository.fetch_untrusted_ref(source.ref)) if source.via else tip
        )
    if not commit:
        raise repository.missing_ref_error(source.ref)
    tree = repository.git("rev-parse", f"{commit}^{{tree}}").strip()
    base = repository.try_git("merge-base", commit, source.base) if source.base else None
    return revision_at(commit, tree).but(trusted=not outside, fetched_as=outside, base=base)


def revision_at(commit: str, tree: str) -> Revision:
    return Revision(content=tree, commit=commit, from_git=True)


def check_out_project(context: AttemptContext, source: Source, indexes: Indexes, revision: Revision) -> Path:
    """The project's root, in a copy that is the job's own."""
    target = context.new_folder("source") / "project"
    store = Snapshots(context.cache, source.location)
    snapshot = None if revision.from_git else store.find(revision.content)
    if not revision.from_git and not snapshot:
        if source.kind == "pypi":
            _unpack_sdist(
                context, source, Requirement(f"{Requirement(source.location).name}=={revision.version}"), indexes
            )
        else:
            fetch_revision(context, source.but(ref=None), indexes)
        snapshot = store.find(revision.content)
    if snapshot is None:
        if not revision.commit or revision.dirty:
            raise Unavailable(f"{source.location} has changed, and this worker has no copy of it as {revision}.")
        return Repository(context, source.location).check_out(revision.commit, target, revision.fetched_as)
    _copy_snapshot(context, source.location, snapshot, revision, target)
    return target / revision.folder


def copy_locked_folder(context: AttemptContext, location: str, content: str, target: Path) -> Path:
    """Copies a dependency's folder as it was when it had this content."""
    current = snapshot_folder(context, location) if Path(location).is_dir() else Revision(content="")
    if not (snapshot := Snapshots(context.cache, location).find(content)):
        raise Unavailable(f"{location} has changed, and this worker has no copy of it as it was locked.")
    _copy_snapshot(context, location, snapshot, current, target)
    return target


def _copy_snapshot(context: AttemptContext, location: str, snapshot: Path, revision: Revision, target: Path) -> None:
    repository = Repository(context, location)
    if (
        revision.commit
        and not revision.folder
        and Path(location, ".git").exists()
        and repository.find_commit(revision.commit)
    ):
        # Build backends read the version from git.
        repository.clone_into(target)
        repository.git("update-ref", "--no-deref", "HEAD", revision.commit, cwd=target)
        repository.git("read-tree", "HEAD", cwd=target)
    shutil.copytree(snapshot, target, symlinks=True, dirs_exist_ok=True)


def _outside(top: Path, kept: Sequence[Path]) -> set[str]:
    """The paths in `top` that are not among `kept`, inside one of them, or on the way to one."""
    on_the_way = {folder for path in kept for folder in path.parents if folder.is_relative_to(top)}
    partly_kept = [folder for folder in on_the_way if not any(map(folder.is_relative_to, kept))]
    children = {child for folder in partly_kept for child in folder.iterdir()}
    return {child.relative_to(top).as_posix() for child in children - on_the_way - set(kept)}


def _git_ignored(repository: Repository, top: Path) -> set[str]:
    listed = repository.try_git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", cwd=top)
    return {path.rstrip("/") for path in (listed or "").split("\0")}


def snapshot_folder(context: AttemptContext, location: str, above: Sequence[Path] = ()) -> Revision:
    """Stores a folder as it is on disk, with any files and folders from above it at their places."""
    root, repository = Path(location).resolve(), Repository(context, location)
    top = Path(os.path.commonpath([root, *above]))
    folder = "" if top == root else root.relative_to(top).as_posix()
    in_git = any((parent / ".git").exists() for parent in (root, *root.parents)) and repository.try_git("ls-files")
    commit, dirty, ignored = None, False, _outside(top, [root, *above])
    if in_git:
        commit = repository.find_commit("HEAD")
        checkout = Path(repository.git("rev-parse", "--show-toplevel").rstrip("\n"))
        tracked = [path for path in above if path.is_relative_to(checkout)]
        dirty = bool(repository.git("status", "--porcelain", "--untracked-files=normal", "--", ".", *tracked))
        within = max(top, checkout, key=lambda path: len(path.parts))
        ignored |= {(within / path).relative_to(top).as_posix() for path in _git_ignored(repository, within)}
    store = Snapshots(context.cache, location)
    content = snapshots.content_of(top, ignored)
    if not store.find(content):
        with tempfile.TemporaryDirectory(dir=store.folder) as partial:
            tree = Path(partial, "tree")
            tree.mkdir()
            snapshots.copy(top, ignored, tree)
            content = snapshots.content_of(tree.resolve())  # a file may have been saved in between
            store.keep(tree, content)
    return Revision(content=content, commit=commit, dirty=dirty, folder=folder)


def _unpack_sdist(context: AttemptContext, source: Source, requirement: Requirement, indexes: Indexes) -> Revision:
    catalogue = new_catalogue(context, indexes)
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
    file, store = sdists[version], Snapshots(context.cache, source.location)
    content = next(iter(file.digests.values()), "")[:32]
    if not content or not store.find(content):
        with tempfile.TemporaryDirectory(dir=store.folder) as partial:
            archive = Path(partial, "archive")
            catalogue.download(file, archive)
            tree = unpack(archive, file.filename, Path(partial, "unpacked").resolve())
            content = content or snapshots.content_of(tree)
            store.keep(tree, content)
    return Revision(content=content, version=str(version))
