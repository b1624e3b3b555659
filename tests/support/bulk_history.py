"""Fills a ServiceHarness with a long history by bulk inserts. The rows are copies of those that real runs left."""

import hashlib
import random
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from urllib.parse import quote

from sqlalchemy import insert, select

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.results import Failure
from jaxwatch_service.store.tables import (
    AttemptRow,
    CellRow,
    DurationsRow,
    FailureRow,
    JobRow,
    LockRow,
    RegressionOccurrenceRow,
    RegressionRow,
    RosterRow,
    RunRow,
    SearchRow,
)
from support.service_harness import GONE, has_the_change, report

MATRIX = """
projects:
  large:
    source: large
    matrix: {packages: {jax: [0.4.3, latest]}}
  small:
    source: small
    matrix: {python: [3.11, 3.12], packages: {jax: [0.4.3, latest]}}
"""
RUNS_PER_ROSTER, RUNS_PER_REGRESSION, BROKEN_TESTS = 4, 10, 12
HOUR = 3600
EXTRA_PACKAGES = tuple(
    Locked(name=f"package-{number}", version="1.2.3", hashes=(f"sha256:{hashlib.sha256(bytes(number)).hexdigest()}",))
    for number in range(30)
)


@dataclass(frozen=True)
class Project:
    """A project of MATRIX, with the number of its cells and of the tests in each."""

    name: str
    tests: int
    cells: int

    @cached_property
    def names(self):
        return [
            f"tests/module_{number // 250:03}_test.py::Case{number // 25}Test::test_operation[float32-{number}]"
            for number in range(self.tests)
        ]


def _suite(project):
    chance, tries = random.Random(project.name), set()
    durations = {test: chance.lognormvariate(-2, 2) for test in project.names}
    broken = [GONE.but(test=test) for test in project.names[:BROKEN_TESTS]]
    unsteady = Failure(test=project.names[-1], kind="AssertionError", message="Not equal to tolerance")

    def suite(task, lock):
        tests = task.only.ids or project.names
        failed = [failure for failure in broken if has_the_change(lock) and task.only.covers(failure.test)]
        result = report(tests, failed, flaky=[] if tries else [unsteady])
        tries.add(lock.identity)
        return result.but(report=result.report.but(durations={test: durations[test] for test in tests}))

    return suite


def _copy(session, row, changes):
    """Inserts a copy of the row for each set of changes, and gives their ids."""
    table = type(row)
    values = {name: getattr(row, name) for name in table.__table__.columns.keys() if name != "id"}  # noqa: SIM118
    rows = [values | change for change in changes]
    return session.scalars(insert(table).returning(table.id, sort_by_parameter_order=True), rows).all() if rows else []


