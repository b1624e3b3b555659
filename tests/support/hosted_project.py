"""A project on the fake GitHub, whose remedies a ServiceHarness proves with made-up results."""

import subprocess

from sqlalchemy import delete

from jaxwatch_core.github.events import parse_event
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import (
    Declarations,
    DeclarationsResult,
    NotDone,
    ReleasesResult,
    RequireResult,
    SourceResult,
)
from jaxwatch_core.protocol.tasks import CommitsTask, DeclarationsTask, ReleasesTask, RequireTask, SourceTask
from jaxwatch_service.github import outbox
from jaxwatch_service.github.checks import publish_commits
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.fixes.issue_requests import answer_issues
from jaxwatch_service.github.handlers import effect_of
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.github.senders import Senders
from jaxwatch_service.settings import GitHubSettings, Policy
from jaxwatch_service.store.tables import CursorRow
from support.service_harness import FRAGILE, GONE, STEADY, report

SITE = "https://ci.example.invalid"
REQUIREMENTS = "deps/requirements.txt"


class HostedProject:
    """The project "app", which passed with jax 0.5.0. Nothing happens between calls.

    The releases in `bad` break it, unless its repository has a file `mended`. While the newest release is not among
    them, its remedy is to exclude them, and otherwise a cap. Either is written into REQUIREMENTS.
    """

    def __init__(self, harness, github, keys="issues: true", requirements="# ours\njax\n"):
        self.harness, self.github, self.bad = harness, github, {"0.6.0", "0.6.1", "0.6.2"}
        github.git.commit("Start", {REQUIREMENTS: requirements, "README.md": "An app"})
        project = f"source: '{github.clone_url}', notify: '{github.origin}/slack', github: {{{keys}}}"
        harness.configure(f"projects: {{app: {{{project}, matrix: {{packages: {{jax: latest}}}}}}}}")
        key = github.variables(as_app=True)["JAXWATCH_GITHUB_PRIVATE_KEY"]
        settings = GitHubSettings(api_url=f"{github.origin}/api/v3", app_id="7", private_key=key)
        harness.service.policy = Policy(depth="release", public_url=SITE, github=settings)
        self._client = GitHub(settings)
        self._other_task, harness.perform, harness.suite = harness.perform, self._perform, self._suite
        harness.latest["jax"] = "0.5.0"
        harness.run()
        harness.latest["jax"] = "0.6.2"

    def file_at(self, commit, path=REQUIREMENTS):
        shown = subprocess.run(["git", "show", f"{commit}:{path}"], cwd=self.github.git.folder, capture_output=True)
        return None if shown.returncode else shown.stdout.decode()

    def _suite(self, task, lock):
        is_broken = lock.releases["jax"] in self.bad and self.file_at(task.revision.commit, "mended") is None
        return report([STEADY], [GONE]) if is_broken else report([STEADY, FRAGILE])

    def _perform(self, task):
        match task:
            case SourceTask(source=source):
                git = self.github.git.git
                commit = git("rev-parse", source.ref or "main")
                base = source.base and git("merge-base", source.base, commit)
                is_trusted = bool(git("branch", "--contains", commit))
                revision = Revision(content=commit, commit=commit, base=base, from_git=True, trusted=is_trusted)
                return SourceResult(revision=revision)
            case ReleasesTask():
                releases = self._other_task(task).releases
                return ReleasesResult(releases=[release.but(wheel_tags=("py3-none",)) for release in releases])
            case CommitsTask():
                return NotDone(status=Status.UNINSTALLABLE, reason="The harness lists no commits.")
            case DeclarationsTask():
                return DeclarationsResult(declarations=Declarations())
            case RequireTask(revision=revision):
                old = {REQUIREMENTS: self.file_at(revision.commit)}
                patch = Patch.between(old, {REQUIREMENTS: old[REQUIREMENTS].replace("jax", task.requirement)})
                return RequireResult(patch=patch, places=(REQUIREMENTS,))
        return self._other_task(task)

    def receive(self, payload):
        """Handles a webhook's payload, as the fake GitHub returns it with `send=False`."""
        effect = effect_of(self.harness.service, self._client, parse_event(payload))
        with self.harness.database.writing() as session:
            effect(session)

    def push(self, files):
        """Commits to main, starts its run, and returns the commit."""
        commit = self.github.git.commit("Move on", files)
        self.receive(self.github.announce_push(send=False))
        return commit

    def work_until_the_culprit(self):
        """Works until the newest run has begun to seek a remedy, and returns that run."""
        while not (run := self.harness.api(f"/runs/{self.harness.api('/runs')[0]['id']}"))["fix_search"]:
            self.harness.complete(self.harness.claim())
        self.report()
        return run

    def report(self):
        """Does what the server's loops would, without the pauses that GitHub's limits call for."""
        service = self.harness.service
        senders = Senders(service, self._client).by_kind()
        has_sent = True
        while has_sent:
            for step in (publish_commits, announce_causes, answer_issues):
                step(service)
            with self.harness.database.writing() as session:
                session.execute(delete(CursorRow).where(CursorRow.name == "outbox"))
            self.github.writes.clear()
            has_sent = outbox.send_next(service, senders)

    def settle(self):
        """Does every job, and writes every report."""
        for _ in range(2):  # a report may start a pull request's base
            self.harness.work()
            self.report()
