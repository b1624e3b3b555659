"""Remedies reach the issue, the notification, the comment and the pages, and no culprit waits for its remedy."""

import subprocess

import pytest
from markdown_it import MarkdownIt
from sqlalchemy import select

from jaxwatch_core.github.messages.remedies import SEEKING, diff_lines
from jaxwatch_core.github.messages.run_summary import run_summary
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.remedy import Remedy
from jaxwatch_core.protocol.tasks import SourceTask
from jaxwatch_service.http.api.run_routes import read_run
from jaxwatch_service.store.tables import RunRow
from support.hosted_project import REQUIREMENTS, SITE, HostedProject
from support.service_harness import GONE, HOSTILE, SHOWN, STEADY, report

EXCLUDED = "jax!=0.6.0,!=0.6.1,!=0.6.2"


@pytest.fixture
def project(harness, github):
    return HostedProject(harness, github)


def diffs_in(markdown):
    return [token.content for token in MarkdownIt().parse(markdown) if token.info == "diff"]


def assert_applies(github, markdown):
    (diff,) = diffs_in(markdown)
    assert f"+{EXCLUDED}\n" in diff
    subprocess.run(["git", "apply", "--check"], input=diff, text=True, cwd=github.git.folder, check=True)


def test_the_culprit_goes_out_first_and_its_remedy_follows(project, harness, github):
    commit = project.push({"README.md": "More"})
    run = project.work_until_the_culprit()
    (issue,), check = github.issues, github.checks[0]
    assert (run["state"], check["conclusion"], len(github.slack)) == ("running", "failure", 1)
    for text in (issue["body"], check["output"]["summary"]):
        assert "jax 0.5.3 → 0.6.0" in text
        assert SEEKING in text
    pages = (f"/runs/{run['id']}", f"/searches/{run['fix_search']['id']}", "/regressions/1")
    assert all("A remedy is being sought" in harness.page(path) for path in pages)

    project.settle()
    assert github.verdict(commit, "jaxwatch (push)") == "failure"
    for text in (issue["body"], check["output"]["summary"], run_summary([read_run(harness.service, run["id"])])):
        assert_applies(github, text)
        assert SEEKING not in text
    link = github.slack[1].rpartition(f"Diff: {SITE}")[2]
    assert harness.get(link).text == diffs_in(issue["body"])[0]
    for page in map(harness.page, (*pages, "/searches/1")):
        assert f"+{EXCLUDED}" in page
        assert "being sought" not in page
        assert link in page.links
    assert f"Tested fix: {EXCLUDED}" in harness.page("/")
    harness.get(f"{link}0", 404)
    harness.get("/api/v1/searches/1/diff", 404)

    assert harness.api(f"/runs/{harness.run()}")["fix_search"] is None
    project.report()
    assert len(github.slack) == 2


def test_a_cap_is_not_worth_a_second_notification(project, harness, github):
    project.bad.add("0.6.3")
    harness.start()
    project.work_until_the_culprit()
    project.settle()
    assert "+jax<0.6.0" in github.issues[0]["body"]
    assert len(github.slack) == 1


def test_a_remedy_gives_way_to_other_jobs_and_outlives_a_push_that_cancels_its_run(project, harness, github):
    project.push({"README.md": "More"})
    project.work_until_the_culprit()
    scheduled = harness.start(trigger="schedule")
    harness.work(jobs=3)
    assert harness.api(f"/runs/{scheduled}")["statuses"] == {"failed": 1}
    project.push({"README.md": "Still more"})
    project.settle()
    assert [run["state"] for run in harness.api("/runs")[:3]] == ["finished", "finished", "cancelled"]
    assert_applies(github, github.issues[0]["body"])


def test_a_pull_request_is_told_the_remedy_and_can_ask_for_a_diff_of_its_own(project, harness, github):
    harness.run()
    project.receive(github.push_to_pull(1, {"README.md": "More"}, send=False))
    project.settle()
    assert_applies(github, github.answers(1)[0])

    project.receive(github.say(1, "/te-ci fix", login="stranger", send=False))
    assert harness.claim() is None
    for _ in range(2):
        project.receive(github.say(1, "/te-ci fix", send=False))
    project.report()
    assert "A fix is being sought" in github.answers(1)[0]
    project.settle()
    comment, answer = github.answers(1)
    assert "being sought" not in comment
    assert f"at `{github.head(1)[:10]}`: Fixed" in answer
    assert_applies(github, answer)


def test_a_forks_fix_stays_untrusted_and_leaves_the_projects_remedy_alone(project, harness, github):
    harness.run()
    remedies, tasks = harness.api("/regressions/1")["culprits"][0]["remedies"], []
    perform, harness.worker_info = harness.perform, harness.worker_info.but(containers=True)
    harness.perform = lambda task: tasks.append(task) or perform(task)
    project.receive(github.push_to_pull(1, {REQUIREMENTS: "# theirs\njax\n"}, fork=True, send=False))
    project.receive(github.say(1, "/te-ci fix", send=False))
    project.settle()
    assert "# theirs" in github.answers(1)[1]
    patched = [task.revision for task in tasks if hasattr(task, "revision") and task.revision.patch]
    assert {revision.trusted for revision in patched} == {False}
    assert harness.api("/regressions/1")["culprits"][0]["remedies"] == remedies