def _rows(**columns):
    """Turns columns into rows: `a=[1, 2]` gives `[{"a": 1}, {"a": 2}]`."""
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _repeat_run(session, run, copies):
    """Copies a finished run. As in real use, each copy has its own locks, and the list of tests changes every few
    runs.
    """
    cells = session.scalars(select(CellRow).where(CellRow.run_id == run.id)).all()
    times = [run.started - HOUR * back for back in range(copies, 0, -1)]
    run.started = times[0] - HOUR
    runs = _copy(session, run, _rows(started=times, finished=[time + 600 for time in times]))
    roster = session.get_one(RosterRow, cells[0].result.roster_id)
    rosters = _copy(session, roster, [{"digest": f"roster {id}"} for id in runs[::RUNS_PER_ROSTER]])
    roster_ids, links = [rosters[at // RUNS_PER_ROSTER] for at in range(copies)], []
    for cell in cells:
        result, lock = cell.result, session.get_one(LockRow, cell.result.lock_id)
        dated = [lock.lock.but(date=lock.lock.date + timedelta(hours=at)) for at in range(copies)]
        locks = _copy(session, lock, _rows(digest=[f"lock {cell.id} {id}" for id in runs], lock=dated))
        results = _copy(session, result, _rows(lock_id=locks, roster_id=roster_ids))
        for table in (DurationsRow, FailureRow):
            for row in session.scalars(select(table).where(table.result_id == result.id)).all():
                _copy(session, row, _rows(result_id=results))
        links.append(_rows(run_id=runs, result_id=results))
    # Run by run, so that ids rise with time.
    order = [(cell, cell_links[at]) for at in range(copies) for cell, cell_links in zip(cells, links, strict=True)]
    cell_changes = [{"key": cell.key, "row": cell.row, "cell": cell.cell} | link for cell, link in order]
    cell_ids = _copy(session, cells[0], cell_changes)
    job_changes = [
        {"task": cell.jobs[0].task, "context": None, "cell_id": id} | link
        for (cell, link), id in zip(order, cell_ids, strict=True)
    ]
    jobs = _copy(session, cells[0].jobs[0], job_changes)
    attempt = session.scalars(select(AttemptRow).join(JobRow).where(JobRow.cell_id == cells[0].id)).first()
    _copy(session, attempt, _rows(job_id=jobs, result_id=[link["result_id"] for _, link in order]))


def repeat_queued_run(harness, run_id, copies):
    """Copies a run whose jobs are queued, to make the queue long."""
    with harness.database.writing() as session:
        cells = session.scalars(select(CellRow).where(CellRow.run_id == run_id)).all()
        for run in _copy(session, session.get_one(RunRow, run_id), [{}] * copies):
            ids = _copy(session, cells[0], [{"run_id": run, "key": cell.key} for cell in cells])
            _copy(session, cells[0].jobs[0], [{"run_id": run, "cell_id": id} for id in ids])


def fill(harness, project, results):
    """Stores about this many test results: a real run and its copies, then two real runs that a release of jax
    breaks.
    """
    harness.suite, harness.latest["jax"], harness.extra_packages = _suite(project), "0.5.3", EXTRA_PACKAGES
    first = harness.run(project.name, trigger="schedule")
    with harness.database.writing() as session:
        _repeat_run(session, session.get_one(RunRow, first), results // (project.tests * project.cells) - 3)
    harness.latest["jax"] = "0.6.2"
    for _ in range(2):
        harness.run(project.name)


def repeat_regressions(harness):
    """Adds a fixed regression, with its search, to one run in ten."""
    with harness.database.writing() as session:
        for row in {regression.project: regression for regression in session.scalars(select(RegressionRow))}.values():
            same_cell = select(CellRow.id, CellRow.run_id).where(CellRow.key == row.cell.key).order_by(CellRow.id)
            cells, runs = zip(*session.execute(same_cell).all()[::RUNS_PER_REGRESSION], strict=True)
            searches = _copy(session, session.get_one(SearchRow, row.search_id), _rows(run_id=runs))
            closed = [
                {"state": "fixed", "open_key": None} | link
                for link in _rows(cell_id=cells, closed_in=runs, search_id=searches)
            ]
            regressions = _copy(session, row, closed)
            session.execute(
                insert(RegressionOccurrenceRow), _rows(run_id=runs, regression_id=regressions, search_id=searches)
            )


def calls(harness, projects):
    """Returns the path of every page and list call, by a name that is the same in any database."""
    found = {path: path for path in ("/", "/runs", "/regressions", "/regressions?state=open", "/workers", "/metrics")}
    lists = (
        *("overview", "projects", "runs", "runs?state=finished", "runs?trigger=manual", "jobs", "jobs?state=done"),
        *("jobs?state=queued", "regressions", "regressions?state=open", "searches", "workers", "queue"),
    )
    found |= {f"/api/v1/{path}": f"/api/v1/{path}" for path in lists}
    for project in projects:
        name = project.name
        head, _, base = (run["id"] for run in harness.api("/runs", project=name, state="finished", limit=3))
        regression = harness.api("/regressions", project=name, state="open")[0]
        values = {
            "run": head,
            "base": base,
            "job": regression["job"],
            "regression": regression["id"],
            "search": regression["search"],
            "failing": quote(regression["tests"][0], safe=""),
            "passing": quote(project.names[project.tests // 2], safe=""),
        }
        paths = (
            *("/projects/{name}", "/projects/{name}?tests=all", "/projects/{name}?tests=all&q=module_0"),
            *("/projects/{name}/test?id={failing}", "/projects/{name}/test?id={passing}", "/badges/{name}.svg"),
            *("/runs?project={name}", "/runs/{run}", "/jobs/{job}", "/compare?base={base}&head={run}"),
            *("/regressions?project={name}", "/regressions/{regression}", "/searches/{search}"),
            *("/api/v1/runs?project={name}", "/api/v1/jobs?run={run}", "/api/v1/regressions?project={name}"),
            *("/runs?project={name}&state=running", "/regressions?project={name}&state=open"),
            *("/api/v1/projects/{name}/grid", "/api/v1/projects/{name}/timeline", "/api/v1/runs/{run}"),
            *("/api/v1/history?test={failing}&project={name}", "/api/v1/history?test={passing}"),
        )
        found |= {f"{name}: {path}": path.format(name=name, **values) for path in paths}
    return found
