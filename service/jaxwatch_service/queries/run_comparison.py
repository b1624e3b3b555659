"""Compares any two stored runs."""

from collections import Counter

from sqlalchemy.orm import Session

from jaxwatch_core.model.lock import difference
from jaxwatch_core.reports.run_diff import pair_cells, shifted_tests
from jaxwatch_core.views.dashboard import CellComparison, Comparison, Shift
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.results import load_lock, load_result
from jaxwatch_service.store.tables import CellRow, ResultRow, RunRow

_MOST_TESTS_NAMED = 50


def _same_passes(base: ResultRow, head: ResultRow) -> bool:
    both_passed = base.status == head.status == "passed"
    return both_passed and (base.roster_id, base.outcomes) == (head.roster_id, head.outcomes)


def _compare_cells(session: Session, base: CellRow | None, head: CellRow | None) -> CellComparison:
    both = CellComparison(
        base=lookups.cell_view(session, base) if base else None, head=lookups.cell_view(session, head) if head else None
    )
    if not (base and head and (before := base.result) and (after := head.result)):
        return both
    locks = [lock.labels for row in (before, after) if (lock := load_lock(session, row))]
    both = both.but(changes=difference(*locks) if len(locks) == 2 else ())
    if _same_passes(before, after):
        return both
    counts, named = shifted_tests(load_result(session, before), load_result(session, after), _MOST_TESTS_NAMED)
    return both.but(counts=dict(counts), tests={shift: tuple(tests) for shift, tests in named.items()})


def _interest(cell: CellComparison) -> tuple[int, int, bool, bool]:
    is_red = bool(cell.head and cell.head.status and cell.head.status.is_red)
    return -cell.counts.get("broke", 0), -cell.counts.get("fixed", 0), cell.is_unchanged, not is_red


def compare_runs(session: Session, base_id: int, head_id: int) -> Comparison:
    runs = [lookups.find(session, RunRow, id) for id in (base_id, head_id)]
    base, head = (lookups.cells_of(session, [run], attempts=True) for run in runs)
    cells = [
        _compare_cells(session, None if left is None else base[left], None if right is None else head[right])
        for left, right in pair_cells([row.cell for row in base], [row.cell for row in head])
    ]
    cells.sort(key=_interest)
    counts: Counter[Shift] = sum((Counter(one.counts) for one in cells), Counter())
    base_summary, head_summary = lookups.linked_run(session, runs[0], base), lookups.linked_run(session, runs[1], head)
    return Comparison(base=base_summary, head=head_summary, counts=counts, cells=tuple(cells))
