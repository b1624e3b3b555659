"""A history that leaves rows in every table of the first release."""

from sqlalchemy import select

from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.runs import RunScope, RunTrigger
from jaxwatch_service.github import commit_runs, commits
from jaxwatch_service.github.checks import publish_commits
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.queue import launches
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CommitRow, DeliveryRow

MATRIX = """
launchers: {lab: {kind: slurm, server: "http://ci.invalid"}}
projects:
  app: {source: "https://git.example.invalid/o/app", github: {issues: true}, matrix: {packages: {jax: latest}}}
  lib: {source: lib, shards: 2, matrix: {packages: {jax: latest}}}
"""
SHA = "b" * 40


def run_at_a_commit(harness, sha=SHA, subject="pr:7", ref="pr:7", **commit):
    """Runs "app" for a GitHub commit, as a push to a pull request would."""
    cells = commits.with_source(commits.cells_for(harness.service, ["app"]), ref=sha)
    with harness.database.writing() as session:
        commits.record_head(session, "o/app", subject, sha, None)
        row = commits.open_commit(session, "o/app", subject, sha, required=[cell.key for cell in cells], **commit)
        commits.start_cells(
            session, harness.service, row, cells, CommitRole.HEAD, RunTrigger.PUSH, RunScope.parse(ref), bisect=False
        )
    _work_at(harness, sha)


def repeat_the_commit(harness, sha=SHA):
    """Runs the commit's cells again, as a click on "Re-run" would."""
    with harness.database.writing() as session:
        commit = session.scalars(select(CommitRow).filter_by(sha=sha)).one()
        commit_runs.run_again(
            session, harness.service, commit, commits.latest_cells(session, commit).values(), bisect=False
        )
    _work_at(harness, sha)


def _work_at(harness, sha):
    usual, harness.revision = harness.revision, Revision(content=sha, commit=sha)
    harness.work()
    harness.revision = usual
    publish_commits(harness.service)


def run_through_a_launcher(harness, project):
    """Runs the project, with its first job done by a launched worker."""
    harness.start(project)
    with harness.database.writing() as session:
        order = launches.request_next_launch(session, harness.service, harness.service.launchers[0])
        lease = launches.claim_launched_job(
            session, harness.service, launches.launch_id_for(session, order.token), harness.worker_info.but(id="pod")
        )
    harness.complete(lease)
    harness.work()


def play_history(harness):
    """Fills the store with six runs.

    In runs 1 to 3, lib passes, app passes, and jax breaks app. Runs 4 and 5 are a pull request and its re-run. In
    run 6 jax breaks lib, and the search is left under way.
    """
    harness.latest["jax"] = "0.5.0"
    run_through_a_launcher(harness, "lib")
    harness.break_it()
    announce_causes(harness.service)
    run_at_a_commit(harness, number=7)
    repeat_the_commit(harness)
    with harness.database.writing() as session:
        payload = {"repository": {"full_name": "o/app"}, "ref": "refs/heads/é", "after": SHA}
        session.add(DeliveryRow(guid="1", digest="1", payload=payload, state="done", received=1))
    harness.start("lib")
    harness.work(jobs=10)
