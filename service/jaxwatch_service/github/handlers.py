"""What each webhook event does.

A handler first reads GitHub and the index, outside any transaction. It then returns its effect: a function that makes
all of its writes in one transaction.
"""

from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.choosing import Ask
from jaxwatch_core.github.events import (
    Check,
    CheckEvent,
    CommentEvent,
    Event,
    MergeGroupEvent,
    PullRequest,
    PullRequestEvent,
    PushEvent,
)
from jaxwatch_core.matrix.server_config import ProjectEntry
from jaxwatch_core.model.runs import RunScope, RunTrigger, ScopeKind
from jaxwatch_service.context import Service
from jaxwatch_service.github import admission, commit_runs, commits
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.comment_commands import CommentHandler, EventEffect, no_effect
from jaxwatch_service.github.commit_runs import Prepared
from jaxwatch_service.github.permissions import may_command
from jaxwatch_service.store.tables import CellRow, CommitRow, CommitRunRow

_SUPERSEDED = "A newer push superseded this run."
_QUEUE_BRANCHES = "refs/heads/gh-readonly-queue/"
_LONGEST_ID = 18  # digits that a 64-bit column is sure to hold


def effect_of(service: Service, github: GitHub, event: Event | None) -> EventEffect:
    """Returns the writes that an event calls for. It may be repeated."""
    match event:
        case PushEvent():
            effect = _on_push(service, github, event)
        case PullRequestEvent():
            effect = _on_pull_request(service, github, event)
        case MergeGroupEvent():
            effect = _on_merge_group(service, github, event)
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


def _has_a_pull_request(service: Service, github: GitHub, event: PushEvent) -> bool:
    """Returns whether the pushed branch is the head of an open pull request of the same repository."""
    if not (service.policy.github.can_write and event.ref.startswith("refs/heads/")):
        return False
    repository = event.repository.full_name
    head = quote(f"{repository.partition('/')[0]}:{_pushed_name(event)}", safe="")
    return bool(github.call("GET", repository, f"/pulls?state=open&head={head}"))


def _prepare_push(service: Service, github: GitHub, event: PushEvent, project: ProjectEntry) -> Prepared | None:
    """Returns a project's run for a push, or None if it would have no cells."""
    is_own, is_branch = _is_to_own_ref(event, project), event.ref.startswith("refs/heads/")
    has_a_pull_request = not is_own and _has_a_pull_request(service, github, event)
    branch = _pushed_name(event) if is_branch else ""
    ask = Ask(is_pull=False, branch=branch, has_a_pull_request=has_a_pull_request, automatic=True, anew=True)
    # The project's own branch has no base, and so no `paths`: everything else is compared with its results.
    base = f"refs/heads/{event.repository.default_branch}" if is_branch and not is_own else None
    prepared = commit_runs.prepare(
        service, service.project_configs[project.name], ask, {"ref": event.sha, "base": base}
    )
    return prepared if prepared.expected or (prepared.may_have_cells and not has_a_pull_request) else None


def _on_push(service: Service, github: GitHub, event: PushEvent) -> EventEffect:
    """Cancels the runs of the ref's earlier commits, and starts the cells that run on a push."""
    if event.ref.startswith(_QUEUE_BRANCHES):
        return no_effect  # its merge group has an event of its own
    repository, is_deleted = event.repository.full_name, event.deleted or not event.after.strip("0")
    known = commits.projects_in(service.server_config, event.repository)
    projects = {} if is_deleted else admission.projects_at(service, github, event.repository, [event.sha])
    if not (known or projects):
        return no_effect
    if not projects and event.ref == f"refs/heads/{event.repository.default_branch}":
        admission.dismiss(service, github, event.repository)
    runs = [run for project in projects.values() if (run := _prepare_push(service, github, event, project))]

    def effect(session: Session) -> None:
        if not commits.record_head(session, repository, event.ref, event.sha, event.repository.pushed_at):
            return
        outdated = [commit for commit in commits.commits_of(session, repository, event.ref) if commit.sha != event.sha]
        commits.cancel_runs(session, outdated, _SUPERSEDED)
        if not runs:
            return
        commit = commits.open_commit(session, repository, event.ref, event.sha)
        commit_runs.expect(commit, runs)
        for run in runs:
            is_own = _is_to_own_ref(event, projects[run.project])
            scope = RunScope() if is_own else RunScope.push(_pushed_name(event))
            commit_runs.start(session, service, commit, run, RunTrigger.PUSH, scope, bisect=is_own)

    return effect


def _prepare_pull(service: Service, projects: Iterable[str], ask: Ask, source: dict[str, Any]) -> list[Prepared]:
    """Returns the runs of those projects that have a say in the check of a pull request or a merge group."""
    runs = [commit_runs.prepare(service, service.project_configs[name], ask, source) for name in projects]
    return [run for run in runs if run.required or run.is_filtered or run.may_have_cells]


def _start_pull(session: Session, service: Service, commit: CommitRow, runs: Sequence[Prepared], number: int) -> None:
    for run in runs:
        is_due = run.ask.anew or not commit_runs.has_been_started(commit, run.project)
        if is_due and (run.may_have_cells or run.is_filtered):
            scope = RunScope.pull_request(number)
            commit_runs.start(session, service, commit, run, RunTrigger.PULL_REQUEST, scope, bisect=False)


