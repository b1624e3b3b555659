"""Reads a project's timeline: its tests against its runs, with the upstream releases that came in between."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.model.choices import DECLARED, is_exact
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.results import Outcome
from jaxwatch_core.reports.grid import in_version_order
from jaxwatch_core.reports.run_diff import outcome_in
from jaxwatch_core.views.dashboard import CellFilter, Spot, Timeline, TimelineRow, TimelineRun
from jaxwatch_core.views.runs import RunSummary
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.excerpts import Excerpts, tests_with
from jaxwatch_service.store.results import load_lock, test_names
from jaxwatch_service.store.tables import CellRow, ResultRow, TestRow

Which = Literal["troubled", "all"]
RUNS = 14  # on one page
TESTS = 40
_TROUBLE = (Outcome.FAILED, Outcome.FLAKY, Outcome.KNOWN)
_SEVERITY = list(Outcome)


def _troubled_tests(session: Session, cells: Sequence[CellRow], text: str) -> list[str]:
    """Returns the tests that failed in these cells, most recent first, then the flaky ones, then the known failures."""
    ranks: dict[int, tuple[int, int]] = {}
    for cell in cells:
        result = cell.result
        if result and (result.counts.failed or result.counts.flaky or result.counts.known):
            for test_id, outcome in tests_with(session, result, _TROUBLE):
                rank = (_TROUBLE.index(outcome), -cell.run_id)
                ranks[test_id] = min(rank, ranks.get(test_id, rank))
    ranked = sorted((ranks[test_id], name) for test_id, name in test_names(session, list(ranks)).items())
    return [name for _, name in ranked if text.lower() in name.lower()]


def _tests_by_name(session: Session, project: str, text: str, after: str) -> list[str]:
    """Returns the next page of the project's tests that hold the text, and one more to show whether any follow."""
    names = select(TestRow.name).where(TestRow.project == project, TestRow.name > after)
    if text:
        names = names.where(TestRow.name.icontains(text, autoescape=True))
    return list(session.scalars(names.order_by(TestRow.name).limit(TESTS + 1)))


def _installed_versions(session: Session, result: ResultRow) -> Mapping[str, str]:
    if result.outline.installed:
        return result.outline.installed
    lock = load_lock(session, result)
    return lock.labels if lock else {}


def _upstream_versions(session: Session, cells: Sequence[CellRow]) -> dict[tuple[str, str], set[str]]:
    """Returns the versions of upstream packages that these cells had, by package and choice.

    The choices are kept apart so that `latest` reaching a release is news even if another cell pins that release.
    """
    versions: dict[tuple[str, str], set[str]] = {}
    for row in cells:
        if not (row.result and row.result.lock_id):
            continue
        cell = row.cell
        for name, version in _installed_versions(session, row.result).items():
            if name in cell.choices or (name != cell.recipe.project and cell.recipe.upstream(name)):
                choice = cell.choices.get(name, DECLARED)
                versions.setdefault((name, "" if is_exact(choice) else choice), set()).add(version)
    return versions


def _nearest_version(version: str, others: set[str]) -> str:
    """Returns the highest of the other versions below this one, or if there is none the lowest above it."""
    ordered = in_version_order({version, *others})
    position = ordered.index(version)
    return ordered[position - 1] if position else ordered[1]


def _new_releases(session: Session, by_run: Mapping[int, Sequence[CellRow]]) -> dict[int, tuple[Change, ...]]:
    """Returns, for each run, the upstream versions that none of the earlier runs had."""
    seen: dict[tuple[str, str], set[str]] = {}
    releases = {}
    for run_id in sorted(by_run):
        versions = _upstream_versions(session, by_run[run_id])
        changes = {}
        for key in sorted(versions.keys() & seen.keys()):
            package, _ = key
            for version in in_version_order(versions[key] - seen[key]):
                changes[package, version] = Change(
                    package=package, before=_nearest_version(version, seen[key]), after=version
                )
        releases[run_id] = tuple(changes.values())
        for key, in_this_run in versions.items():
            seen.setdefault(key, set()).update(in_this_run)
    return releases


def _spot(cells: Sequence[CellRow], outcomes: Mapping[CellRow, Outcome]) -> Spot | None:
    """Sums up one test over the cells of one run."""
    ran = [cell for cell in cells if cell in outcomes]
    if not ran:
        return None
    worst = max(ran, key=lambda cell: _SEVERITY.index(outcomes[cell]))
    missed = [cell for cell in cells if cell not in outcomes and (cell.result is None or cell.result.status.is_red)]
    return Spot(
        outcome=outcomes[worst],
        job=lookups.representative_job(worst),
        outcomes=Counter(outcomes[cell] for cell in ran),
        missed=len(missed),
    )


def _timeline_row(excerpts: Excerpts, test: str, columns: Sequence[Sequence[CellRow]]) -> TimelineRow:
    outcomes: dict[CellRow, Outcome] = {}
    for cells in columns:
        for cell in cells:
            if cell.result and (outcome := outcome_in(excerpts.result(cell.result), test)):
                outcomes[cell] = outcome
    # A suite that could not start seems to fail any test. So only the suites that have run this one count.
    suites = {cell.cell.recipe.suite for cell in outcomes if cell.result and cell.result.roster_id}
    spots = (_spot([cell for cell in cells if cell.cell.recipe.suite in suites], outcomes) for cells in columns)
    return TimelineRow(test=test, spots=tuple(spots))


def _timeline_run(summary: RunSummary, cells: Sequence[CellRow], releases: tuple[Change, ...]) -> TimelineRun:
    """Returns the head of a column. Its statuses count only the cells that the filter takes."""
    statuses = Counter(cell.result.status if cell.result else "running" for cell in cells)
    return TimelineRun(**dict(summary) | {"statuses": statuses}, releases=releases)


def timeline(
    session: Session,
    project: str,
    *,
    ref: str,
    wanted: CellFilter,
    before: int | None,
    which: Which,
    text: str,
    after: str,
) -> Timeline:
    """Returns one page of the timeline. `before` pages through the runs, and `after` through the tests."""
    # One more than is shown, so that the last column has something to be compared with.
    runs = session.scalars(lookups.matrix_runs(project, ref, before).limit(RUNS + 1)).all()
    by_run: dict[int, list[CellRow]] = {run.id: [] for run in runs}
    for cell in lookups.cells_of(session, runs):
        if wanted == CellFilter() or wanted.takes(PlannedCell.of(cell.cell)):
            by_run[cell.run_id].append(cell)
    columns = list(by_run.values())[:RUNS]
    if which == "all":
        tests = _tests_by_name(session, project, text, after)
    else:
        tests = _troubled_tests(session, [cell for cells in columns for cell in cells], text)
        if after in tests:
            tests = tests[tests.index(after) + 1 :]
    excerpts = Excerpts(session, project, tests[:TESTS])
    releases = _new_releases(session, by_run)
    summaries = lookups.run_summaries(session, runs[:RUNS])
    return Timeline(
        runs=tuple(_timeline_run(summary, by_run[summary.id], releases[summary.id]) for summary in summaries),
        rows=tuple(_timeline_row(excerpts, test, columns) for test in tests[:TESTS]),
        older=runs[RUNS - 1].id if len(runs) > RUNS else None,
        further=tests[TESTS - 1] if len(tests) > TESTS else None,
    )
