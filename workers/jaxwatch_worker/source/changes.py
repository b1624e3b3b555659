"""Finds the files that a fixer changed in a copy of a project, without what tools and tests left there."""

import re
from collections.abc import Mapping
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.patch import FileChange
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.source.patching import read_texts
from jaxwatch_worker.source.snapshots import file_digests
from jaxwatch_worker.workspace.context import AttemptContext

_MOST_BYTES = 2_000_000
# Hidden files, in which agents and tools keep their state; build products; and the backups of editors and of `patch`.
_LEFT_BY_TOOLS = re.compile(
    r"(^|/)(\.|node_modules/)|^(build|dist|htmlcov)/|^uv\.lock$|(\.(py[co]|so|o|orig|rej|bak)|~)$"
)


def changed_texts(
    context: AttemptContext, root: Path, built: Mapping[str, str], original: Path
) -> dict[str, str | None]:
    """Returns the new text of each file that changed, or None for one that was deleted.

    `built` has the digests of the files as the fixer found them. `original` is a copy that nothing was built in.
    """
    now = file_digests(root)
    changed = sorted(path for path in built.keys() | now.keys() if built.get(path) != now.get(path))
    added = {path for path in changed if path not in built and not _LEFT_BY_TOOLS.search(path)}
    added -= _ignored_by_git(context, root) if added else set()
    paths = [path for path in changed if path in added or (path in built and (original / path).exists())]
    if sum((root / path).lstat().st_size for path in paths if path in now) > _MOST_BYTES:
        raise JaxwatchError(f"The files that the fixer changed hold more than {_MOST_BYTES // 1_000_000} MB.")
    texts = read_texts(root, paths)
    for path, text in texts.items():
        if "\0" in (text or ""):
            raise JaxwatchError(f"{path} is a binary file, so a patch cannot change it.")
        try:
            FileChange.between(path, None, "")
        except ValueError:
            raise JaxwatchError(f"A patch cannot change a file with the name {path!r}.") from None
    return texts


def _ignored_by_git(context: AttemptContext, root: Path) -> set[str]:
    """Returns the files that the project's .gitignore files match. The project need not be a repository."""
    empty = Repository(context, str(context.new_folder("git")))
    empty.git("init", "--quiet", "--bare")
    options = ["-z", "--others", "--ignored", "--exclude-standard"]
    return set(empty.git("--git-dir", empty.folder, "--work-tree", root, "ls-files", *options, cwd=root).split("\0"))
