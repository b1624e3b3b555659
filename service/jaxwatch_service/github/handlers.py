"""What each webhook event does.

A handler first reads GitHub and the index, outside any transaction. It then returns its effect: a function that makes
all of its writes in one transaction.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.events import Check, CheckEvent, CommentEvent, Event, PullRequestEvent, PushEvent
from jaxwatch_core.matrix.plan import Plan
from jaxwatch_core.matrix.server_config import ProjectEntry
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunScope, RunTrigger
from jaxwatch_service.context import Service
from jaxwatch_service.github import commits
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.command_cells import required_cells
from jaxwatch_service.github.comment_commands import CommentHandler, EventEffect, no_effect
from jaxwatch_service.github.permissions import may_command
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CellRow, CommitRow, CommitRunRow

_SUPERSEDED = "A newer push superseded this run."
_LONGEST_ID = 18  # digits that a 64-bit column is sure to hold


def effect_of(service: Service, github: GitHub, event: Event | None) -> EventEffect:
    """Returns the writes that an event calls for. It only reads, so it may be repeated."""
    match event:
        case PushEvent():
            effect = _on_push(service, event)
        case PullRequestEvent():
            effect = _on_pull_request(service, event)
        case CommentEvent():
            effect = CommentHandler(service, github, event).effect()
        case CheckEvent():
            effect = _on_rerun_button(service, github, event)
        case _:
            return no_effect

    def with_lock(session: Session) -> None:
        commits.lock_repository(session, event.repository.full_name)
        effect(session)

    return with_lock


def _pushed_name(event: PushEvent) -> str:
    return event.ref.removeprefix("refs/heads/").removeprefix("refs/tags/")


def _is_to_own_ref(event: PushEvent, project: ProjectEntry) -> bool:
    """Returns whether a push is to the ref that matrix.yaml names for a project, or else to the default branch."""
    if project.source.ref:
        return _pushed_name(event) == project.source.ref
    return event.ref == f"refs/heads/{event.repository.default_branch}"


def _on_push(service: Service, event: PushEvent) -> EventEffect:
    """Cancels the runs of the ref's earlier commits, and starts the cells that run on a push."""
    repository, projects = event.repository.full_name, commits.projects_in(service.server_config, event.repository)
    if not projects:
        return no_effect
    is_deleted = event.deleted or not event.after.strip("0")
    previews = [] if is_deleted else commits.previews_for(service, projects, trigger=RunTrigger.PUSH)

    def effect(session: Session) -> None:
        if not commits.record_head(session, repository, event.ref, event.sha, event.repository.pushed_at):
            return
        outdated = [commit for commit in commits.commits_of(session, repository, event.ref) if commit.sha != event.sha]
        commits.cancel_runs(session, outdated, _SUPERSEDED)
        if not previews:
            return
        required = [cell.key for preview in previews for cell in preview.cells]
        commit = commits.open_commit(session, repository, event.ref, event.sha, required=required)
        for preview in previews:
            is_own = _is_to_own_ref(event, projects[preview.inputs.project.name])
            scope = RunScope() if is_own else RunScope.push(_pushed_name(event))
            at_commit = commits.preview_with_source(preview, ref=event.sha)
            commits.start_matrix(session, service, commit, at_commit, RunTrigger.PUSH, scope, bisect=is_own)

    return effect


def _on_pull_request(service: Service, event: PullRequestEvent) -> EventEffect:
    """Cancels the runs of the pull request's earlier commits, and starts its cells unless it is from a fork."""
    server, pull, repository = service.server_config, event.pull_request, event.repository.full_name
    projects = commits.projects_in(server, event.repository)
    if not projects and not any(event.repository.is_at(upstream.repo) for upstream in server.upstreams.values()):
        return no_effect
    is_closed = event.action == "closed"
    previews, required = [], []
    if not is_closed:
        previews = commits.previews_for(service, projects, trigger=RunTrigger.PULL_REQUEST)
        required = [cell for preview in previews for cell in preview.cells] or required_cells(service, projects)

    def effect(session: Session) -> None:
        if not _record_pull_head(session, event):
            return
        known = commits.commits_of_pull(session, repository, pull.number)
        if is_closed:
            commits.cancel_runs(session, known, "The pull request was closed.")
            return
        commits.cancel_runs(session, [commit for commit in known if commit.sha != pull.head.sha], _SUPERSEDED)
        if not required:
            return
        subject = commits.pull_subject(pull.number)
        commit = commits.open_commit(session, repository, subject, pull.head.sha, number=pull.number)
        commit.required = [cell.key for cell in required]
        if not pull.is_from_a_fork(event.repository):
            source = commits.source_at_pull(pull, pull.head.sha)
            at_commit = [commits.preview_with_source(preview, **source) for preview in previews]
            _start_missing_cells(session, service, commit, at_commit, RunScope.pull_request(pull.number))

    return effect


