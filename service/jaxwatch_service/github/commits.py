"""The commits that jaxwatch reports on, and the runs that belong to each.

A commit's *subject* is what it is the head of: a full ref, `pr:7`, `queue:REF` for a group in a merge queue, or
`downstream:7` for an upstream's pull request.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.choosing import Ask, CommitMatrix, still_counts
from jaxwatch_core.github.events import PullRequest, Repository
from jaxwatch_core.matrix.server_config import ProjectEntry, ServerConfig
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunScope, RunState, RunTrigger
from jaxwatch_core.protocol.tasks import SourceTask
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.queries.lookups import bare_cells_of
from jaxwatch_service.runs.lifecycle import stop_run
from jaxwatch_service.runs.opening import NewRun, open_run, preview_cells
from jaxwatch_service.store.database import now, serialize
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CellRow, CommitRow, CommitRunRow, HeadRow, RunRow

_UNPUBLISHED = ""  # as a commit's `shown`, it differs from every digest of progress
TAKEN_OVER = "The branch's pull request tests this commit."
LinkedCell = tuple[CommitRunRow, CellRow]  # a cell, and what its run is to the commit


def lock_repository(session: Session, repository: str) -> None:
    """Makes this transaction the only one that changes a repository's commits, until it ends."""
    serialize(session, f"commits of {repository}")


def projects_in(server: ServerConfig, repository: Repository) -> dict[str, ProjectEntry]:
    """Returns the projects whose source is this repository, or whose `github.repository` names it."""

    def belongs(project: ProjectEntry) -> bool:
        named = project.github.repository
        return named.lower() == repository.full_name.lower() if named else repository.is_at(project.source.location)

    return {name: project for name, project in server.projects.items() if belongs(project)}


def cells_for(service: Service, projects: Iterable[str]) -> list[Cell]:
    """Returns all the cells of these projects, as far as they are known. It may read the index."""
    cells = []
    for project in projects:
        with suppress(NoCells):
            cells += preview_cells(service, RunRequest(project=project)).cells
    return cells


def with_source(cells: Iterable[Cell], **changes: Any) -> list[Cell]:
    """Returns the cells with some fields of their source changed, such as its `ref`."""
    return [cell.but(recipe=cell.recipe.but(source=cell.recipe.source.but(**changes))) for cell in cells]


def source_at_pull(pull: PullRequest, sha: str) -> dict[str, Any]:
    """Returns the changes that point a source at one commit of a pull request, merged with its base as that is now."""
    base = f"refs/heads/{pull.base.ref}" if pull.base.ref else pull.base.sha  # GitHub's `base.sha` lags behind
    return {"ref": sha, "via": f"refs/pull/{pull.number}/head", "base": base, "merge": True}


def pull_subject(number: int) -> str:
    return f"pr:{number}"


def downstream_subject(number: int) -> str:
    return f"downstream:{number}"


def heads_of(session: Session, repository: str, subject: str) -> Sequence[HeadRow]:
    """Returns each commit that a webhook has named as the subject's head, in the order of delivery."""
    return session.scalars(select(HeadRow).filter_by(repository=repository, subject=subject).order_by(HeadRow.id)).all()


def record_head(
    session: Session, repository: str, subject: str, sha: str, at: datetime | None, is_first: bool = False
) -> bool:
    """Records a head of the subject, and returns whether it is the newest: GitHub does not deliver in order."""
    latest = max((head.at or 0 for head in heads_of(session, repository, subject)), default=0)
    session.add(
        HeadRow(repository=repository, subject=subject, sha=sha, at=at.timestamp() if at else None, is_first=is_first)
    )
    return at is None or at.timestamp() >= latest


def is_superseded(session: Session, commit: CommitRow) -> bool:
    heads = heads_of(session, commit.repository, commit.subject)
    return bool(heads) and max(reversed(heads), key=lambda head: head.at or 0).sha != commit.sha


def commits_of(session: Session, repository: str, subject: str) -> Sequence[CommitRow]:
    return session.scalars(
        select(CommitRow).filter_by(repository=repository, subject=subject).order_by(CommitRow.id)
    ).all()


def commits_of_pull(session: Session, repository: str, number: int) -> list[CommitRow]:
    """Returns a pull request's commits, both as a project's and as an upstream's."""
    return [
        *commits_of(session, repository, pull_subject(number)),
        *commits_of(session, repository, downstream_subject(number)),
    ]


def open_commit(session: Session, repository: str, subject: str, sha: str, **if_new: Any) -> CommitRow:
    """Returns the commit's row, which is created with the fields `if_new` if need be, and has it published again."""
    commit = next((known for known in commits_of(session, repository, subject) if known.sha == sha), None)
    if commit is None:
        commit = CommitRow(repository=repository, subject=subject, sha=sha, notes=[], **{"required": [], **if_new})
    mark_for_publishing(session, commit)
    session.add(commit)
    return commit


def mark_for_publishing(session: Session, commit: CommitRow) -> None:
    commit.shown, commit.touched = _UNPUBLISHED, now(session)


