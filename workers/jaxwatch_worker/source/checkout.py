"""Fetches a project's source as one fixed revision for a run, and gives each attempt a fresh copy of that revision.

A revision is either a commit, or a snapshot: a stored copy of a folder as it was on disk, or of a published release.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxwatch_core.model.recipe import Indexes, Revision, Source, SourceFiles
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_worker.executors.base import Unavailable
from jaxwatch_worker.source.git import MergeConflict, Repository
from jaxwatch_worker.source.patching import apply_patch
from jaxwatch_worker.source.published import PublishedSource
from jaxwatch_worker.source.pytest_config import paths_used_above
from jaxwatch_worker.source.snapshots import Snapshots
from jaxwatch_worker.workspace.context import AttemptContext


def fetch_revision(
    context: AttemptContext, source: Source, indexes: Indexes, upstream: Upstream | None = None
) -> Revision:
    """Fetches a source as it is now, and returns the revision that all the jobs of a run then test.

    `upstream` is the repository that the matrix gives for a `pypi:` source.
    """
    if source.kind == "folder" and not Path(source.location).is_dir():
        raise Unavailable(f"This worker has no folder {source.location}.")
    if source.kind == "pypi":
        revision = PublishedSource(context, source, indexes, upstream).fetch()
    elif source.files:
        revision = _snapshot_chosen_files(context, source.location, source.files)
    elif source.kind == "folder" and not source.ref:
        revision = snapshot_folder(context, source.location, paths_used_above(Path(source.location).resolve()))
    else:
        revision = _fetch_commit(context, source)
    return revision.but(trusted=False) if source.distrusted else revision


def _fetch_commit(context: AttemptContext, source: Source) -> Revision:
    """Finds the commit that the source's ref names. One that is on no branch or tag makes the attempt untrusted."""
    repository = Repository(context, source.location)
    commit = repository.find_trusted_commit(source.ref)
    untrusted_ref = None
    if not commit and source.ref:
        context.mark_untrusted()
        repository = Repository(context, source.location)  # whose mirror is now in the attempt's own cache
        untrusted_ref = source.via or source.ref
        commit = repository.fetch_untrusted_ref(untrusted_ref)
        if source.via:  # then `ref` is a commit, which may no longer be the tip of `via`
            commit = repository.find_commit(source.ref) or repository.fetch_untrusted_ref(source.ref)
    if not commit:
        raise repository.missing_ref_error(source.ref)
    tree = repository.git("rev-parse", f"{commit}^{{tree}}").strip()
    revision = revision_at(commit, tree).but(trusted=not untrusted_ref, fetched_as=untrusted_ref)
    merge_base = repository.try_git("merge-base", commit, source.base) if source.base else None
    if not (source.base and source.merge):
        return revision.but(base=merge_base)
    base = repository.find_commit(source.base)
    if base is None:
        raise repository.missing_ref_error(source.base)
    return revision.merged(base if base != merge_base else None).but(base=base)


def revision_at(commit: str, tree: str) -> Revision:
    """Returns the revision of a commit. Its content is the id of the commit's tree."""
    return Revision(content=tree, commit=commit, from_git=True)


def check_out_project(context: AttemptContext, source: Source, indexes: Indexes, revision: Revision) -> Path:
    """Copies a revision into the attempt's folder, and returns the project's root in that copy."""
    root = _check_out_unpatched(context, source, indexes, revision.unpatched)
    apply_patch(root, revision.patch)
    return root


def _check_out_unpatched(context: AttemptContext, source: Source, indexes: Indexes, revision: Revision) -> Path:
    target = context.new_folder("source") / "project"
    snapshot = None if revision.from_git else _find_or_remake_snapshot(context, source, indexes, revision)
    if snapshot:
        _copy_snapshot(context, source.location, snapshot, revision, target)
        return target / revision.folder
    # A snapshot of a folder without edits can still be had from its commit.
    if not revision.commit or revision.dirty:
        raise Unavailable(f"{source.location} has changed, and this worker has no copy of it as {revision}.")
    try:
        repository = Repository(context, source.location)
        return repository.check_out(revision.commit, target, revision.fetched_as, revision.merged_with)
    except MergeConflict as conflict:
        # The run's own merge has been tried, so this is an earlier commit, which a search must step over.
        raise Uninstallable(str(conflict)) from None


def _find_or_remake_snapshot(
    context: AttemptContext, source: Source, indexes: Indexes, revision: Revision
) -> Path | None:
    """Returns a revision's snapshot. If this worker has none, it makes one, which serves if the source is unchanged."""
    store = Snapshots(context.cache, source.location)
    if snapshot := store.find(revision.content):
        return snapshot
    if source.kind == "pypi":
        PublishedSource(context, source, indexes).remake(revision)
    else:
        fetch_revision(context, source.but(ref=None), indexes)
    return store.find(revision.content)


