"""Pruning makes the store smaller, and changes no answer that still matters."""

import pytest
from sqlalchemy import func, select, update

from jaxwatch_core.model.observations import Remarks
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.queries import project_views
from jaxwatch_service.queue import job_queue
from jaxwatch_service.retention import pruning
from jaxwatch_service.settings import Policy
from jaxwatch_service.store.tables import AttemptRow, CommitRow, RunRow, Table, WorkerRow
from support.released_history import MATRIX, repeat_the_commit, run_at_a_commit, run_through_a_launcher
from support.service_harness import FRAGILE, GONE, STEADY, broken_by_jax, report


@pytest.fixture(autouse=True)
def few_runs_make_the_health(monkeypatch):
    monkeypatch.setattr(project_views, "_RUNS_CONSULTED", 1)


def age(stage, days):
    stage.age(days)
    with stage.database.writing() as session:
        for column in (AttemptRow.finished, CommitRow.touched, WorkerRow.last_seen):
            session.execute(update(column.class_).values({column: column - days * pruning.DAY}))


def prune(stage, days=30):
    """Returns the runs that are left."""
    pruning.prune(stage.database, pruning.expired(stage.database, stage.service.policy, days))
    return sorted(run["id"] for run in stage.api("/runs"))


def sizes(stage):
    with stage.database.reading() as session:
        tables = (mapper.class_ for mapper in Table.registry.mappers)
        return {table: session.scalar(select(func.count()).select_from(table)) for table in tables}


def test_every_table_shrinks_or_is_known_to_last(stage):
    """A new table fails this until `pruning` deletes from it, or lists it in LASTING."""

    def remarkable(task, lock):
        result = report([STEADY, "tests/test_gone.py::test"], [GONE] * (lock.labels["jax"] >= "0.6"))
        result = result if result.failing else report([STEADY, FRAGILE])
        return result.but(report=result.report.but(remarks=Remarks(skips={STEADY: lock.labels["jax"]})))

    stage.configure(MATRIX)
    stage.suite = remarkable
    run_through_a_launcher(stage, "app")
    run_at_a_commit(stage, number=7)
    stage.break_it()
    stage.suite = lambda task, lock: report([STEADY, FRAGILE])
    fixed = stage.run(bisect=False)
    stage.suite, stage.latest["flax"] = broken_by_jax, "0.10.0"
    stage.latest["jax"] = "0.5.1"
    age(stage, 40)
    stage.break_it()
    before = sizes(stage)
    assert prune(stage) == [fixed + 1, fixed + 2]
    assert {table for table, size in sizes(stage).items() if size >= before[table]} == set(pruning.LASTING)


def test_whatever_points_to_a_pruned_table_has_an_index():
    lasting = {table.__table__ for table in pruning.LASTING}
    for table in Table.metadata.sorted_tables:
        unique = [one for one in table.constraints if one.__visit_name__ == "unique_constraint"]
        leading = {next(iter(one.columns)) for one in (*table.indexes, *unique)}
        assert {key.parent for key in table.foreign_keys if key.column.table not in lasting} <= leading, table.name


def test_an_open_regression_keeps_its_proof_and_is_still_closed_by_the_fix(stage):
    stage.configure(MATRIX)
    stage.run()
    opened = stage.break_it()
    for _ in range(3):
        last = stage.run()
    announce_causes(stage.service)
    stage.run("lib")
    age(stage, 40)
    regression, projects = stage.api("/regressions/1"), stage.api("/overview")["causes"]
    assert prune(stage) == [opened - 1, opened, last - 1, last, last + 1]  # health reads two
    assert (stage.api("/regressions/1"), stage.api("/overview")["causes"]) == (regression, projects)
    for job in regression["culprits"][0]["proof"].values():
        assert stage.api(f"/jobs/{job}")["lock"]

    stage.suite = lambda task, lock: report([STEADY, FRAGILE])
    for _ in range(2):
        stage.run(bisect=False)
    age(stage, 40)
    prune(stage)
    announce_causes(stage.service)  # the issue is yet to be closed, from the regression
    assert stage.api("/regressions/1")["state"] == "fixed"
    assert opened not in prune(stage)
    stage.api("/regressions/1", 404)


def test_a_capped_regression_and_the_jobs_that_it_cites_are_kept(stage):
    stage.break_it()
    stage.latest["jax"] = "0.5.3"
    for _ in range(3):
        stage.run()
    age(stage, 40)
    prune(stage)
    ending = stage.api("/regressions/1")["ending"]
    assert ending["state"] == "capped"
    assert [stage.api(f"/jobs/{job}")["status"] for job in (ending["job"], ending["trial"]["job"])] == ["passed"] * 2


def test_a_running_search_keeps_its_history(stage):
    for stage.latest["jax"] in ("0.4.0", "0.4.1", "0.5.0"):
        stage.run()
    age(stage, 40)
    stage.latest["jax"] = "0.6.2"
    stage.start()
    stage.work(jobs=5)
    assert prune(stage) == [1, 2, 3, 4]
    stage.work()
    assert (prune(stage), stage.api("/runs/4")["culprits"][0]["first_bad"]) == ([3, 4], "0.6.0")


def test_reuse_keeps_its_passes_and_never_gets_back_a_voided_one(stage):
    def run_with(key, *failures):
        stage.suite = lambda task, lock: report([STEADY], failures).but(reuse_key=key)
        return stage.run(bisect=False, ref="topic" if failures or key == "fresh" else None)

    def is_reusable(key):
        with stage.database.reading() as session:
            return job_queue.reusable(session, stage.service, key) is not None

    run_with("voided")
    run_with("voided", GONE)
    with stage.database.writing() as session:
        session.execute(update(RunRow).where(RunRow.id == 2).values(ref="push:topic"))
        for table in ("sightings", "regressions"):
            session.execute(Table.metadata.tables[table].delete())
    age(stage, 40)
    fresh = run_with("fresh")
    stage.suite = broken_by_jax
    stage.run(ref="other")
    age(stage, 3)
    assert prune(stage, days=1) == [1, fresh, fresh + 1] and is_reusable("fresh")
    stage.service.policy = Policy(reuse_seconds=100 * pruning.DAY)
    assert not is_reusable("voided")


def test_a_commits_runs_stay_or_go_together(stage):
    stage.configure(MATRIX)
    run_at_a_commit(stage, number=7)
    repeat_the_commit(stage)
    age(stage, 40)
    assert prune(stage) == [1, 2]
    stage.run()
    assert prune(stage) == [3]


def test_a_service_prunes_only_when_told_to(new_stage):
    stage = new_stage()
    for _ in range(3):
        stage.run()
    age(stage, 4000)
    pruning.prune_when_due(stage.service)
    assert len(stage.api("/runs")) == 3
    stage.service.policy = Policy(keep_days=30)
    pruning.prune_when_due(stage.service)
    assert [run["id"] for run in stage.api("/runs")] == [3, 2]
