"""Adds to a published release the tests that it leaves out, from its tag in its repository.

The repository's URL may come from a stranger's metadata. So only that tag's files are fetched, git's credential helpers
are not asked, and nothing that the files name in turn, such as a submodule, is followed.
"""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.published import RepositoryTag
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.resolve.needs.published import files_to_borrow, folder_of_package
from jaxwatch_worker.source.archives import unpack
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.source.tree import source_tree, tests_in
from jaxwatch_worker.workspace.context import AttemptContext

_MOST_SECONDS = 120
_WITHOUT_LOGINS = {"credential.helper": "", "core.askPass": "true"}
# Projects often keep their tests out of archives, and a filter such as LFS would fetch from another server.
_PLAIN_FILES = "* -export-ignore -export-subst -filter\n"


class NoTestsThere(Exception):
    """The repository answered, and has no tests for the release. The message is a clause that says why."""


def fetch_tests(
    context: AttemptContext,
    upstream: Upstream,
    is_declared: bool,
    tags: Sequence[str],
    modules: Collection[str],
    folder: Path,
) -> tuple[RepositoryTag, Path]:
    """Unpacks into `folder` the first of these tags that a repository has. Returns it, and the project's root in it.

    `is_declared` says that the URL is the matrix's own. Raises JaxwatchError if the repository cannot be read.
    """
    url = upstream.repo
    usual_timeout, context.timeout = context.timeout, _MOST_SECONDS
    try:
        tag, commit = _archive_tag(Repository(context, url, {} if is_declared else _WITHOUT_LOGINS), tags, folder)
    finally:
        context.timeout = usual_timeout
    checkout = unpack(folder / "tag.tar", "tag.tar", folder / "tag")
    subdirectory = upstream.subdirectory or folder_of_package(source_tree(checkout).paths, modules)
    if subdirectory is None:
        raise NoTestsThere(f"{url} does not hold the package at {tag}")
    if not tests_in(checkout / subdirectory).runnable:
        raise NoTestsThere(f"{url} has none at {tag}")
    found = RepositoryTag(url=url, tag=tag, commit=commit, subdirectory=subdirectory, is_declared=is_declared)
    return found, checkout / subdirectory


def _archive_tag(repository: Repository, tags: Sequence[str], folder: Path) -> tuple[str, str]:
    """Writes a tag's files to tag.tar in `folder`, and returns the tag and its commit."""
    url, clone = repository.location, folder / "clone"
    (clone / "info").mkdir(parents=True)
    (clone / "info" / "attributes").write_text(_PLAIN_FILES, encoding="utf-8")

    def git(*arguments: str | Path) -> str:
        return repository.git_in(clone, *arguments)

    git("init", "--quiet", "--bare")
    listed = git("ls-remote", "--tags", "--", url).split()
    tag = next((tag for tag in tags if f"refs/tags/{tag}" in listed), None)
    if tag is None:
        raise NoTestsThere(f"{url} has no tag {' or '.join(tags[:2])}")
    fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
    try:
        git(*fetch, "--depth=1", "--", url, f"refs/tags/{tag}")
    except JaxwatchError:  # a plain web server cannot make a shallow clone
        git(*fetch, "--", url, f"refs/tags/{tag}")
    commit = git("rev-parse", "FETCH_HEAD^{commit}").strip()
    git("archive", "--prefix=files/", "--output", folder / "tag.tar", commit)
    return tag, commit


def copy_missing(checkout: Path, root: Path, modules: Collection[str], but: Collection[str]) -> None:
    """Copies into a release's `root` the repository's files that it lacks, other than those of `but`."""
    for path in files_to_borrow(source_tree(checkout).paths, {*source_tree(root).paths, *but}, modules):
        with suppress(FileExistsError, NotADirectoryError):  # a file of the release has a folder's name
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(checkout / path, root / path)
