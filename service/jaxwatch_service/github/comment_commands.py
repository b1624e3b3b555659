"""Acts on a `/te-ci` comment."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from urllib.parse import quote

from sqlalchemy.orm import Session

from jaxwatch_core.github.approval import Head, approved_commit
from jaxwatch_core.github.commands import Command, CommandMistake, command_words, parse_command
from jaxwatch_core.github.downstream import Downstream
from jaxwatch_core.github.downstream_report import HIDDEN_PROJECTS
from jaxwatch_core.github.events import CommentEvent, PullRequest, Repository, User
from jaxwatch_core.github.markdown import code
from jaxwatch_core.github.messages import help_reply, mistake_reply
from jaxwatch_core.matrix.config import Config, ProjectConfig
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import GIT
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunScope, RunTrigger
from jaxwatch_service.context import Service
from jaxwatch_service.github import command_cells, commits, outbox
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.senders import MARKER
from jaxwatch_service.github.visibility import may_take_part
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.states import CommitRole, OutboxKind
from jaxwatch_service.store.tables import CommitRow

Effect = Callable[[Session], None]


def nothing(session: Session) -> None:
    pass


def may_command(github: GitHub, repository: Repository, user: User, projects: Iterable[ProjectConfig]) -> bool:
    """By permission: a comment's `author_association` says nothing of write access."""
    if user.is_bot:
        return False
    allowed = [{login.lower() for login in project.options.github.allow} for project in projects]
    if allowed and all(user.login.lower() in logins for logins in allowed):
        return True
    try:
        found = github.call("GET", repository.full_name, f"/collaborators/{quote(user.login, safe='')}/permission")
    except GitHubError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return found.get("permission") in ("admin", "maintain", "write")


