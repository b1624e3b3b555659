"""A commit of the project's own that breaks its branch is announced on the pull request that brought it."""

import pytest
from sqlalchemy import update

from jaxwatch_core.protocol.results import Commit, CommitsResult
from jaxwatch_core.protocol.tasks import CommitsTask
from jaxwatch_service.github.issue_numbers import issue_numbers
from jaxwatch_service.store.tables import OutboxRow
from jaxwatch_worker.source.checkout import revision_at
from support.fakes.github import Refusal
from support.hosted_project import HostedProject
from support.service_harness import DAY, FRAGILE, GONE, STEADY, report


class BreakableProject(HostedProject):
    """Fails, with any jax, while its file `state` says "broken"."""

    def _suite(self, task, lock):
        is_broken = self.file_at(task.revision.commit, "state") == "broken"
        return report([STEADY], [GONE]) if is_broken else report([STEADY, FRAGILE])

    def _perform(self, task):
        if not isinstance(task, CommitsTask):
            return super()._perform(task)
        listed = self.github.git.git(
            "rev-list", "--first-parent", "--reverse", f"{task.good.commit}..{task.bad.commit}"
        )
        shas = [task.good.commit, *listed.split()]
        commits = [
            Commit(sha=sha, subject="Thanks @everyone", date=DAY, revision=revision_at(sha, sha)) for sha in shas
        ]
        return CommitsResult(commits=tuple(commits))

    def merge(self, number, files, author):
        self.github.push_to_pull(number, files, author=author, send=False)
        self.github.close_pull(number, merge=True, send=False)
        return self.github.git.git("rev-parse", "main")

    def run_main(self):
        self.receive(self.github.announce_push(send=False))
        self.settle()


@pytest.fixture
def new_project(new_harness, github):
    return lambda keys: BreakableProject(new_harness(), github, keys)


def test_the_author_is_told_once_and_the_comment_follows_the_fix(new_project, github):
    project = new_project("issues: true")
    project.merge(1, {"a": "1"}, "ann")
    guilty = project.merge(2, {"state": "broken"}, "bob")
    project.merge(3, {"b": "1"}, "cat")
    project.run_main()
    project.run_main()
    (comment,), (issue,), (message,) = github.answers(2), github.issues, github.slack
    print(comment, issue["title"], issue["body"], message, sep="\n\n")
    assert github.answers(1) == github.answers(3) == []
    assert "\n@bob\n" in comment
    assert "@everyone" not in comment
    assert f"Commit `{guilty[:10]}`, from this pull request" in comment
    assert f"Issue: #{issue['number']}" in comment
    assert issue["title"] == f"Commit {guilty[:10]} broke app"
    assert message.startswith(f"Commit {guilty[:10]} broke 1 test in app.")
    with project.harness.database.reading() as session:
        assert issue_numbers(session, "app") == {f"app {guilty[:10]}": issue["number"]}

    project.merge(4, {"state": "mended"}, "bob")
    project.run_main()
    (comment,) = github.answers(2)
    print(comment, github.slack[1])
    assert "**Fixed.**" in comment
    assert (issue["state"], len(github.slack)) == ("closed", 2)


def configure_without_keys(project):
    source = project.github.clone_url
    project.harness.configure(f"projects: {{app: {{source: '{source}', matrix: {{packages: {{jax: latest}}}}}}}}")


def test_the_comment_needs_no_key_and_survives_a_lost_answer(new_project, github):
    configure_without_keys(project := new_project(""))
    github.faults.append(("POST .*/issues/1/comments", Refusal(502), True))
    project.merge(1, {"state": "broken"}, "dependabot[bot]")
    project.run_main()
    with project.harness.database.writing() as session:
        session.execute(update(OutboxRow).where(OutboxRow.due > 0).values(due=0))
    project.report()
    (comment,) = github.answers(1)
    assert "@dependabot" not in comment
    assert (github.issues, github.slack, github.faults) == ([], [], [])
    project.merge(2, {"state": "mended"}, "bob")
    project.run_main()
    assert ["**Fixed.**" in comment for comment in github.answers(1)] == [True]


def test_a_commit_that_was_pushed_directly_gets_only_its_issue(new_project, github):
    project = new_project("issues: true")
    project.merge(1, {"a": "1"}, "ann")
    guilty = project.push({"state": "broken"})
    project.settle()
    assert ([issue["title"] for issue in github.issues], github.comments) == ([f"Commit {guilty[:10]} broke app"], [])


def test_a_repository_that_is_only_watched_gets_no_comment(new_project, github):
    configure_without_keys(project := new_project(""))
    project.merge(1, {"state": "broken"}, "stranger")
    run = project.harness.run()
    project.settle()
    assert [culprit["kind"] for culprit in project.harness.api(f"/runs/{run}")["culprits"]] == ["project"]
    assert github.comments == []
