"""Runs that GitHub started belong to one commit, whatever their requests say."""

import pytest
from sqlalchemy import select

from jaxwatch_core.github.events import parse_event
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.runs import RunScope
from jaxwatch_service.github import commit_runs, commits
from jaxwatch_service.github.checks import publish_commits
from jaxwatch_service.github.handlers import effect_of
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CommitRow, OutboxRow
from support.service_harness import FRAGILE, GONE, STEADY, report

MATRIX = "projects: {app: {source: 'https://git.example.invalid/o/app', matrix: {python: [3.11, 3.12]}}}"


def start_at(harness, sha, subject, trigger, ref, **commit):
    cells = commits.with_source(commits.cells_for(harness.service, ["app"]), ref=sha)
    harness.revision = Revision(content=sha, commit=sha)
    with harness.database.writing() as session:
        row = commits.open_commit(session, "o/app", subject, sha, **commit)
        commits.start_cells(
            session, harness.service, row, cells, CommitRole.HEAD, trigger, RunScope.parse(ref), bisect=False
        )
    harness.work()


def press_rerun_on_github(harness, sha, pythons):
    harness.revision = Revision(content=sha, commit=sha)
    with harness.database.writing() as session:
        commit = session.scalars(select(CommitRow).filter_by(sha=sha)).one()
        latest = commits.latest_cells(session, commit).values()
        chosen = [(link, row) for link, row in latest if row.cell.recipe.python in pythons]
        commit_runs.run_again(session, harness.service, commit, chosen, bisect=False)
    harness.work(jobs=1 + len(pythons))


def test_a_pull_request_is_run_again_at_its_own_commit(harness):
    harness.configure(MATRIX)
    start_at(harness, "b" * 40, "pr:7", "pull_request", "pr:7", number=7)
    job = harness.api("/runs/1")["cells"][1]["job"]
    for path, cells in (("/runs/1/rerun", 2), (f"/jobs/{job}/rerun", 1)):
        run = harness.post(path)
        assert run["ref"] == "pr:7"
        assert len(run["cells"]) == cells
        (fetch,) = harness.api("/jobs", run=run["id"])
        assert harness.api(f"/jobs/{fetch['id']}")["task"]["source"]["ref"] == "b" * 40
    assert "Run now" not in harness.page("/projects/app", ref="pr:7")


def test_a_branch_that_is_pushed_back_to_an_earlier_commit_stands_by_that_commit(harness):
    harness.configure(MATRIX)
    failing, passing = "b" * 40, "c" * 40
    harness.suite = lambda task, lock: report([STEADY, FRAGILE], [GONE] if task.revision.commit == failing else [])
    for sha in (failing, passing, failing):
        start_at(harness, sha, "refs/heads/main", "push", "")
    assert harness.api("/projects/app")["projects"][0]["statuses"] == {"failed": 2}


def test_a_re_run_of_one_cell_or_of_an_old_commit_hides_no_failure(harness):
    harness.configure(MATRIX)
    old, new = "b" * 40, "c" * 40

    def suite(task, lock):
        is_broken = task.revision.commit == new and task.recipe.python == "3.12"
        return report([STEADY, FRAGILE], [GONE] if is_broken else [])

    harness.suite = suite
    for sha in (old, new):
        start_at(harness, sha, "refs/heads/main", "push", "")
    for sha, pythons in ((old, ["3.11", "3.12"]), (new, ["3.11"])):
        press_rerun_on_github(harness, sha, pythons)
        assert harness.api("/runs")[0]["statuses"] == {"passed": len(pythons)}
        assert harness.api("/projects/app")["projects"][0]["statuses"] == {"passed": 1, "failed": 1}


@pytest.mark.parametrize(("name", "ref"), [("jaxwatch", "pr:7"), ("jaxwatch (push)", "push:topic")])
@pytest.mark.parametrize("is_of_a_cell", [False, True])
def test_the_re_run_button_tells_a_push_from_a_pull_request_whatever_the_check_is_called(
    new_harness, name, ref, is_of_a_cell
):
    keys = "github: {allow: friend}, matrix: {env: {MODE: (push)}}"
    harness = new_harness(f"projects: {{app: {{source: 'https://git.example.invalid/o/app', {keys}}}}}")
    sha = "b" * 40
    start_at(harness, sha, "pr:7", "pull_request", "pr:7", number=7)
    start_at(harness, sha, "refs/heads/topic", "push", "push:topic")
    publish_commits(harness.service)
    with harness.database.reading() as session:
        checks = [state for state in session.scalars(select(OutboxRow.wanted)) if "external_id" in state]
    (check,) = (
        check
        for check in checks
        if check["name"].split(" / ")[0] == name and bool(check["external_id"]) == is_of_a_cell
    )
    pressed = {"head_sha": sha, "name": check["name"], "external_id": f"{check['external_id']}:{check['generation']}"}
    payload = {"repository": {"full_name": "o/app"}, "sender": {"login": "friend"}, "action": "rerequested"}
    effect = effect_of(harness.service, None, parse_event(payload | {"check_run": pressed}))
    with harness.database.writing() as session:
        effect(session)
    assert [run["ref"] for run in harness.api("/runs", state="running")] == [ref]