def copy_locked_folder(context: AttemptContext, location: str, content: str, target: Path) -> Path:
    """Copies a dependency's folder to `target`, as the folder was when a lock recorded this digest of its content."""
    current = snapshot_folder(context, location) if Path(location).is_dir() else Revision(content="")
    snapshot = Snapshots(context.cache, location).find(content)
    if not snapshot:
        raise Unavailable(f"{location} has changed, and this worker has no copy of it as it was locked.")
    _copy_snapshot(context, location, snapshot, current, target)
    return target


def _copy_snapshot(context: AttemptContext, location: str, snapshot: Path, revision: Revision, target: Path) -> None:
    """Copies a snapshot's files. The top folder of a repository also gets its history, for builds that ask git."""
    repository = Repository(context, location)
    is_top_of_repository = not revision.folder and Path(location, ".git").exists()
    if revision.commit and is_top_of_repository and repository.find_commit(revision.commit):
        repository.clone_into(target)
        repository.git("update-ref", "--no-deref", "HEAD", revision.commit, cwd=target)
        repository.git("read-tree", "HEAD", cwd=target)
    shutil.copytree(snapshot, target, symlinks=True, dirs_exist_ok=True)


def _snapshot_chosen_files(context: AttemptContext, location: str, files: SourceFiles) -> Revision:
    """Stores the files that go with a script, and returns their revision."""
    root = Path(location).resolve()
    kept = [root / path for path in files.kept]
    if files.with_the_rest:
        return snapshot_folder(context, location, paths_used_above(root), despite_git=kept)
    ignored = _paths_not_kept(root, kept) if kept else {child.name for child in root.iterdir()}
    return Revision(content=Snapshots(context.cache, location).add_copy(root, ignored | set(files.left_out)))


def snapshot_folder(
    context: AttemptContext, location: str, above: Sequence[Path] = (), despite_git: Sequence[Path] = ()
) -> Revision:
    """Stores a folder as it is on disk, less the files that git ignores, and returns its revision.

    `above` are files and folders from above it that the snapshot must hold too, each at its own place. It also holds
    the paths of `despite_git`, with any ignored folder that they lie in.
    """
    root = Path(location).resolve()
    top = Path(os.path.commonpath([root, *above]))
    ignored = _paths_not_kept(top, [root, *above])
    commit, dirty = None, False
    repository = Repository(context, location)
    if _is_tracked(repository, root):
        commit = repository.find_commit("HEAD")
        work_tree = Path(repository.git("rev-parse", "--show-toplevel").rstrip("\n"))
        tracked_above = [path for path in above if path.is_relative_to(work_tree)]
        dirty = bool(repository.git("status", "--porcelain", "--untracked-files=normal", "--", ".", *tracked_above))
        by_git = _git_ignored(repository, top, work_tree)
        wanted = {path for path in by_git if any(kept.is_relative_to(top / path) for kept in despite_git)} - {"."}
        ignored |= by_git - wanted
        dirty = dirty or bool(wanted)
    content = Snapshots(context.cache, location).add_copy(top, ignored)
    folder = "" if top == root else root.relative_to(top).as_posix()
    return Revision(content=content, commit=commit, dirty=dirty, folder=folder)


def _is_tracked(repository: Repository, root: Path) -> bool:
    is_in_a_work_tree = any((folder / ".git").exists() for folder in (root, *root.parents))
    return is_in_a_work_tree and bool(repository.try_git("ls-files"))


def _paths_not_kept(top: Path, kept: Sequence[Path]) -> set[str]:
    """Returns the paths, relative to `top`, that are not among `kept`, inside one of them, or on the way to one."""
    on_the_way = {folder for path in kept for folder in path.parents if folder.is_relative_to(top)}
    partly_kept = [folder for folder in on_the_way if not any(map(folder.is_relative_to, kept))]
    children = {child for folder in partly_kept for child in folder.iterdir()}
    return {child.relative_to(top).as_posix() for child in children - on_the_way - set(kept)}


def _git_ignored(repository: Repository, top: Path, work_tree: Path) -> set[str]:
    """Returns the paths that git ignores, relative to `top`, which may lie inside the work tree or above it."""
    inner = max(top, work_tree, key=lambda path: len(path.parts))
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    listed = repository.try_git("ls-files", *options, cwd=inner) or ""
    return {(inner / path).relative_to(top).as_posix() for path in listed.split("\0")}
