"""The commits that jaxwatch reports on, and the runs that belong to each.

A commit's *subject* is what it is the head of: a full ref, `pr:7`, or `downstream:7` for an upstream's pull request.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.events import PullRequest, Repository
from jaxwatch_core.matrix.plan import Plan
from jaxwatch_core.matrix.server_config import ProjectEntry, ServerConfig
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunScope, RunState, RunTrigger, ScopeKind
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


def previews_for(service: Service, projects: Iterable[str], **selection: Any) -> list[Plan]:
    """Returns what a selection takes from each project in which it takes any cell. It may read the index."""
    previews = []
    for project in projects:
        with suppress(NoCells):
            previews.append(preview_cells(service, RunRequest(project=project, **selection)))
    return previews


def cells_for(service: Service, projects: Iterable[str], **selection: Any) -> list[Cell]:
    """Returns the cells that a selection takes from these projects. It may read the index."""
    return [cell for preview in previews_for(service, projects, **selection) for cell in preview.cells]


def with_source(cells: Iterable[Cell], **changes: Any) -> list[Cell]:
    """Returns the cells with some fields of their source changed, such as its `ref`."""
    return [cell.but(recipe=cell.recipe.but(source=cell.recipe.source.but(**changes))) for cell in cells]


def preview_with_source(preview: Plan, **changes: Any) -> Plan:
    """Returns the preview with some fields of its source changed, for its cells and for their later planning."""
    inputs = preview.inputs.but(source=preview.inputs.source.but(**changes))
    return Plan(with_source(preview.cells, **changes), preview.dropped, inputs)


def source_at_pull(pull: PullRequest, sha: str) -> dict[str, str]:
    """Returns the changes that point a source at one commit of a pull request."""
    return {"ref": sha, "via": f"refs/pull/{pull.number}/head", "base": pull.base.sha}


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


def _is_superseded(session: Session, commit: CommitRow) -> bool:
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
    _mark_for_publishing(session, commit)
    session.add(commit)
    return commit


def _mark_for_publishing(session: Session, commit: CommitRow) -> None:
    commit.shown, commit.touched = _UNPUBLISHED, now(session)


def open_linked_run(session: Session, service: Service, commit: CommitRow, role: CommitRole, new: NewRun) -> RunRow:
    run = open_run(session, service, new)
    session.add(CommitRunRow(commit=commit, run=run, role=role))
    return run


def start_matrix(
    session: Session,
    service: Service,
    commit: CommitRow,
    preview: Plan,
    trigger: RunTrigger,
    scope: RunScope,
    bisect: bool,
) -> None:
    """Starts a run of all that a trigger takes from one project's matrix. It is planned once its source is fetched."""
    request = RunRequest(project=preview.inputs.project.name, trigger=trigger, bisect=bisect)
    open_linked_run(session, service, commit, CommitRole.HEAD, NewRun.from_preview(request, trigger, scope, preview))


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


def run_again(
    session: Session, service: Service, commit: CommitRow, chosen: Iterable[LinkedCell], bisect: bool
) -> list[RunRow]:
    """Repeats some cells at their commit. They have run there before, so a fork's code needs no new approval."""
    groups: dict[tuple[CommitRole, RunScope], list[Cell]] = {}
    for link, row in chosen:
        groups.setdefault((link.role, link.run.scope), []).append(row.cell)
    trigger = RunTrigger.COMMENT if commit.number else RunTrigger.PUSH
    runs = []
    for (role, scope), cells in groups.items():
        if scope.kind is ScopeKind.OWN and _is_superseded(session, commit):
            # What an old commit does now says nothing of the branch's regressions.
            scope = RunScope.push(commit.sha[:10])
        searches = bisect or scope.kind is ScopeKind.OWN
        runs += start_cells(session, service, commit, cells, role, trigger, scope, fresh=not bisect, bisect=searches)
    for run in runs:
        run.is_repeat = True
    _mark_for_publishing(session, commit)
    return runs


def cancel_runs(session: Session, commits: Iterable[CommitRow], reason: str) -> None:
    """Cancels the unfinished runs of these commits."""
    running = [link.run for commit in commits for link in commit.links if link.run.state == RunState.RUNNING]
    for run in running:
        stop_run(session, run, Status.CANCELLED, reason)


def is_being_fixed(commit: CommitRow) -> bool:
    """Returns whether a run that `/te-ci fix` started at this commit is still going."""
    return any(link.run.request.fix and link.run.state == RunState.RUNNING for link in commit.links)
