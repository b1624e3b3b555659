"""Each kind of task gets back its own type of result from the store."""

import json
import zlib
from contextlib import closing
from datetime import UTC, datetime
from typing import get_args

import pytest
from sqlalchemy import LargeBinary, literal, update

from jaxwatch_core.model.edits import ChangedUse
from jaxwatch_core.model.names import Answer, AnyOf, Has, Place, ReleaseNames, SourceUses, Use
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol import results
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.protocol.tasks import AnyTask
from jaxwatch_service.store.database import Database
from jaxwatch_service.store.results import load_task_result, save_result
from jaxwatch_service.store.tables import AttemptRow, ResultRow
from support.queue_harness import FAIL, LOCK, QueueHarness
from support.servers.databases import BOTH, empty_database

DAY = datetime(2027, 1, 1, tzinfo=UTC)
USE = Use(lookup="jax:old", guard=AnyOf(parts=[Has(lookup="jax:new")]), places=[Place(file="a.py", line=1)])
ANSWERS = {"jax:old": Answer(warnings={2: "It is deprecated."})}
PATCH = Patch.between({"a.py": "old\r\n"}, {"a.py": "new\r\n"})
EXAMPLES = {
    "source": results.SourceResult(revision=Revision(content="c")),
    "resolve": results.ResolveResult(lock=LOCK),
    "test": FAIL,
    "inspect": results.InspectResult(inspection=results.Inspection(holds={"jax.jit": True})),
    "declarations": results.DeclarationsResult(declarations=results.Declarations(bounds={"jax": ">=1"})),
    "releases": results.ReleasesResult(releases=[Release(version="1", uploaded=DAY)]),
    "evidence": results.ScanWheelsResult(suspects=[(Clue(text="gone"), "2")]),
    "project_urls": results.ProjectUrlsResult(urls={"Changelog": "https://lib.example.invalid/news"}),
    "uses": results.UsesResult(source=SourceUses(uses=[USE], requires=["jax"])),
    "dependency_uses": results.DependencyUsesResult(sources=[SourceUses(name="chex", version="1", uses=[USE])]),
    "names": results.NamesResult(names=ReleaseNames(version="1", label="1", python="3.12", answers=ANSWERS)),
    "rewrite": results.RewriteResult(patch=PATCH, changed=[ChangedUse(place=USE.places[0], change="old → new")]),
    "require": results.RequireResult(patch=PATCH, places=["a.py:1"]),
    "fixer": results.FixerResult(patch=PATCH, changed=["a.py"], touched_tests=["a.py::test_it"]),
    "commits": results.CommitsResult(commits=[results.Commit(sha="a", subject="Tidy", date=DAY)]),
}
TASKS = [task_type.model_construct() for task_type in get_args(AnyTask)]
# Before schema 0006, every result was stored with all of these fields.
EMPTY_FIELDS = {"revision": None, "lock": None, "releases": [], "suspects": [], "commits": [], "turns": []} | {
    "inspection": None,
    "declarations": None,
}


@pytest.fixture(params=BOTH)
def queue_harness(request, tmp_path):
    with empty_database(request.param, tmp_path) as url, closing(Database(url)) as database:
        database.migrate()
        yield QueueHarness(database)


def test_each_kind_of_result_comes_back_as_it_was_saved(queue_harness):
    with queue_harness.database.writing() as session:
        rows = {task.kind: save_result(session, "p", EXAMPLES[task.kind]) for task in TASKS}
        session.expire_all()
        assert {task.kind: load_task_result(session, rows[task.kind], task) for task in TASKS} == EXAMPLES


def test_a_result_stored_in_the_one_shape_for_all_kinds_is_read_by_its_task(queue_harness):
    with queue_harness.database.writing() as session:
        for task in (task for task in TASKS if task.kind != "test"):
            result = EXAMPLES[task.kind]
            row = save_result(session, "p", result)
            flat = {"status": "passed"} | EMPTY_FIELDS | result.model_dump(mode="json", exclude={"kind", "lock"})
            packed = literal(zlib.compress(json.dumps(flat).encode()), LargeBinary)
            session.execute(update(ResultRow).where(ResultRow.id == row.id).values(outline=packed))
            session.expire_all()
            assert load_task_result(session, row, task) == result


@pytest.mark.parametrize("status", [Status.UNINSTALLABLE, *results.NOT_EVIDENCE])
def test_a_task_that_was_not_done_comes_back_as_not_done(queue_harness, status):
    not_done = results.NotDone(status=status, reason="No.", transient=True)
    with queue_harness.database.writing() as session:
        row = save_result(session, "p", not_done)
        session.expire_all()
        loaded = {task.kind: load_task_result(session, row, task) for task in TASKS}
    assert loaded.pop("test") == results.SuiteResult(status=status, reason="No.")
    assert all(result == not_done for result in loaded.values())


def test_a_result_of_another_kind_is_an_error_and_never_a_pass(queue_harness):
    queue_harness.start("many")
    lease = queue_harness.claim()
    queue_harness.complete(lease, EXAMPLES["releases"])
    stored = queue_harness.do(lambda session: session.get_one(AttemptRow, lease.attempt).result.outline)
    assert stored.status is Status.ERROR
    assert stored.reason == "The worker sent a releases result for a test task."
