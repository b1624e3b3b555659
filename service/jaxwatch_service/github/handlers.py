"""What each event does. A handler reads and plans first, and returns the one transaction that acts."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.events import CheckEvent, CommentEvent, Event, PullRequestEvent, PushEvent
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunScope, RunTrigger
from jaxwatch_service.context import Service
from jaxwatch_service.github import commits
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.command_cells import required_cells
from jaxwatch_service.github.comment_commands import Conversation, Effect, may_command, nothing
from jaxwatch_service.store.database import serialize
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CommitRow


def effect_of(service: Service, github: GitHub, event: Event | None) -> Effect:
    config = service.config
    effect: Effect = nothing
    if event is None or config is None:
        return nothing
    match event:
        case PushEvent():
            effect = _push(service, config, event)
        case PullRequestEvent():
            effect = _pull_request(service, config, event)
        case CommentEvent():
            effect = Conversation(service, config, github, event).effect()
        case CheckEvent():
            effect = _run_again(service, config, github, event)

    def in_turn(session: Session) -> None:
        serialize(session, f"commits of {event.repository.full_name}")
        effect(session)

    return in_turn


def _push(service: Service, config: Config, event: PushEvent) -> Effect:
    repository, projects = event.repository.full_name, commits.projects_in(config, event.repository)
    name = event.ref.removeprefix("refs/heads/").removeprefix("refs/tags/")
    is_gone = event.deleted or not event.after.strip("0")
    cells = (
        []
        if is_gone
        else commits.with_source(commits.cells_for(service, projects, trigger=RunTrigger.PUSH), ref=event.sha)
    )

    def act(session: Session) -> None:
        if not commits.record_head(session, repository, event.ref, event.sha, event.repository.pushed_at):
            return
        outdated = [one for one in commits.commits_of(session, repository, event.ref) if one.sha != event.sha]
        commits.cancel_runs(session, outdated, "A newer push superseded this run.")
        if cells:
            commit = commits.open_commit(
                session, repository, event.ref, event.sha, required=[cell.key for cell in cells]
            )
            for project, options in projects.items():
                own_ref = options.source.ref
                is_its_own = (
                    name == own_ref if own_ref else event.ref == f"refs/heads/{event.repository.default_branch}"
                )
                own = [cell for cell in cells if cell.recipe.project == project]
                commits.start_cells(
                    session,
                    service,
                    commit,
                    own,
                    CommitRole.HEAD,
                    RunTrigger.PUSH,
                    RunScope() if is_its_own else RunScope.push(name),
                    bisect=is_its_own,
                )

    return act if projects else nothing


def _pull_request(service: Service, config: Config, event: PullRequestEvent) -> Effect:
    pull, repository = event.pull_request, event.repository.full_name
    projects, subject = commits.projects_in(config, event.repository), commits.subject_of(pull.number)
    is_closed = event.action == "closed"
    automatic = [] if is_closed else commits.cells_for(service, projects, trigger=RunTrigger.PULL_REQUEST)
    required = [] if is_closed else automatic or required_cells(service, config, projects)

    def act(session: Session) -> None:
        is_first = event.action == "opened"
        if event.before and all(head.sha != event.before for head in commits.heads_of(session, repository, subject)):
            commits.record_head(session, repository, subject, event.before, None)
        if not commits.record_head(session, repository, subject, pull.head.sha, pull.updated_at, is_first):
            return
        outdated = [
            one
            for one in commits.commits_of_pull(session, repository, pull.number)
            if is_closed or one.sha != pull.head.sha
        ]
        commits.cancel_runs(
            session, outdated, "The pull request was closed." if is_closed else "A newer push superseded this run."
        )
        if required:
            commit = commits.open_commit(session, repository, subject, pull.head.sha, number=pull.number)
            commit.required = [cell.key for cell in required]
            latest = commits.latest_cells(session, commit)
            standing = {
                key for key, (_, row) in latest.items() if not row.result or row.result.status != Status.CANCELLED
            }
            if not pull.is_from_a_fork(event.repository):
                cells = commits.at_pull((cell for cell in automatic if cell.key not in standing), pull, pull.head.sha)
                commits.start_cells(
                    session,
                    service,
                    commit,
                    cells,
                    CommitRole.HEAD,
                    RunTrigger.PULL_REQUEST,
                    RunScope.pull_request(pull.number),
                    bisect=False,
                )

    is_watched = projects or any(event.repository.is_at(upstream.repo) for upstream in config.upstreams.values())
    return act if is_watched else nothing


def _run_again(service: Service, config: Config, github: GitHub, event: CheckEvent) -> Effect:
    """The re-run buttons. A cell's check runs that cell again, and any other all of the commit's."""
    check = event.check_run or event.check_suite
    projects = commits.projects_in(config, event.repository)
    if check is None or not projects or not may_command(github, event.repository, event.sender, projects.values()):
        return nothing
    key, is_push = (check.external_id or "").partition(":")[0], "(push)" in check.name

    def act(session: Session) -> None:
        for commit in session.scalars(
            select(CommitRow).filter_by(repository=event.repository.full_name, sha=check.head_sha)
        ).all():
            if not commit.upstream and (not check.name or is_push != bool(commit.number)):
                latest = commits.latest_cells(session, commit)
                done = [(link, row) for one, (link, row) in latest.items() if key in ("", one) and row.result_id]
                commits.run_again(session, service, commit, done, bisect=False)

    return act
