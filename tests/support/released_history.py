"""A history that leaves rows in every table of the first release."""

from sqlalchemy import select

from jaxwatch_core.model.recipe import Revision
from jaxwatch_service.github import commits
from jaxwatch_service.github.checks import publish_commits
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.queue import launches
from jaxwatch_service.store.tables import CommitRow, DeliveryRow

MATRIX = """
launchers: {lab: {kind: slurm, server: "http://ci.invalid"}}
projects:
  app: {source: "https://git.example.invalid/o/app", github: {issues: true}, matrix: {packages: {jax: latest}}}
  lib: {source: lib, shards: 2, matrix: {packages: {jax: latest}}}
"""
SHA = "b" * 40


def run_at_a_commit(stage, sha=SHA, subject="pr:7", ref="pr:7", **commit):
    cells = commits.with_source(commits.cells_for(stage.service, ["app"]), ref=sha)
    with stage.database.writing() as session:
        commits.record_head(session, "o/app", subject, sha, None)
        row = commits.open_commit(session, "o/app", subject, sha, required=[cell.key for cell in cells], **commit)
        commits.start_cells(session, stage.service, row, cells, "head", "push", ref, bisect=False)
    _work_at(stage, sha)


def repeat_the_commit(stage, sha=SHA):
    with stage.database.writing() as session:
        commit = session.scalars(select(CommitRow).filter_by(sha=sha)).one()
        commits.run_again(session, stage.service, commit, commits.latest_cells(session, commit).values(), bisect=False)
    _work_at(stage, sha)


def _work_at(stage, sha):
    usual, stage.revision = stage.revision, Revision(content=sha, commit=sha)
    stage.work()
    stage.revision = usual
    publish_commits(stage.service)


def run_through_a_launcher(stage, project):
    stage.start(project)
    with stage.database.writing() as session:
        order = launches.order_next(session, stage.service, stage.service.launchers[0])
        lease = launches.claim(session, stage.service, launches.id_for(session, order.token), stage.offer.but(id="pod"))
    stage.complete(lease)
    stage.work()


def play_history(stage):
    """Runs 1 to 3: lib passes, app passes, and jax breaks app. 4 and 5: a pull request and its re-run. 6: jax breaks
    lib, whose search is left under way."""
    stage.latest["jax"] = "0.5.0"
    run_through_a_launcher(stage, "lib")
    stage.break_it()
    announce_causes(stage.service)
    run_at_a_commit(stage, number=7)
    repeat_the_commit(stage)
    with stage.database.writing() as session:
        payload = {"repository": {"full_name": "o/app"}, "ref": "refs/heads/é", "after": SHA}
        session.add(DeliveryRow(guid="1", digest="1", payload=payload, state="done", received=1))
    stage.start("lib")
    stage.work(jobs=10)