def _on_pull_request(service: Service, github: GitHub, event: PullRequestEvent) -> EventEffect:
    """Cancels the runs of the pull request's earlier commits, and starts its cells unless it is from a fork."""
    pull, repository = event.pull_request, event.repository.full_name
    is_closed = event.action == "closed" or pull.state == "closed"
    has_new_base = event.action == "edited"
    refs = [] if is_closed else pull.refs_with_a_matrix(event.repository)
    projects, server = admission.projects_at(service, github, event.repository, refs), service.server_config
    is_upstream = any(event.repository.is_at(upstream.repo) for upstream in server.upstreams.values())
    if not (commits.projects_in(server, event.repository) or is_upstream):
        return no_effect
    ask = Ask(is_pull=True, branch=pull.base.ref or None, automatic=True, anew=has_new_base)
    runs = [] if is_closed else _prepare_pull(service, projects, ask, commits.source_at_pull(pull, pull.head.sha))

    def effect(session: Session) -> None:
        if not _record_pull_head(session, event):
            return
        known = commits.commits_of_pull(session, repository, pull.number)
        if is_closed:
            commits.close(session, known, "The pull request was closed.")
            return
        commits.close(session, [commit for commit in known if commit.sha != pull.head.sha], _SUPERSEDED)
        if has_new_base:
            commits.cancel_runs(session, known, "The pull request has a new base.")
        if not runs:
            return
        commit = commits.open_commit(
            session, repository, commits.pull_subject(pull.number), pull.head.sha, number=pull.number
        )
        commit.is_open = True
        commit_runs.expect(commit, runs)
        if not pull.is_from_a_fork(event.repository):
            _take_over_from_the_push(session, commit, pull, runs)
        # A fork's commit that has runs has been approved.
        if not pull.is_from_a_fork(event.repository) or (has_new_base and commit.links):
            _start_pull(session, service, commit, runs, pull.number)

    return effect


def _take_over_from_the_push(session: Session, commit: CommitRow, pull: PullRequest, runs: Sequence[Prepared]) -> None:
    """Cancels a run for the push of a pull request's branch, if the pull request is about to run all of its cells."""
    taken = {cell.key for run in runs for cell in run.expected}
    for pushed in commits.commits_of(session, commit.repository, f"refs/heads/{pull.head.ref}"):
        is_side_run = all(link.run.scope.kind is ScopeKind.PUSH for link in pushed.links)
        if pushed.sha == commit.sha and is_side_run and taken.issuperset(commits.latest_cells(session, pushed)):
            commits.cancel_runs(session, [pushed], commits.TAKEN_OVER)


def _on_merge_group(service: Service, github: GitHub, event: MergeGroupEvent) -> EventEffect:
    """Tests a merge queue's group as a pull request is tested, or cancels its runs."""
    group, repository = event.merge_group, event.repository.full_name
    subject = f"queue:{group.head_ref}"
    if event.action == "destroyed":
        reason = "The group has left the merge queue."
        return lambda session: commits.close(session, commits.commits_of(session, repository, subject), reason)
    projects = admission.projects_at(service, github, event.repository, [group.head_sha, group.base_sha])
    ask = Ask(is_pull=True, branch=group.base_ref.removeprefix("refs/heads/"), automatic=True, is_queued=True)
    runs = _prepare_pull(service, projects, ask, {"ref": group.head_sha, "base": group.base_sha})

    def effect(session: Session) -> None:
        if runs:
            commit = commits.open_commit(session, repository, subject, group.head_sha)
            commit.is_open = True
            commit_runs.expect(commit, runs)
            _start_pull(session, service, commit, runs, group.number)

    return effect


def _record_pull_head(session: Session, event: PullRequestEvent) -> bool:
    """Records the pull request's head, and the one before it if that was missed. Returns whether it is the newest."""
    pull, repository = event.pull_request, event.repository.full_name
    subject = commits.pull_subject(pull.number)
    if event.before and all(head.sha != event.before for head in commits.heads_of(session, repository, subject)):
        commits.record_head(session, repository, subject, event.before, None)
    is_first = event.action == "opened"
    return commits.record_head(session, repository, subject, pull.head.sha, pull.updated_at, is_first)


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
    return found is not None and not found.is_pull


def _repeat_check(session: Session, service: Service, repository: str, check: Check, is_suite: bool) -> None:
    cell_key, _, generation = (check.external_id or "").partition(":")
    at_sha = select(CommitRow).filter_by(repository=repository, sha=check.head_sha, upstream=None)
    is_for_a_push = _is_for_a_push(session, cell_key, generation)
    for commit in session.scalars(at_sha).all():
        if not is_suite and commit.is_pull == is_for_a_push:
            continue
        finished = [(link, row) for link, row in commits.present_cells(session, commit) if row.result_id]
        chosen = [(link, row) for link, row in finished if not cell_key or row.key == cell_key]
        completing = [] if cell_key else commits.stopped_links(commit)
        commit_runs.run_again(session, service, commit, chosen, bisect=False, completing=completing)


def _on_rerun_button(service: Service, github: GitHub, event: CheckEvent) -> EventEffect:
    """Repeats one cell for that cell's check, and all of the commit's cells for any other check or the whole suite."""
    check = event.check_run or event.check_suite
    projects = commits.projects_in(service.server_config, event.repository)
    if check is None or not projects or not may_command(github, event.repository, event.sender, projects.values()):
        return no_effect
    is_suite = event.check_run is None
    return lambda session: _repeat_check(session, service, event.repository.full_name, check, is_suite)