def _record_pull_head(session: Session, event: PullRequestEvent) -> bool:
    """Records the pull request's head, and the one before it if that was missed. Returns whether it is the newest."""
    pull, repository = event.pull_request, event.repository.full_name
    subject = commits.pull_subject(pull.number)
    if event.before and all(head.sha != event.before for head in commits.heads_of(session, repository, subject)):
        commits.record_head(session, repository, subject, event.before, None)
    is_first = event.action == "opened"
    return commits.record_head(session, repository, subject, pull.head.sha, pull.updated_at, is_first)


def _start_missing_cells(
    session: Session, service: Service, commit: CommitRow, previews: list[Plan], scope: RunScope
) -> None:
    """Starts the cells that a pull request's commit does not have yet, or that were cancelled there."""
    covered = {
        key
        for key, (_, row) in commits.latest_cells(session, commit).items()
        if row.result is None or row.result.status != Status.CANCELLED
    }
    trigger = RunTrigger.PULL_REQUEST
    for preview in previews:
        missing = [cell for cell in preview.cells if cell.key not in covered]
        if len(missing) == len(preview.cells):
            commits.start_matrix(session, service, commit, preview, trigger, scope, bisect=False)
        else:
            commits.start_cells(session, service, commit, missing, CommitRole.HEAD, trigger, scope, bisect=False)


def _is_for_a_push(session: Session, cell_key: str, generation: str) -> bool:
    """Returns whether a check run reports on a push, and not on a pull request that ends in the same commit.

    A check's generation is the id of its cell, or for the overall check the id of its newest run.
    """
    if not generation.isdecimal() or len(generation) > _LONGEST_ID:
        return False
    commit = select(CommitRow).join(CommitRunRow)
    if cell_key:
        commit = commit.join(CellRow, CellRow.run_id == CommitRunRow.run_id).where(CellRow.id == int(generation))
    else:
        commit = commit.where(CommitRunRow.run_id == int(generation))
    found = session.scalar(commit)
    return found is not None and found.number is None


def _repeat_check(session: Session, service: Service, repository: str, check: Check, is_suite: bool) -> None:
    cell_key, _, generation = (check.external_id or "").partition(":")
    at_sha = select(CommitRow).filter_by(repository=repository, sha=check.head_sha, upstream=None)
    if not is_suite:
        is_for_a_push = _is_for_a_push(session, cell_key, generation)
        at_sha = at_sha.where(CommitRow.number.is_(None) if is_for_a_push else CommitRow.number.is_not(None))
    for commit in session.scalars(at_sha).all():
        finished = [(link, row) for link, row in commits.latest_cells(session, commit).values() if row.result_id]
        chosen = [(link, row) for link, row in finished if not cell_key or row.key == cell_key]
        commits.run_again(session, service, commit, chosen, bisect=False)


def _on_rerun_button(service: Service, github: GitHub, event: CheckEvent) -> EventEffect:
    """Repeats one cell for that cell's check, and all of the commit's cells for any other check or the whole suite."""
    check = event.check_run or event.check_suite
    projects = commits.projects_in(service.server_config, event.repository)
    if check is None or not projects or not may_command(github, event.repository, event.sender, projects.values()):
        return no_effect
    is_suite = event.check_run is None
    return lambda session: _repeat_check(session, service, event.repository.full_name, check, is_suite)
