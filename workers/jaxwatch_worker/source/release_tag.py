"""Fetches a published release's repository at its tag, for the tests that the release leaves out.

The repository's URL may come from a stranger's metadata. So only that tag's files are fetched, with none of the
worker's passwords, and nothing that they name in turn, such as a submodule, is followed.
"""

from collections.abc import Sequence
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_worker.source.archives import unpack
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.workspace.context import AttemptContext

_MOST_SECONDS = 120
_WITHOUT_LOGINS = {"credential.helper": "", "core.askPass": "true", "fetch.recurseSubmodules": "no"}
# Projects often keep their tests out of archives, and a filter such as LFS would fetch from another server.
_PLAIN_FILES = "* -export-ignore -export-subst -filter\n"


def fetch_tag(
    context: AttemptContext, url: str, tags: Sequence[str], folder: Path, is_declared: bool
) -> tuple[str, str, Path] | None:
    """Unpacks the first of these tags that a repository has. Returns the tag, its commit and its files, or None.

    `is_declared` says that the URL is the matrix's own. Raises JaxwatchError if the repository cannot be read.
    """
    repository = Repository(context, url, {} if is_declared else _WITHOUT_LOGINS)
    clone = folder / "clone"
    (clone / "info").mkdir(parents=True)
    (clone / "info" / "attributes").write_text(_PLAIN_FILES, encoding="utf-8")

    def git(*arguments: str | Path) -> str:
        return repository.git_in(clone, *arguments)

    usual_timeout, context.timeout = context.timeout, _MOST_SECONDS
    try:
        git("init", "--quiet", "--bare")
        listed = git("ls-remote", "--tags", "--", url).split()
        tag = next((tag for tag in tags if f"refs/tags/{tag}" in listed), None)
        if tag is None:
            return None
        try:
            git("fetch", "--quiet", "--no-tags", "--depth=1", "--", url, f"refs/tags/{tag}")
        except JaxwatchError:  # a plain web server cannot make a shallow clone
            git("fetch", "--quiet", "--no-tags", "--", url, f"refs/tags/{tag}")
        commit = git("rev-parse", "FETCH_HEAD^{commit}").strip()
        git("archive", "--prefix=files/", "--output", folder / "tag.tar", commit)
    finally:
        context.timeout = usual_timeout
    return tag, commit, unpack(folder / "tag.tar", "tag.tar", folder / "tag")
