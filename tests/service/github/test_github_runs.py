"""Runs that GitHub started belong to one commit, whatever their requests say."""

from sqlalchemy import select

from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.runs import RunScope
from jaxwatch_service.github import commits
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CommitRow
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
        commits.run_again(session, harness.service, commit, chosen, bisect=False)
    harness.work(jobs=1 + len(pythons))


def test_a_pull_request_is_run_again_at_its_own_commit(harness):
    harness.configure(MATRIX)
    start_at(harness, "b" * 40, "pr:7", "pull_request", "pr:7", number=7)
    job = harness.api("/runs/1")["cells"][1]["job"]
    for path, cells in (("/runs/1/rerun", 2), (f"/jobs/{job}/rerun", 1)):
        run = harness.post(path)
        assert (run["ref"], len(run["cells"])) == ("pr:7", cells)
        (fetch,) = harness.api("/jobs", run=run["id"])
        assert harness.api(f"/jobs/{fetch['id']}")["task"]["source"]["ref"] == "b" * 40
    assert "Run now" not in harness.page("/projects/app", ref="pr:7")


def test_a_branch_that_is_pushed_back_to_an_earlier_commit_stands_by_that_commit(harness):
    harness.configure(MATRIX)
    failing, passing = "b" * 40, "c" * 40
    harness.suite = lambda task, lock: report([STEADY, FRAGILE], [GONE] * (task.revision.commit == failing))
    for sha in (failing, passing, failing):
        start_at(harness, sha, "refs/heads/main", "push", "")
    assert harness.api("/projects/app")["projects"][0]["statuses"] == {"failed": 2}


def test_a_re_run_of_one_cell_or_of_an_old_commit_hides_no_failure(harness):
    harness.configure(MATRIX)
    old, new = "b" * 40, "c" * 40

    def suite(task, lock):
        return report([STEADY, FRAGILE], [GONE] * ((task.revision.commit, task.recipe.python) == (new, "3.12")))

    harness.suite = suite
    for sha in (old, new):
        start_at(harness, sha, "refs/heads/main", "push", "")
    for sha, pythons in ((old, ["3.11", "3.12"]), (new, ["3.11"])):
        press_rerun_on_github(harness, sha, pythons)
        assert harness.api("/runs")[0]["statuses"] == {"passed": len(pythons)}
        assert harness.api("/projects/app")["projects"][0]["statuses"] == {"passed": 1, "failed": 1}
