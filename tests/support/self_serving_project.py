"""A project whose matrix is in its repository, on the fake GitHub. Git is real, and the tests' results are made up."""

import tempfile
from contextlib import closing
from pathlib import Path

from jaxwatch_core.protocol.tasks import SourceTask
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.settings import GitHubSettings, Policy
from jaxwatch_worker.tasks.dispatch import perform
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine
from support.hosted_project import SITE, HostedProject
from support.service_harness import FRAGILE, GONE, STEADY, has_the_change, report


def own_matrix(keys="suites: {unit: {}}"):
    return {"matrix.yaml": f"projects:\n  mine:\n    source: .\n    {keys}\n"}


class SelfServingProject(HostedProject):
    """A suite fails if the tested revision has a file `breaks-SUITE`. jax 0.6 breaks it, unless there is `mended`.

    A file `requires` holds the project's requirement.
    """

    def __init__(
        self, harness, github, folder, files=None, server="projects: {app: {source: URL, config: matrix.yaml}}"
    ):
        self.harness, self.github, self._folder = harness, github, folder
        github.git.commit("Start", own_matrix() if files is None else files)
        self.configure(server)
        key = github.variables(as_app=True)["JAXWATCH_GITHUB_PRIVATE_KEY"]
        settings = GitHubSettings(api_url=f"{github.origin}/api/v3", app_id="7", private_key=key)
        harness.service.policy = Policy(depth="release", remedies=False, public_url=SITE, github=settings)
        self._client = GitHub(settings)
        self._other_task, harness.perform, harness.suite = harness.perform, self._perform, self._suite
        self.ran = []  # the tasks of cells and probes

    def configure(self, server):
        self.harness.configure(server.replace("URL", f"'{self.github.clone_url}'"))

    def _has(self, revision, path):
        return any(
            self.file_at(commit, path) is not None for commit in (revision.commit, revision.merged_with) if commit
        )

    def _suite(self, task, lock):
        self.ran.append(task)
        if self._has(task.revision, f"breaks-{task.recipe.suite}"):
            return report([STEADY], [GONE.but(kind="AssertionError", message="own")])
        is_broken = has_the_change(lock) and not self._has(task.revision, "mended")
        return report([STEADY], [GONE]) if is_broken else report([STEADY, FRAGILE])

    def _perform(self, task):
        if not isinstance(task, SourceTask):
            if revision := getattr(task, "revision", None):
                self.harness.requires = tuple((self.file_at(revision.commit, "requires") or "").split())
            return super()._perform(task)
        (work := Path(tempfile.mkdtemp(dir=self._folder), "work")).mkdir()
        with closing(AttemptContext(work, Machine(self._folder / "cache"), AttemptLog())) as context:
            return perform(context, task)

    def settle(self):
        """Does every job and writes every report, until no report starts more."""
        self.report()
        while lease := self.harness.claim():
            self.harness.complete(lease)
            self.harness.work()
            self.report()
        self.report()

    def does(self, payload):
        self.receive(payload)
        self.settle()

    def pull(self, number, files, **how):
        """Pushes to a pull request, and returns the conclusion of its check."""
        self.does(self.github.push_to_pull(number, files, send=False, **how))
        return self.verdict(number)

    def say(self, number, words):
        """Gives a command, and returns jaxwatch's last comment."""
        self.does(self.github.say(number, words, send=False))
        return self.github.answers(number)[-1]

    def verdict(self, number):
        return self.github.verdict(self.github.head(number))

    def check(self, sha, name="jaxwatch"):
        return [check for check in self.github.checks if (check["head_sha"], check["name"]) == (sha, name)][-1]

    def summary(self, number):
        return self.check(self.github.head(number))["output"]["summary"]