@dataclass
class Conversation:
    service: Service
    config: Config
    github: GitHub
    event: CommentEvent

    def __post_init__(self) -> None:
        self._repository, self._settings = self.event.repository.full_name, self.config.command
        self._subject = commits.subject_of(self.event.issue.number)
        self._own = commits.projects_in(self.config, self.event.repository)
        upstreams = (
            name for name, upstream in self.config.upstreams.items() if self.event.repository.is_at(upstream.repo)
        )
        self._upstream = next(upstreams, None)

    @cached_property
    def _projects(self) -> dict[str, ProjectConfig]:
        """All that a command may run, and that a reply may name: even a hint at a misspelt word is public."""
        if not self._upstream:
            return self._own
        return {
            name: project
            for name, project in self.config.projects.items()
            if name in self._own or may_take_part(project, self.event.repository, self.config, self.github)
        }

    @property
    def _has_hidden_projects(self) -> bool:
        return self._upstream is not None and len(self._projects) < len(self.config.projects)

    def effect(self) -> Effect:
        comment = self.event.comment
        words = None if comment.body.startswith(MARKER) else command_words(comment.body, self._settings)
        if words is None or not (self._own or self._upstream) or comment.user.is_bot:
            return nothing
        if not may_command(self.github, self.event.repository, comment.user, self._own.values()):
            return lambda session: self._react(session, "-1")  # a reply would let anyone make jaxwatch talk
        try:
            return self._obey(
                parse_command(words, self._settings, {name: one.tags for name, one in self._projects.items()})
            )
        except CommandMistake as mistake:
            hint = f" {HIDDEN_PROJECTS}" if self._has_hidden_projects else ""
            return self._reply(mistake_reply(mistake, self._settings) + hint, "confused")
        except UsageError as error:
            return self._reply(f"Nothing was started: {code(error)}", "confused")

    def _react(self, session: Session, content: str) -> None:
        comment = self.event.comment.id
        outbox.want(
            session,
            f"reaction {self._repository} {comment}",
            OutboxKind.REACTION,
            self._repository,
            {"comment": comment, "content": content},
        )

    def _reply(self, text: str, reaction: str) -> Effect:
        def act(session: Session) -> None:
            self._react(session, reaction)
            reply = {"number": self.event.issue.number, "body": text}
            outbox.want(
                session,
                f"reply {self._repository} {self.event.comment.id}",
                OutboxKind.COMMENT,
                self._repository,
                reply,
            )

        return act

    def _obey(self, command: Command) -> Effect:
        if command.verb == "help":
            suites = {name: tags for project in self._projects.values() for name, tags in project.tags.items()}
            return self._reply(
                help_reply(self._settings, suites, dict.fromkeys(tag for tags in suites.values() for tag in tags)), "+1"
            )
        if command.verb == "cancel":
            return self._cancel
        pull = PullRequest.model_validate(
            self.github.call("GET", self._repository, f"/pulls/{self.event.issue.number}")
        )
        if pull.state != "open":
            return self._reply("Nothing was started: this pull request is closed.", "confused")
        if (sha := self._commit_meant(command, pull)) is None:
            how = code(f"{self._settings.word} {pull.head.sha}")
            return self._reply(
                f"Nothing was started: the fork may have changed since your comment. To approve it, comment {how}.",
                "confused",
            )
        notes = [f"{pull.head.sha[:10]} was pushed after the command, so it has not been run."] * (
            sha != pull.head.sha and not command.commit
        )
        if command.verb != "run":
            return lambda session: self._again(session, command, sha)
        return self._run(command, pull, sha, notes)

    def _commit_meant(self, command: Command, pull: PullRequest) -> str | None:
        with self.service.database.reading() as session:
            rows = commits.heads_of(session, self._repository, self._subject)
            heads = [Head(row.sha, moment(row.at) if row.at else None, row.is_first) for row in rows]
        if command.commit and command.commit not in (pull.head.sha, *(head.sha for head in heads)):
            raise CommandMistake(command.commit, "has never been the head of this pull request")
        if command.commit or not pull.is_from_a_fork(self.event.repository):
            return command.commit or pull.head.sha
        return approved_commit(pull, heads, self.event.comment.created_at)

    def _cancel(self, session: Session) -> None:
        commits.cancel_runs(
            session,
            commits.commits_of_pull(session, self._repository, self.event.issue.number),
            "A comment cancelled this run.",
        )
        self._react(session, "+1")

    def _again(self, session: Session, command: Command, sha: str) -> None:
        is_bisect, settings, started = command.verb == "bisect", self._settings.but(defaults=()), False
        for commit in commits.commits_of_pull(session, self._repository, self.event.issue.number):
            chosen = []
            for link, row in commits.latest_cells(session, commit).values() if commit.sha == sha else ():
                status = row.result.status if row.result else Status.PASSED
                is_wanted = status.is_red if is_bisect else not status.is_green
                if is_wanted and row.cell.recipe.project in self._projects and command.takes(row.cell, settings):
                    chosen.append((link, row))
            if chosen:
                commit.commanded = started = True
                if commit.downstream:
                    commit.downstream = commit.downstream.limited_to(self._projects)
                commits.run_again(session, self.service, commit, chosen, is_bisect)
        if started:
            self._react(session, "rocket")
        else:
            self._reply(f"Nothing was started: no cell has failed at {sha[:10]}.", "confused")(session)

    def _run(self, command: Command, pull: PullRequest, sha: str, notes: list[str]) -> Effect:
        """A repository may be a project, an upstream of others, or both."""
        command_cells.check_pins(self.service, self.config, self._projects, command, self.event.comment.created_at)
        parts = [self._own_part(command, pull, sha), self._downstream_part(command, pull, sha)]
        if not any(parts):
            words = sorted(word for words in command.groups.values() for word in words)
            raise CommandMistake(" ".join(words) or self._settings.word, "matches no suite that a comment may start")

        def act(session: Session) -> None:
            for part in filter(None, parts):
                commit = part(session)
                commit.commanded, commit.notes = True, notes
            self._react(session, "rocket")

        return act

    def _own_part(self, command: Command, pull: PullRequest, sha: str) -> Callable[[Session], CommitRow] | None:
        service, subject = self.service, self._subject
        required = command_cells.required_cells(service, self.config, self._own)
        matrix = {cell.key: cell for cell in commits.cells_for(service, self._own)}
        asked = [*command_cells.cells_asked(service, self.config, self._own, command), *required * command.is_bare]
        cells = {cell.key: matrix.get(cell.key, cell) for cell in asked}.values()

        def start(session: Session) -> CommitRow:
            commit = commits.open_commit(session, self._repository, subject, sha, number=pull.number)
            if command.is_bare or not commit.required:  # a range may have moved on since the push
                commit.required = [cell.key for cell in required]
            idle = commits.at_pull(commits.without_running(session, commit, cells), pull, sha)
            for role in (CommitRole.HEAD, CommitRole.EXTRA):
                own = [cell for cell in idle if (cell.key in matrix) == (role == CommitRole.HEAD)]
                commits.start_cells(
                    session,
                    service,
                    commit,
                    own,
                    role,
                    RunTrigger.COMMENT,
                    RunScope.pull_request(pull.number),
                    bisect=False,
                )
            return commit

        return start if cells else None

    def _downstream_part(self, command: Command, pull: PullRequest, sha: str) -> Callable[[Session], CommitRow] | None:
        service, package = self.service, self._upstream
        others = [name for name in self._projects if name not in self._own]
        if not package or not (cells := command_cells.downstream_cells(service, self.config, others, command, package)):
            return None
        downstream = Downstream(
            suites=tuple(command_cells.downstream_suites(service, self.config, others, package)),
            has_hidden_projects=self._has_hidden_projects,
        )
        compared = self.github.call("GET", self._repository, f"/compare/{pull.base.sha}...{sha}")
        subject, is_fork = commits.downstream_of(pull.number), pull.is_from_a_fork(self.event.repository)

        def against(commit_sha: str) -> list[Cell]:
            return [cell.but(choices=cell.choices | {package: f"{GIT}{commit_sha}"}) for cell in cells]

        def start(session: Session) -> CommitRow:
            commit = commits.open_commit(session, self._repository, subject, sha, number=pull.number, upstream=package)
            commit.downstream = downstream
            if head := commits.with_source(commits.without_running(session, commit, against(sha)), distrusted=is_fork):
                for role, own in (
                    (CommitRole.HEAD, head),
                    (CommitRole.BASE, against(compared["merge_base_commit"]["sha"])),
                ):
                    commits.start_cells(
                        session,
                        service,
                        commit,
                        own,
                        role,
                        RunTrigger.COMMENT,
                        RunScope.upstream_pull_request(package, pull.number),
                        bisect=False,
                    )
            return commit

        return start
