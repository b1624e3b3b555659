"""The commits that jaxwatch reports on, and the runs that belong to each."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.events import PullRequest, Repository
from jaxwatch_core.matrix.config import Config, ProjectConfig
from jaxwatch_core.matrix.plan import Plan
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunScope, RunState, RunTrigger, ScopeKind
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.runs import lifecycle
from jaxwatch_service.store.database import now
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CellRow, CommitRow, CommitRunRow, HeadRow

UNPUBLISHED = ""


def projects_in(config: Config, repository: Repository) -> dict[str, ProjectConfig]:
    def belongs(project: ProjectConfig) -> bool:
        named = project.options.github.repository
        return named.lower() == repository.full_name.lower() if named else repository.is_at(project.source.location)

    return {name: project for name, project in config.projects.items() if belongs(project)}


def cells_for(service: Service, projects: Iterable[str], **selection: Any) -> list[Cell]:
    cells: list[Cell] = []
    for project in projects:
        with suppress(NoCells):
            cells += lifecycle.plan_run(service, RunRequest(project=project, **selection), RunTrigger.MANUAL).plan.cells
    return cells


def with_source(cells: Iterable[Cell], **changes: Any) -> list[Cell]:
    return [cell.but(recipe=cell.recipe.but(source=cell.recipe.source.but(**changes))) for cell in cells]


def at_pull(cells: Iterable[Cell], pull: PullRequest, sha: str) -> list[Cell]:
    return with_source(cells, ref=sha, via=f"refs/pull/{pull.number}/head", base=pull.base.sha)


def subject_of(number: int) -> str:
    return f"pr:{number}"


def downstream_of(number: int) -> str:
    return f"downstream:{number}"


def commits_of_pull(session: Session, repository: str, number: int) -> list[CommitRow]:
    return [
        *commits_of(session, repository, subject_of(number)),
        *commits_of(session, repository, downstream_of(number)),
    ]


def heads_of(session: Session, repository: str, subject: str) -> Sequence[HeadRow]:
    return session.scalars(select(HeadRow).filter_by(repository=repository, subject=subject).order_by(HeadRow.id)).all()


def record_head(
    session: Session, repository: str, subject: str, sha: str, at: datetime | None, is_first: bool = False
) -> bool:
    """Returns whether it is the newest: GitHub does not deliver in order."""
    latest = max((head.at or 0 for head in heads_of(session, repository, subject)), default=0)
    session.add(
        HeadRow(repository=repository, subject=subject, sha=sha, at=at.timestamp() if at else None, is_first=is_first)
    )
    return at is None or at.timestamp() >= latest


def commits_of(session: Session, repository: str, subject: str) -> Sequence[CommitRow]:
    return session.scalars(
        select(CommitRow).filter_by(repository=repository, subject=subject).order_by(CommitRow.id)
    ).all()


def open_commit(session: Session, repository: str, subject: str, sha: str, **first: Any) -> CommitRow:
    commit = next((one for one in commits_of(session, repository, subject) if one.sha == sha), None)
    if commit is None:
        commit = CommitRow(repository=repository, subject=subject, sha=sha, notes=[], **{"required": [], **first})
    touch(session, commit)
    session.add(commit)
    return commit


def touch(session: Session, commit: CommitRow) -> None:
    commit.shown, commit.touched = UNPUBLISHED, now(session)


def start_cells(
    session: Session,
    service: Service,
    commit: CommitRow,
    cells: Sequence[Cell],
    role: CommitRole,
    trigger: RunTrigger,
    scope: RunScope,
    is_repeat: bool = False,
    **options: Any,
) -> None:
    for project in dict.fromkeys(cell.recipe.project for cell in cells):
        own = [cell for cell in cells if cell.recipe.project == project]
        request = RunRequest(project=project, trigger=trigger, **options)
        order = lifecycle.PlannedRun(request, trigger, Plan(own), now(session), scope)
        run = lifecycle.open_run(session, service, order)
        run.is_repeat = is_repeat
        session.add(CommitRunRow(commit=commit, run=run, role=role))


def latest_cells(session: Session, commit: CommitRow) -> dict[str, tuple[CommitRunRow, CellRow]]:
    """For each cell of the commit itself, its latest run."""
    links = {link.run_id: link for link in commit.links if link.role != CommitRole.BASE}
    rows = session.scalars(select(CellRow).where(CellRow.run_id.in_(links)).order_by(CellRow.id))
    return {row.key: (links[row.run_id], row) for row in rows}


def without_running(session: Session, commit: CommitRow, cells: Iterable[Cell]) -> list[Cell]:
    running = {key for key, (_, row) in latest_cells(session, commit).items() if row.result_id is None}
    return [cell for cell in cells if cell.key not in running]


def run_again(
    session: Session, service: Service, commit: CommitRow, which: Iterable[tuple[CommitRunRow, CellRow]], bisect: bool
) -> None:
    """Only cells that have run at this commit before, and so have been approved."""
    groups: dict[tuple[CommitRole, RunScope], list[Cell]] = {}
    for link, row in which:
        groups.setdefault((link.role, link.run.scope), []).append(row.cell)
    heads = heads_of(session, commit.repository, commit.subject)
    is_old = bool(heads) and max(reversed(heads), key=lambda head: head.at or 0).sha != commit.sha
    for (role, scope), cells in groups.items():
        if is_old and scope.kind is ScopeKind.OWN:
            # What an old commit does now says nothing of the branch's regressions.
            scope = RunScope.push(commit.sha[:10])
        trigger = RunTrigger.COMMENT if commit.number else RunTrigger.PUSH
        start_cells(
            session,
            service,
            commit,
            cells,
            role,
            trigger,
            scope,
            is_repeat=True,
            fresh=not bisect,
            bisect=bisect or scope.kind is ScopeKind.OWN,
        )
    touch(session, commit)


def cancel_runs(session: Session, commits: Iterable[CommitRow], reason: str) -> int:
    running = [link.run for commit in commits for link in commit.links if link.run.state == RunState.RUNNING]
    for run in running:
        lifecycle.stop_run(session, run, Status.CANCELLED, reason)
    return len(running)