def publish_again(commit: CommitRow) -> None:
    """Has a commit's report written again, without making it the one that its pull request's comment is about."""
    commit.shown = _UNPUBLISHED


def open_linked_run(
    session: Session, service: Service, commit: CommitRow, role: CommitRole, new: NewRun, ask: Ask | None = None
) -> RunRow:
    run = open_run(session, service, new)
    session.add(CommitRunRow(commit=commit, run=run, role=role, ask=ask))
    return run


def start_cells(
    session: Session,
    service: Service,
    commit: CommitRow,
    cells: Sequence[Cell],
    role: CommitRole,
    trigger: RunTrigger,
    scope: RunScope,
    **options: Any,
) -> list[RunRow]:
    """Starts exactly these cells, in one run for each project and source. `options` are those of `RunOptions`."""
    by_source: dict[tuple[str, SourceTask], list[Cell]] = {}
    for cell in cells:
        source_task = SourceTask(source=cell.recipe.source, indexes=cell.recipe.indexes)
        by_source.setdefault((cell.recipe.project, source_task), []).append(cell)
    runs = []
    for (project, source_task), its_cells in by_source.items():
        new = NewRun(RunRequest(project=project, trigger=trigger, **options), trigger, scope, source_task, its_cells)
        runs.append(open_linked_run(session, service, commit, role, new))
    return runs


def latest_cells(session: Session, commit: CommitRow) -> dict[str, LinkedCell]:
    """Returns the latest run of each cell that tests the commit itself, by the cell's key."""
    links = {link.run_id: link for link in commit.links if link.role != CommitRole.BASE}
    rows = bare_cells_of(session, links)
    return {row.key: (links[row.run_id], row) for row in rows}


def without_running(session: Session, commit: CommitRow, cells: Iterable[Cell]) -> list[Cell]:
    """Returns those of the cells that are not running at the commit now."""
    running = {key for key, (_, row) in latest_cells(session, commit).items() if row.result_id is None}
    return [cell for cell in cells if cell.key not in running]


def latest_links(commit: CommitRow) -> dict[str, CommitRunRow]:
    """Returns, for each project, the latest of the runs that test the commit itself."""
    return {link.run.project: link for link in commit.links if link.role in (CommitRole.HEAD, CommitRole.EXTRA)}


def stopped_links(commit: CommitRow) -> list[CommitRunRow]:
    """Returns each project's latest run, if that ended before it was planned, as on a conflict or a broken matrix."""
    latest = latest_links(commit).values()
    return [link for link in latest if link.ask and not link.matrix and link.run.state != RunState.RUNNING]


def matrices_of(commit: CommitRow) -> dict[str, CommitMatrix]:
    """Returns each project's matrix at the commit, as the latest run to be planned found it."""
    return {link.run.project: link.matrix for link in commit.links if link.matrix and link.role == CommitRole.HEAD}


def required_keys(commit: CommitRow) -> set[str]:
    """Returns the keys of the cells that must pass for the commit's check to succeed."""
    found = {project: matrix.required for project, matrix in matrices_of(commit).items()}
    if commit.expected is None and not found:
        return set(commit.required)
    return {key for keys in {**(commit.expected or {}), **found}.values() for key in keys}


def base_sha(row: CellRow) -> str | None:
    """Returns the commit of the base for which a cell ran, once its source has been fetched."""
    return row.run.revision.base if row.run.revision else None


def present_cells(session: Session, commit: CommitRow) -> list[LinkedCell]:
    """Returns the latest run of each of a commit's cells.

    It leaves out those that have left the matrix, and a retest whose own cell has since run on another base.
    """
    matrices, cells = matrices_of(commit), latest_cells(session, commit)

    def is_present(link: CommitRunRow, row: CellRow) -> bool:
        latest = matrices.get(link.run.project)
        if row.result and row.cell.retests in cells:
            own = cells[row.cell.retests][1]
            if own.id > row.id and base_sha(own) != base_sha(row):
                return False
        is_beside_it = link.role == CommitRole.EXTRA or row.cell.is_extra
        if latest is None or is_beside_it or row.result_id is None:
            return True
        return still_counts(row.cell, latest)

    return [(link, row) for link, row in cells.values() if is_present(link, row)]


def close(session: Session, closed: Sequence[CommitRow], reason: str) -> None:
    """Cancels the runs of commits that nobody is waiting on any more."""
    for commit in closed:
        commit.is_open = False
    cancel_runs(session, closed, reason)


def cancel_runs(session: Session, commits: Iterable[CommitRow], reason: str) -> None:
    """Cancels the unfinished runs of these commits."""
    running = [link.run for commit in commits for link in commit.links if link.run.state == RunState.RUNNING]
    for run in running:
        stop_run(session, run, Status.CANCELLED, reason)


def is_being_fixed(commit: CommitRow) -> bool:
    """Returns whether a run that `/te-ci fix` started at this commit is still going."""
    return any(link.run.request.fix and link.run.state == RunState.RUNNING for link in commit.links)
