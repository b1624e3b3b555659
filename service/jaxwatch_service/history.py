"""A test's results by environment and commit, each failure with what changed since the last pass."""

import re
from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.comparison import Finished, Surroundings
from jaxwatch_core.known import pattern_of
from jaxwatch_core.lock import difference
from jaxwatch_core.results import INSTALL, SUITE, Outcome
from jaxwatch_core.views import HistoryEntry
from jaxwatch_service.regressions import finished, past_of
from jaxwatch_service.reports import planned
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.results import OUTCOME_CODES, outcome_codes, roster_names
from jaxwatch_service.store.tables import CellRow, ResultRow, RunRow, TestRow

_MOST_TESTS = 50
_MOST_CELLS_READ = 5000


def matching_tests(session: Session, project: str | None, text: str) -> dict[str, list[str]]:
    """By project: the tests with this id or beneath it, or else those whose id holds the text."""
    literal = max(re.split(r"[*?]", text), key=len)
    query = select(TestRow.project, TestRow.name).where(TestRow.name.contains(literal, autoescape=True))
    rows = session.execute(query.where(TestRow.project == project) if project else query).all()
    if text in (SUITE, INSTALL):
        projects = [project] if project else session.scalars(select(RunRow.project).distinct())
        return {name: [text] for name in projects}
    matches = [row for row in rows if re.fullmatch(pattern_of(text), row.name)]
    matches = matches or [row for row in rows if re.fullmatch(pattern_of(f"*{text}*"), row.name)]
    found: dict[str, list[str]] = {}
    for name, test in sorted(matches)[:_MOST_TESTS]:
        found.setdefault(name, []).append(test)
    return found


def test_history(session: Session, project: str | None, text: str) -> Iterator[HistoryEntry]:
    """Newest first."""
    tests = matching_tests(session, project, text)
    cells = select(CellRow).join(RunRow).join(ResultRow).where(RunRow.project.in_(tests), RunRow.revision.is_not(None))
    positions: dict[int | None, dict[str, int]] = {None: {}}
    for row in session.scalars(cells.order_by(CellRow.run_id.desc(), CellRow.id).limit(_MOST_CELLS_READ)):
        result, wanted = row.result, tests[row.run.project]
        assert result
        if result.roster_id and result.roster_id not in positions:
            positions[result.roster_id] = {
                name: at for at, name in enumerate(roster_names(session, result.roster_id)) if name in wanted
            }
        codes = outcome_codes(result)
        outcomes = {test: OUTCOME_CODES[codes[at]] for test, at in positions[result.roster_id].items()}
        cell = None if result.outline.status.is_green else finished(session, row)
        for test in wanted if row.jobs else ():
            failure = cell.result.failure_of(test) if cell else None
            whole = Outcome.PASSED if test in (SUITE, INSTALL) and (cell is None or cell.result.passes(test)) else None
            if outcome := Outcome.FAILED if failure else outcomes.get(test, whole):
                entry = HistoryEntry(
                    test=test,
                    run=row.run_id,
                    job=row.jobs[0].id,
                    when=moment(row.run.started),
                    revision=row.run.revision,
                    cell=planned(session, row),
                    outcome=outcome,
                    error=failure.headline if failure else "",
                )
                yield _since_last_pass(session, row, cell, entry) if cell and failure else entry


def _since_last_pass(session: Session, row: CellRow, cell: Finished, entry: HistoryEntry) -> HistoryEntry:
    same_row = select(CellRow).where(
        CellRow.run_id == row.run_id, CellRow.row == row.row, CellRow.result_id.is_not(None)
    )
    others = [finished(session, other) for other in session.scalars(same_row).all()]
    surroundings = Surroundings(cell, others, past_of(session, row.run, row.cell))
    if (good := surroundings.last_pass(entry.test) or surroundings.later_pass(entry.test)) is None:
        return entry
    job = session.get_one(CellRow, good.id).jobs[0].id
    return entry.but(last_pass=job, last_pass_revision=good.revision, changes=difference(good.labels, cell.labels))
