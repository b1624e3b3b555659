"""A project's tests against its runs, with the upstream releases that came in between."""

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
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.excerpts import Excerpts, tests_with
from jaxwatch_service.store.results import load_lock, test_names
from jaxwatch_service.store.tables import CellRow, TestRow

Which = Literal["troubled", "all"]
RUNS, TESTS = 14, 40
_TROUBLE = (Outcome.FAILED, Outcome.FLAKY, Outcome.KNOWN)
_SEVERITY = list(Outcome)


def _troubled_tests(session: Session, cells: Sequence[CellRow], text: str) -> list[str]:
    """Those that failed most recently come first, then those that were flaky, then the known failures."""
    latest: dict[int, tuple[int, int]] = {}
    for cell in cells:
        if (row := cell.result) and (row.counts.failed or row.counts.flaky or row.counts.known):
            for id, outcome in tests_with(session, row, _TROUBLE):
                rank = (_TROUBLE.index(outcome), -cell.run_id)
                latest[id] = min(rank, latest.get(id, rank))
    names = test_names(session, list(latest))
    return [
        name for _, name in sorted((latest[id], name) for id, name in names.items()) if text.lower() in name.lower()
    ]


def _named_tests(session: Session, project: str, text: str, after: str) -> list[str]:
    names = select(TestRow.name).where(TestRow.project == project, TestRow.name > after)
    names = names.where(TestRow.name.icontains(text, autoescape=True)) if text else names
    return list(session.scalars(names.order_by(TestRow.name).limit(TESTS + 1)))


def _upstream_versions(session: Session, cells: Sequence[CellRow]) -> dict[tuple[str, str], set[str]]:
    """By package and choice, so that `latest` reaching a release is news even if another cell pins that release."""
    found: dict[tuple[str, str], set[str]] = {}
    for row in cells:
        if row.result and row.result.lock_id:
            cell, installed = row.cell, row.result.outline.installed
            lock = None if installed else load_lock(session, row.result)
            for name, version in (lock.labels if lock else installed).items():
                if name in cell.choices or (name != cell.recipe.project and cell.recipe.upstream(name)):
                    choice = cell.choices.get(name, DECLARED)
                    found.setdefault((name, "" if is_exact(choice) else choice), set()).add(version)
    return found


def _new_releases(session: Session, by_run: Mapping[int, Sequence[CellRow]]) -> dict[int, tuple[Change, ...]]:
    seen: dict[tuple[str, str], set[str]] = {}
    releases = {}
    for run_id in sorted(by_run):
        versions, changes = _upstream_versions(session, by_run[run_id]), {}
        for key in sorted(versions.keys() & seen.keys()):
            for version in in_version_order(versions[key] - seen[key]):
                ordered = in_version_order({version, *seen[key]})
                nearest = ordered[ordered.index(version) - 1] if ordered[0] != version else ordered[1]
                changes[key[0], version] = Change(package=key[0], before=nearest, after=version)
        releases[run_id] = tuple(changes.values())
        seen |= {key: seen.get(key, set()) | own for key, own in versions.items()}
    return releases


def _row(excerpts: Excerpts, test: str, columns: Sequence[Sequence[CellRow]]) -> TimelineRow:
    outcomes = {
        cell: outcome_in(excerpts.result(cell.result), test) for cells in columns for cell in cells if cell.result
    }
    # A suite that could not start fails only the tests that are its own.
    suites = {cell.cell.recipe.suite for cell, one in outcomes.items() if one and cell.result and cell.result.roster_id}

    def spot(cells: Sequence[CellRow]) -> Spot | None:
        own = [cell for cell in cells if cell.cell.recipe.suite in suites]
        ran = [(outcome, cell) for cell in own if (outcome := outcomes.get(cell))]
        if not ran:
            return None
        worst, its_cell = max(ran, key=lambda pair: _SEVERITY.index(pair[0]))
        silent = (cell.result for cell in own if not outcomes.get(cell))
        return Spot(
            outcome=worst,
            job=lookups.representative_job(its_cell),
            outcomes=Counter(outcome for outcome, _ in ran),
            missed=sum(result is None or result.status.is_red for result in silent),
        )

    return TimelineRow(test=test, spots=tuple(map(spot, columns)))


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
    # One more than is shown, so that the last column has something to be compared with.
    runs = session.scalars(lookups.matrix_runs(project, ref, before).limit(RUNS + 1)).all()
    by_run: dict[int, list[CellRow]] = {run.id: [] for run in runs}
    for cell in lookups.cells_of(session, runs):
        if wanted == CellFilter() or wanted.takes(PlannedCell.of(cell.cell)):
            by_run[cell.run_id].append(cell)
    columns = list(by_run.values())[:RUNS]
    if which == "all":
        tests = _named_tests(session, project, text, after)
    else:
        tests = _troubled_tests(session, [cell for cells in columns for cell in cells], text)
        tests = tests[tests.index(after) + 1 :] if after in tests else tests
    excerpts, releases = Excerpts(session, project, tests[:TESTS]), _new_releases(session, by_run)
    return Timeline(
        runs=tuple(
            TimelineRun(
                **dict(run) | {"statuses": Counter(one.result.status if one.result else "running" for one in cells)},
                releases=releases[run.id],
            )
            for run, cells in zip(lookups.run_summaries(session, runs[:RUNS]), columns, strict=True)
        ),
        rows=tuple(_row(excerpts, test, columns) for test in tests[:TESTS]),
        older=runs[RUNS - 1].id if len(runs) > RUNS else None,
        further=tests[TESTS - 1] if len(tests) > TESTS else None,
    )
