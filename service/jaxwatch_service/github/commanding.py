"""Acts on a `/te-ci` comment."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote

from sqlalchemy.orm import Session

from jaxwatch_core.base import UsageError
from jaxwatch_core.choices import GIT, is_exact
from jaxwatch_core.github.approval import Head, approved_commit
from jaxwatch_core.github.commands import Command, CommandMistake, command_words, parse_command
from jaxwatch_core.github.events import CommentEvent, PullRequest, Repository, User
from jaxwatch_core.github.markdown import code
from jaxwatch_core.github.messages import help_reply, mistake_reply
from jaxwatch_core.matrix.axes import is_kind_of
from jaxwatch_core.matrix.config import Config, ProjectConfig
from jaxwatch_core.recipe import Cell
from jaxwatch_core.releases import find
from jaxwatch_core.results import Status
from jaxwatch_core.wording import nearest
from jaxwatch_service.context import Service
from jaxwatch_service.github import commits, outbox
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.senders import MARKER
from jaxwatch_service.planning import planner_for
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.github_tables import CommitRow
from jaxwatch_service.watching import locked_packages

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


def required_cells(service: Service, config: Config, projects: Iterable[str]) -> list[Cell]:
    """What a pull request starts by itself, or else what a bare command does."""
    if automatic := commits.cells_for(service, projects, trigger="pull_request"):
        return automatic
    return [
        cell
        for cell in commits.cells_for(service, projects, trigger="comment")
        if Command().takes(cell, config.command)
    ]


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
        self._upstream = None if self._own else next(upstreams, None)
        self._projects = self.config.projects if self._upstream else self._own

    def effect(self) -> Effect:
        comment = self.event.comment
        words = None if comment.body.startswith(MARKER) else command_words(comment.body, self._settings)
        if words is None or not self._projects or comment.user.is_bot:
            return nothing
        if not may_command(self.github, self.event.repository, comment.user, self._own.values()):
            return lambda session: self._react(session, "-1")  # a reply would let anyone make jaxwatch talk
        try:
            return self._obey(
                parse_command(words, self._settings, {name: one.tags for name, one in self._projects.items()})
            )
        except CommandMistake as mistake:
            return self._reply(mistake_reply(mistake, self._settings), "confused")
        except UsageError as error:
            return self._reply(f"Nothing was started: {code(error)}", "confused")

    def _react(self, session: Session, content: str) -> None:
        comment = self.event.comment.id
        outbox.want(
            session,
            f"reaction {self._repository} {comment}",
            "reaction",
            self._repository,
            {"comment": comment, "content": content},
        )

    def _reply(self, text: str, reaction: str) -> Effect:
        def act(session: Session) -> None:
            self._react(session, reaction)
            reply = {"number": self.event.issue.number, "body": text}
            outbox.want(
                session, f"reply {self._repository} {self.event.comment.id}", "comment", self._repository, reply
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
        if self._upstream:
            return self._run_downstream(command, pull, sha, self._upstream, notes)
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
            session, commits.commits_of(session, self._repository, self._subject), "A comment cancelled this run."
        )
        self._react(session, "+1")

    def _again(self, session: Session, command: Command, sha: str) -> None:
        commit = next(
            (one for one in commits.commits_of(session, self._repository, self._subject) if one.sha == sha), None
        )
        is_bisect, chosen = command.verb == "bisect", []
        for link, row in commits.latest_cells(session, commit).values() if commit else ():
            status = Status(row.result.status) if row.result else Status.PASSED
            if (status.is_red if is_bisect else not status.is_green) and command.takes(
                row.cell, self._settings.but(defaults=())
            ):
                chosen.append((link, row))
        if not commit or not chosen:
            self._reply(f"Nothing was started: no cell has failed at {sha[:10]}.", "confused")(session)
            return
        commit.commanded = True
        commits.run_again(session, self.service, commit, chosen, is_bisect)
        self._react(session, "rocket")

    def _check_pins(self, command: Command) -> None:
        """A comment may choose among a project's own packages, and never bring in another."""
        with self.service.database.reading() as session:
            known = {name for project in self._projects for name in locked_packages(session, project)[0]}
        known |= (
            {name for cell in commits.cells_for(self.service, self._projects) for name in cell.choices}
            if command.pins
            else set()
        )
        listing = planner_for(self.config, self.event.comment.created_at).listing
        for name, choices in command.pins.items():
            if name not in known:
                raise CommandMistake(name, "is not in this project's lock", nearest(name, known))
            for version in filter(is_exact, choices):
                if not find(listing(name), version):
                    meant = nearest(version, [release.version for release in listing(name)])
                    raise CommandMistake(f"{name}=={version}", "is not on the index", meant and f"{name}=={meant}")

    def _cells(self, command: Command) -> list[Cell]:
        self._check_pins(command)

        def planned(**selection: object) -> list[Cell]:
            cells = commits.cells_for(self.service, self._projects, trigger="comment", pins=command.pins, **selection)
            return [cell for cell in cells if command.takes(cell, self._settings)]

        cells = planned()
        if command.accelerators:
            # The matrix's own cells for an accelerator if it has any, and otherwise the same suites on it.
            own = {
                one: [cell for cell in cells if is_kind_of(str(cell.recipe.accelerator), one)]
                for one in command.accelerators
            }
            cells = [cell for one, found in own.items() for cell in found or planned(accelerators=[one])]
        if not cells and not (command.is_bare and self._own):
            words = sorted(word for words in command.groups.values() for word in words)
            raise CommandMistake(" ".join(words) or self._settings.word, "matches no suite that a comment may start")
        return cells

    def _open(self, session: Session, sha: str, notes: list[str], **first: object) -> CommitRow:
        commit = commits.open_commit(
            session, self._repository, self._subject, sha, number=self.event.issue.number, **first
        )
        commit.commanded, commit.notes = True, notes
        self._react(session, "rocket")
        return commit

    def _run(self, command: Command, pull: PullRequest, sha: str, notes: list[str]) -> Effect:
        required = required_cells(self.service, self.config, self._projects)
        cells = list({cell.key: cell for cell in (*self._cells(command), *required * command.is_bare)}.values())
        if not cells:
            raise CommandMistake(self._settings.word, "matches no suite that a comment may start")
        in_the_matrix = {cell.key for cell in commits.cells_for(self.service, self._projects)}

        def act(session: Session) -> None:
            commit = self._open(session, sha, notes, required=[cell.key for cell in required])
            running = {key for key, (_, row) in commits.latest_cells(session, commit).items() if row.result_id is None}
            for role in ("head", "extra"):
                own = [
                    cell
                    for cell in cells
                    if (cell.key in in_the_matrix) == (role == "head") and cell.key not in running
                ]
                commits.start_cells(
                    session,
                    self.service,
                    commit,
                    commits.at_pull(own, pull, sha),
                    role,
                    "comment",
                    self._subject,
                    bisect=False,
                )

        return act

    def _run_downstream(self, command: Command, pull: PullRequest, sha: str, package: str, notes: list[str]) -> Effect:
        base = self.github.call("GET", self._repository, f"/compare/{pull.base.sha}...{sha}")["merge_base_commit"][
            "sha"
        ]
        with self.service.database.reading() as session:
            locked = {name: locked_packages(session, name)[0] for name in self._projects}
        # One cell of each suite, on today's packages: the matrix's old pins would seldom install beside a new commit.
        suites: dict[tuple[str, str], Cell] = {}
        for cell in self._cells(command):
            if package in locked[cell.recipe.project] or not locked[cell.recipe.project]:
                kept = {name: choice for name, choice in cell.choices.items() if name in command.pins}
                suites.setdefault(
                    (cell.recipe.project, cell.recipe.suite), cell.but(choices=kept, as_of=None, allow_failure=False)
                )
        if not suites:
            raise CommandMistake(package, "is in no project's lock")

        def act(session: Session) -> None:
            commit = self._open(session, sha, notes, upstream=package)
            for role, commit_sha in (("head", sha), ("base", base)):
                cells = [cell.but(choices=cell.choices | {package: f"{GIT}{commit_sha}"}) for cell in suites.values()]
                cells = commits.with_source(
                    cells, distrusted=role == "head" and pull.is_from_a_fork(self.event.repository)
                )
                commits.start_cells(
                    session, self.service, commit, cells, role, "comment", f"{package}:{pull.number}", bisect=False
                )

        return act
