"""Acts on a `/te-ci` comment."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from sqlalchemy.orm import Session

from jaxwatch_core.fix.spec import FixOptions
from jaxwatch_core.github.approval import Head, approved_commit
from jaxwatch_core.github.choosing import Ask, Asker, no_suite_matches
from jaxwatch_core.github.commands import Command, CommandMistake, Verb, command_words, parse_command
from jaxwatch_core.github.downstream import Downstream
from jaxwatch_core.github.events import CommentEvent, PullRequest
from jaxwatch_core.github.markdown import MARKER, code
from jaxwatch_core.github.messages.downstream_report import HIDDEN_PROJECTS
from jaxwatch_core.github.messages.replies import help_reply, mistake_reply, not_set_up
from jaxwatch_core.matrix.project_config import ProjectConfig
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import GIT
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.runs import RunScope, RunTrigger
from jaxwatch_service.context import Service
from jaxwatch_service.github import admission, command_cells, commit_runs, commits, downstream_scans, outbox
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.fixes import issue_requests
from jaxwatch_service.github.permissions import may_command, may_take_part
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.states import CommitRole, OutboxKind
from jaxwatch_service.store.tables import CellRow, CommitRow

# The writes that an event calls for. They happen in the transaction that marks its delivery as handled.
EventEffect = Callable[[Session], None]
_StartRuns = Callable[[Session], CommitRow]


def no_effect(session: Session) -> None:
    pass


class CommentHandler:
    """Decides what one comment calls for. Its repository may be a project, an upstream of other projects, or both."""

    def __init__(self, service: Service, github: GitHub, event: CommentEvent) -> None:
        self._service = service
        self._github = github
        self._event = event
        self._server = service.server_config
        self._settings = self._server.command
        self._repository = event.repository.full_name
        self._number = event.issue.number
        self._subject = commits.pull_subject(self._number)
        self._own_projects = commits.projects_in(self._server, event.repository)
        upstreams = (name for name, upstream in self._server.upstreams.items() if event.repository.is_at(upstream.repo))
        self._upstream = next(upstreams, None)  # the package whose repository this is
        self._words: tuple[str, ...] = ()

    @cached_property
    def _projects(self) -> dict[str, ProjectConfig]:
        """The projects that a command may run, and that a reply may name: even a hint at a misspelt word is public."""
        configs = self._service.project_configs
        visible = {name: configs[name] for name in self._server.projects if name in configs and self._is_visible(name)}
        return visible | self._as_on_the_pull_request()

    def _as_on_the_pull_request(self) -> dict[str, ProjectConfig]:
        """Returns the projects with a file of their own, as the pull request's latest run found them."""
        with self._service.database.reading() as session:
            pull_commits = commits.commits_of(session, self._repository, self._subject)
            runs = [
                link.run
                for commit in pull_commits
                for link in commit.links
                if link.matrix and link.role == CommitRole.HEAD
            ]
            found = {
                run.project: run.plan_inputs.project
                for run in {run.project: run for run in runs}.values()
                if run.plan_inputs
            }
        configs = self._service.project_configs
        return {
            name: configs[name].but(suites=project.suites, known_failures=project.known_failures)
            for name, project in found.items()
            if name in self._own_projects and name in configs and configs[name].repository_file
        }

    def _is_visible(self, name: str) -> bool:
        if name in self._own_projects:
            return True
        if not self._upstream:
            return False
        return may_take_part(self._server.projects[name], self._event.repository, self._server.indexes, self._github)

    @property
    def _has_hidden_projects(self) -> bool:
        return self._upstream is not None and len(self._projects) < len(self._server.projects)

    def effect(self) -> EventEffect:
        """Reads the comment, GitHub and the index, and returns the writes to make."""
        comment = self._event.comment
        words = None if comment.body.startswith(MARKER) else command_words(comment.body, self._settings)
        if words is None or comment.user.is_bot:
            return no_effect
        if not may_command(self._github, self._event.repository, comment.user, self._own_projects.values()):
            return lambda session: self._react(session, "-1")  # a reply would let anyone make jaxwatch talk
        if not (self._own_projects or self._upstream or self._admit()):
            return self._refuse(not_set_up(self._repository, self._server.admission_of(self._repository)))
        self._words = tuple(words)
        try:
            return self._obey(self._parse(words))
        except CommandMistake as mistake:
            hint = f" {HIDDEN_PROJECTS}" if self._has_hidden_projects else ""
            return self._reply(mistake_reply(mistake, self._settings) + hint, "confused")
        except UsageError as error:
            return self._refuse(code(error))

    def _admit(self) -> bool:
        """Makes the repository a project if a pattern covers it and it has the file, and returns whether it did."""
        repository = self._event.repository
        if self._server.admission_of(self._repository) and self._event.issue.pull_request is not None:
            refs = self._pull.refs_with_a_matrix(repository)
            self._own_projects = admission.projects_at(self._service, self._github, repository, refs)
            self._server = self._service.server_config
        return bool(self._own_projects)

    @cached_property
    def _pull(self) -> PullRequest:
        return PullRequest.model_validate(self._github.call("GET", self._repository, f"/pulls/{self._number}"))

    def _parse(self, words: Sequence[str]) -> Command:
        """Reads a command. It may name a suite that only the commit's own file has, which its run will then tell."""
        tags = {name: project.tags for name, project in self._projects.items()}
        has_own_file = any(entry.has_own_file for entry in self._own_projects.values())
        if has_own_file and not self._upstream:
            with suppress(CommandMistake):
                if (command := parse_command(words, self._settings, tags, may_name_others=True)).verb is Verb.RUN:
                    return command
        return parse_command(words, self._settings, tags)

    def _owe_the_result(self, commit: CommitRow, wants_a_fix: bool = False) -> None:
        comment, command = self._event.comment, " ".join([self._settings.word, *self._words])
        asker = Asker(login=comment.user.login, comment=comment.id, command=command, wants_a_fix=wants_a_fix)
        commit.commanded, commit.askers = True, [*(commit.askers or ()), asker]

    def _react(self, session: Session, content: str) -> None:
        comment = self._event.comment.id
        reaction = {"comment": comment, "content": content}
        outbox.want(session, f"reaction {self._repository} {comment}", OutboxKind.REACTION, self._repository, reaction)

    def _reply(self, text: str, reaction: str) -> EventEffect:
        def reply(session: Session) -> None:
            self._react(session, reaction)
            key = f"reply {self._repository} {self._event.comment.id}"
            outbox.want(session, key, OutboxKind.COMMENT, self._repository, {"number": self._number, "body": text})

        return reply

    def _refuse(self, reason: str) -> EventEffect:
        return self._reply(f"Nothing was started: {reason}", "confused")

    def _obey(self, command: Command) -> EventEffect:
        """Reads from GitHub what a command needs, and returns the transaction that carries it out or refuses it."""
        if command.verb is Verb.HELP:
            return self._help()
        if self._event.issue.pull_request is None:
            return self._obey_on_an_issue(command)
        if command.verb is Verb.CANCEL:
            return self._cancel
        if command.verb is Verb.FIX and not self._own_projects:
            return self._refuse("jaxwatch fixes a project only on that project's own pull requests.")
        pull = self._pull
        if pull.state != "open":
            return self._refuse("this pull request is closed.")
        sha = self._commit_meant(command, pull)
        if sha is None:
            approval = code(f"{self._settings.word} {pull.head.sha}")
            return self._refuse(f"the fork may have changed since your comment. To approve it, comment {approval}.")
        if command.verb in (Verb.RUN, Verb.FIX):
            return self._run(command, pull, sha)
        return lambda session: self._repeat_failures(session, command, sha)

    def _obey_on_an_issue(self, command: Command) -> EventEffect:
        """Returns the transaction that starts a fix for the suites that a cause's issue is about."""
        if command != Command(Verb.FIX):
            return self._refuse(f"on an issue, the only command is {code(f'{self._settings.word} fix')}.")
        new_run = issue_requests.prepare_fix(self._service, self._repository, self._number)

        def start(session: Session) -> None:
            issue_requests.start_fix(session, self._service, self._repository, self._number, new_run)
            self._react(session, "rocket")

        return start

    def _help(self) -> EventEffect:
        suites = {name: tags for project in self._projects.values() for name, tags in project.tags.items()}
        every_tag = dict.fromkeys(tag for tags in suites.values() for tag in tags)
        return self._reply(help_reply(self._settings, suites, every_tag), "+1")

    def _commit_meant(self, command: Command, pull: PullRequest) -> str | None:
        """Returns the commit that the commenter approved, or None if a fork may have moved on since the comment."""
        with self._service.database.reading() as session:
            rows = commits.heads_of(session, self._repository, self._subject)
            heads = [Head(row.sha, moment(row.at) if row.at else None, row.is_first) for row in rows]
        if command.commit:
            if command.commit not in (pull.head.sha, *(head.sha for head in heads)):
                raise CommandMistake(command.commit, "has never been the head of this pull request")
            return command.commit
        if not pull.is_from_a_fork(self._event.repository):
            return pull.head.sha
        return approved_commit(pull, heads, self._event.comment.created_at)

    def _cancel(self, session: Session) -> None:
        pull_commits = commits.commits_of_pull(session, self._repository, self._number)
        commits.cancel_runs(session, pull_commits, "A comment cancelled this run.")
        for commit in pull_commits:
            commit.askers = None
        self._react(session, "+1")

    def _is_to_repeat(self, command: Command, row: CellRow) -> bool:
        """Returns whether a command repeats a cell: `bisect` takes red cells, and `retry` all that are not green."""
        if row.result is None or row.cell.recipe.project not in self._projects:
            return False
        has_failed = row.result.status.is_red if command.verb is Verb.BISECT else not row.result.status.is_green
        return has_failed and command.takes(row.cell, self._settings.but(defaults=()))

    def _repeat_failures(self, session: Session, command: Command, sha: str) -> None:
        """Runs a commit's failed cells again, for `retry` and `bisect`."""
        has_started = False
        for commit in commits.commits_of_pull(session, self._repository, self._number):
            if commit.sha != sha:
                continue
            chosen = [
                (link, row) for link, row in commits.present_cells(session, commit) if self._is_to_repeat(command, row)
            ]
            stopped = commits.stopped_links(commit) if command.verb is Verb.RETRY else []
            if chosen or stopped:
                has_started, commit.is_open = True, sha == self._pull.head.sha and not commit.upstream
                self._owe_the_result(commit)
                if commit.downstream:
                    commit.downstream = commit.downstream.limited_to(self._projects)
                commit_runs.run_again(session, self._service, commit, chosen, command.verb is Verb.BISECT, stopped)
        if has_started:
            self._react(session, "rocket")
        else:
            again = f"{code(self._settings.word)} runs the tests again."
            self._refuse(f"no cell has failed at {sha[:10]}. {again}")(session)

    def _run(self, command: Command, pull: PullRequest, sha: str) -> EventEffect:
        """Plans the cells that a command asks for, and returns the transaction that starts them."""
        command_cells.check_pins(self._service, self._projects, command, self._event.comment.created_at)
        parts = [self._own_runs(command, pull, sha)]
        if command.verb is Verb.RUN:
            parts.append(self._downstream_runs(command, pull, sha))
        if not any(parts):
            raise no_suite_matches(command, self._settings)
        notes = []
        if sha != pull.head.sha and not command.commit:
            notes.append(f"{pull.head.sha[:10]} was pushed after the command, so it has not been run.")

        def start(session: Session) -> None:
            for start_runs in filter(None, parts):
                commit = start_runs(session)
                commit.notes = notes
                self._owe_the_result(commit, wants_a_fix=command.verb is Verb.FIX)
            self._react(session, "rocket")

        return start

    def _own_runs(self, command: Command, pull: PullRequest, sha: str) -> _StartRuns | None:
        """Prepares the runs of the repository's own projects, if the command takes any of their cells."""
        service, scope = self._service, RunScope.pull_request(pull.number)
        tags = {name: project.tags for name, project in self._projects.items()}
        ask = Ask(
            is_pull=True,
            branch=pull.base.ref or None,
            words=self._words,
            comment=self._event.comment.id,
            other_suites=tags,
        )
        source = commits.source_at_pull(pull, sha)
        runs = [commit_runs.prepare(service, self._projects[name], ask, source) for name in self._own_projects]
        # If no known suite matches, the commit's own file may have one. The run then answers for any mistake.
        due = [run for run in runs if run.expected] or [
            run for run in runs if run.may_have_cells and not self._upstream
        ]
        is_for_a_fix = command.verb is Verb.FIX
        options: dict[str, Any] = {"bisect": is_for_a_fix, "fix": FixOptions() if is_for_a_fix else None}

        def start(session: Session) -> CommitRow:
            commit = commits.open_commit(session, self._repository, self._subject, sha, number=pull.number)
            commit.is_open = sha == pull.head.sha
            commit_runs.expect(commit, runs)
            for run in [] if is_for_a_fix and commits.is_being_fixed(commit) else due:
                if is_for_a_fix or not run.expected or commits.without_running(session, commit, run.expected):
                    commit_runs.start(session, service, commit, run, RunTrigger.COMMENT, scope, **options)
            return commit

        return start if due else None

    def _downstream_runs(self, command: Command, pull: PullRequest, sha: str) -> _StartRuns | None:
        """Prepares the scans and runs of the projects that use this package, against the commit and its base."""
        service, package = self._service, self._upstream
        if not package:
            return None
        projects = [name for name in self._projects if name not in self._own_projects]
        cells = command_cells.downstream_cells(service, projects, command, package)
        if not cells:
            return None
        downstream = Downstream(
            suites=tuple(command_cells.downstream_suites(service, projects, package)),
            has_hidden_projects=self._has_hidden_projects,
        )
        compared = self._github.call("GET", self._repository, f"/compare/{pull.base.sha}...{sha}")
        subject, scope = commits.downstream_subject(pull.number), RunScope.upstream_pull_request(package, pull.number)
        base, is_fork = compared["merge_base_commit"]["sha"], pull.is_from_a_fork(self._event.repository)
        taken = dict.fromkeys(cell.recipe.project for cell in cells)
        scans = downstream_scans.prepare_scans(service, taken, scope, sha, base, is_fork)

        def against(commit_sha: str) -> list[Cell]:
            return [cell.but(choices=cell.choices | {package: f"{GIT}{commit_sha}"}) for cell in cells]

        def start(session: Session) -> CommitRow:
            commit = commits.open_commit(session, self._repository, subject, sha, number=pull.number, upstream=package)
            commit.downstream = downstream
            idle = commits.without_running(session, commit, against(sha))
            if not idle:
                return commit
            downstream_scans.start_scans(session, service, commit, scans)
            by_role = {CommitRole.HEAD: commits.with_source(idle, distrusted=is_fork), CommitRole.BASE: against(base)}
            for role, its_cells in by_role.items():
                commits.start_cells(session, service, commit, its_cells, role, RunTrigger.COMMENT, scope, bisect=False)
            return commit

        return start