@pytest.mark.parametrize(
    ("case", "words"),
    [("passes", "the tests pass"), ("never passes", "no culprit was found"), ("cancelled", "A comment cancelled")],
)
def test_a_request_for_a_fix_is_told_why_there_is_none(project, harness, github, case, words):
    project.receive(github.push_to_pull(1, {"mended": "yes"}, send=False))
    project.receive(github.say(1, "/te-ci fix", send=False))
    if case == "never passes":
        harness.suite = lambda task, lock: report([STEADY], [GONE.but(test="tests/test_new.py::test_it")])
    if case == "cancelled":
        project.receive(github.say(1, "/te-ci cancel", send=False))
    project.settle()
    assert words in github.answers(1)[-1]
    assert not diffs_in(github.answers(1)[-1])


def test_an_upstreams_pull_request_gets_no_projects_diff(project, harness, github):
    app = "{source: app, github: {public: true}, matrix: {packages: {jax: latest}}}"
    harness.configure(f"upstreams: {{jax: {{repo: '{github.clone_url}'}}}}\nprojects: {{app: {app}}}")
    github.push_to_pull(1, {"README.md": "More"}, send=False)
    project.receive(github.say(1, "/te-ci fix", send=False))
    project.report()
    assert "only on that project's own pull requests" in github.answers(1)[0]
    assert harness.claim() is None
    project.receive(github.say(1, "/te-ci", send=False))
    with harness.database.reading() as session:
        requests = session.scalars(select(RunRow.request).where(RunRow.ref == "jax:1"))
        assert {request.remedies for request in requests} == {False}


def test_a_causes_issue_takes_the_command_for_a_fix_and_no_other(project, harness, github):
    harness.run()
    project.report()
    number, commit = github.issues[0]["number"], github.git.commit("Move on")
    for command in ("/te-ci", "/te-ci fix", "/te-ci fix"):
        project.receive(github.say(number, command, send=False))
    lease = harness.claim()
    assert isinstance(lease.task, SourceTask)
    harness.complete(lease)
    project.settle()
    refusal, answer = github.answers(number)
    assert "the only command is `/te-ci fix`" in refusal
    for text in (answer, github.issues[0]["body"]):
        assert_applies(github, text)
        assert f"tested on `{commit[:10]}`" in text


def test_a_page_shows_a_hostile_diff_as_text_and_the_download_keeps_every_byte(harness, github):
    HostedProject(harness, github, requirements=f"# {HOSTILE}\r\njax\r\n")
    run = harness.api(f"/runs/{harness.run()}")
    page = harness.page(f"/runs/{run['id']}")
    assert SHOWN in page
    assert not page.tags & {"marquee", "@onclick", "@onerror"}
    diff = harness.get(f"/api/v1/searches/{run['fix_search']['id']}/diff").content
    subprocess.run(["git", "apply", "--check"], input=diff, cwd=github.git.folder, check=True)


def shown(old, new):
    diff = Patch.between({"a.py": old}, {"a.py": new}).diff
    remedy = Remedy(kind="rewrite", summary="a → b", diff=diff, revision="abc", search=3)
    return diff, "\n".join(diff_lines([remedy], lambda path: f"{SITE}{path}"))


def test_no_line_of_a_diff_can_leave_its_fence():
    context = "```\n`````\n@everyone <img src=x>\n"
    diff, markdown = shown(f"{context}a\n~~~\n", f"{context}b\n~~~\n")
    assert diffs_in(markdown) == [diff]


@pytest.mark.parametrize(
    ("new", "why"),
    [("b\n" * 20_000, "too long"), ("b\u202e\n", "control"), ("b\rc\n", "control")],
    ids=["long", "reversed", "carriage return"],
)
def test_a_diff_that_cannot_be_shown_exactly_is_only_linked(new, why):
    _, markdown = shown("a\n", new)
    assert why in markdown
    assert f"{SITE}/api/v1/searches/3/diff" in markdown
    assert not diffs_in(markdown)


def test_a_diff_with_crlf_says_that_a_copy_will_not_do():
    assert "CRLF" in shown("a\r\n", "b\r\n")[1]


def test_the_issue_the_check_and_the_pages_say_how_to_reproduce_with_no_server(project, harness, github):
    commit = project.push({"README.md": "More"})
    run = project.work_until_the_culprit()
    (culprit,) = run["culprits"]
    bad, good = (culprit[side]["commands"] for side in ("reproduce_bad", "reproduce_good"))
    assert all(word in bad for word in (commit, github.clone_url, "jax==0.6.0", GONE.test))
    assert good == bad.replace("jax==0.6.0", "jax==0.5.3")
    for text in (github.issues[0]["body"], github.checks[0]["output"]["summary"]):
        assert [token.content.strip() for token in MarkdownIt().parse(text) if token.info == "sh"] == [bad, good]
        assert "jaxwatch repro" not in text
    for path in (f"/runs/{run['id']}", "/regressions/1", f"/jobs/{culprit['proof']['bad_job']}"):
        assert " ".join(bad.split()) in harness.page(path)
