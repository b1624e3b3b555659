"""Pruning makes the store smaller, and changes no answer that still matters."""

import pytest
from sqlalchemy import func, select, update

from jaxwatch_core.model.observations import Observations
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.queries import project_views
from jaxwatch_service.queue import reuse
from jaxwatch_service.retention import pruning
from jaxwatch_service.settings import Policy
from jaxwatch_service.store.tables import AttemptRow, CommitRow, RunRow, Table, WorkerRow
from support.released_history import MATRIX, repeat_the_commit, run_at_a_commit, run_through_a_launcher
from support.service_harness import FRAGILE, GONE, STEADY, broken_by_jax, report


@pytest.fixture(autouse=True)
def few_runs_make_the_health(monkeypatch):
    monkeypatch.setattr(project_views, "_RUNS_CONSULTED", 1)


def age(harness, days):
    harness.age(days)
    with harness.database.writing() as session:
        for column in (AttemptRow.finished, CommitRow.touched, WorkerRow.last_seen):
            session.execute(update(column.class_).values({column: column - days * pruning.DAY}))


def prune(harness, days=30):
    """Returns the runs that are left."""
    pruning.prune(harness.database, pruning.expired(harness.database, harness.service.policy, days))
    return sorted(run["id"] for run in harness.api("/runs"))


def sizes(harness):
    with harness.database.reading() as session:
        tables = (mapper.class_ for mapper in Table.registry.mappers)
        return {table: session.scalar(select(func.count()).select_from(table)) for table in tables}


def test_every_table_shrinks_or_is_known_to_last(harness):
    """A new table fails this until `pruning` deletes from it, or lists it in LASTING."""

    def with_observations(task, lock):
        if lock.labels["jax"] >= "0.6":
            result = report([STEADY, "tests/test_gone.py::test"], [GONE])
        else:
            result = report([STEADY, FRAGILE])
        return result.but(report=result.report.but(remarks=Observations(skips={STEADY: lock.labels["jax"]})))

    harness.configure(MATRIX)
    harness.suite = with_observations
    run_through_a_launcher(harness, "app")
    run_at_a_commit(harness, number=7)
    harness.break_it()
    harness.suite = lambda task, lock: report([STEADY, FRAGILE])
    fixed = harness.run(bisect=False)
    harness.suite, harness.latest["flax"] = broken_by_jax, "0.10.0"
    harness.latest["jax"] = "0.5.1"
    age(harness, 40)
    harness.break_it()
    before = sizes(harness)
    assert prune(harness) == [fixed + 1, fixed + 2]
    assert {table for table, size in sizes(harness).items() if size >= before[table]} == set(pruning.LASTING)


def test_whatever_points_to_a_pruned_table_has_an_index():
    lasting = {table.__table__ for table in pruning.LASTING}
    for table in Table.metadata.sorted_tables:
        unique = [constraint for constraint in table.constraints if constraint.__visit_name__ == "unique_constraint"]
        leading = {next(iter(index.columns)) for index in (*table.indexes, *unique)}
        assert {key.parent for key in table.foreign_keys if key.column.table not in lasting} <= leading, table.name


def test_an_open_regression_keeps_its_proof_and_is_still_closed_by_the_fix(harness):
    harness.configure(MATRIX)
    harness.run()
    opened = harness.break_it()
    for _ in range(3):
        last = harness.run()
    announce_causes(harness.service)
    harness.run("lib")
    age(harness, 40)
    regression, causes = harness.api("/regressions/1"), harness.api("/overview")["causes"]
    assert prune(harness) == [opened - 1, opened, last - 1, last, last + 1]  # health reads two
    assert harness.api("/regressions/1") == regression
    assert harness.api("/overview")["causes"] == causes
    for job in regression["culprits"][0]["proof"].values():
        assert harness.api(f"/jobs/{job}")["lock"]

    harness.suite = lambda task, lock: report([STEADY, FRAGILE])
    for _ in range(2):
        harness.run(bisect=False)
    age(harness, 40)
    prune(harness)
    announce_causes(harness.service)  # the issue is yet to be closed, from the regression
    assert harness.api("/regressions/1")["state"] == "fixed"
    assert opened not in prune(harness)
    harness.api("/regressions/1", 404)


def test_a_capped_regression_and_the_jobs_that_it_cites_are_kept(harness):
    harness.break_it()
    harness.latest["jax"] = "0.5.3"
    for _ in range(3):
        harness.run()
    age(harness, 40)
    prune(harness)
    ending = harness.api("/regressions/1")["ending"]
    assert ending["state"] == "capped"
    assert [harness.api(f"/jobs/{job}")["status"] for job in (ending["job"], ending["trial"]["job"])] == ["passed"] * 2


def test_a_running_search_keeps_its_history(harness):
    for version in ("0.4.0", "0.4.1", "0.5.0"):
        harness.latest["jax"] = version
        harness.run()
    age(harness, 40)
    harness.latest["jax"] = "0.6.2"
    harness.start()
    harness.work(jobs=5)
    assert prune(harness) == [1, 2, 3, 4]
    harness.work()
    assert prune(harness) == [3, 4]
    assert harness.api("/runs/4")["culprits"][0]["first_bad"] == "0.6.0"


def test_reuse_keeps_its_passes_and_never_gets_back_a_voided_one(harness):
    def run_with(key, *failures):
        harness.suite = lambda task, lock: report([STEADY], failures).but(reuse_key=key)
        return harness.run(bisect=False, ref="topic" if failures or key == "fresh" else None)

    def is_reusable(key):
        with harness.database.reading() as session:
            return reuse.find_reusable_attempt(session, harness.service, key) is not None

    run_with("voided")
    run_with("voided", GONE)
    with harness.database.writing() as session:
        session.execute(update(RunRow).where(RunRow.id == 2).values(ref="push:topic"))
        for table in ("sightings", "regressions"):
            session.execute(Table.metadata.tables[table].delete())
    age(harness, 40)
    fresh = run_with("fresh")
    harness.suite = broken_by_jax
    harness.run(ref="other")
    age(harness, 3)
    assert prune(harness, days=1) == [1, fresh, fresh + 1]
    assert is_reusable("fresh")
    harness.service.policy = Policy(remedies=False, reuse_seconds=100 * pruning.DAY)
    assert not is_reusable("voided")


def test_a_commits_runs_stay_or_go_together(harness):
    harness.configure(MATRIX)
    run_at_a_commit(harness, number=7)
    repeat_the_commit(harness)
    age(harness, 40)
    assert prune(harness) == [1, 2]
    harness.run()
    assert prune(harness) == [3]


def test_a_service_prunes_only_when_told_to(new_harness):
    harness = new_harness()
    for _ in range(3):
        harness.run()
    age(harness, 4000)
    pruning.prune_when_due(harness.service)
    assert len(harness.api("/runs")) == 3
    harness.service.policy = Policy(remedies=False, keep_days=30)
    pruning.prune_when_due(harness.service)
    assert [run["id"] for run in harness.api("/runs")] == [3, 2]
