"""Fixes a run's revision, and reads what the service needs to plan it: the project's matrix, and what has changed."""

from pathlib import Path

from jaxwatch_core.matrix.yaml_reader import MAX_BYTES
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.protocol.results import BYTES_AS_TEXT, SourceResult
from jaxwatch_core.protocol.tasks import SourceTask
from jaxwatch_core.redaction.credentials import without_credentials
from jaxwatch_worker.source.checkout import check_out_project, fetch_revision
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.workspace.context import AttemptContext

_MOST_CHANGED = 3000


def fetch_source(context: AttemptContext, task: SourceTask) -> SourceResult:
    """Fetches the source. A merge is made once here, so that a conflict stops the run before it has cells."""
    context.start_phase("fetching")
    revision, path = fetch_revision(context, task.source, task.indexes, task.upstream), task.matrix_file
    if not (revision.from_git and revision.commit):
        text = _read(check_out_project(context, task.source, task.indexes, revision), path) if path else None
        return SourceResult(revision=revision, matrix_file=text)
    repository = Repository(context, task.source.location)

    def new_clone() -> Path:
        return context.new_folder("source") / "project"

    def file_at(commit: str) -> str | None:
        return _read(repository.check_out_file(commit, path, new_clone()), path) if path else None

    merged = revision.merged_with and repository.check_out_own_files(
        revision.commit, new_clone(), revision.fetched_as, revision.merged_with
    )
    at_base = file_at(revision.base) if revision.base else None
    if revision.fetched_as:  # a fork must not choose what is tested
        text = at_base if revision.base else file_at(repository.default_branch_commit())
    else:
        text = _read(merged, path) if merged and path else file_at(revision.commit)
    changed = _changed_paths(repository, revision)
    return SourceResult(revision=revision, matrix_file=text, base_matrix_file=at_base, changed=changed)


def _read(root: Path, path: str) -> str | None:
    """Returns a file of the project, up to just past the limit on its size. A link out of the project is no file."""
    file = (root / path).resolve()
    if not (file.is_relative_to(root.resolve()) and file.is_file()):
        return None
    with file.open("rb") as opened:
        return without_credentials(opened.read(MAX_BYTES + 1).decode(BYTES_AS_TEXT))


def _changed_paths(repository: Repository, revision: Revision) -> tuple[str, ...] | None:
    if revision.base is None:
        return None
    listed = repository.git("diff", "--name-only", "--no-renames", "-z", f"{revision.base}...{revision.commit}", "--")
    paths = tuple(filter(None, listed.split("\0")))
    return paths if len(paths) <= _MOST_CHANGED else None
