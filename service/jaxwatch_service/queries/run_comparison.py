"""Compares any two stored runs."""

from collections import Counter

from sqlalchemy.orm import Session

from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.results import Status
from jaxwatch_core.reports.run_diff import pair_cells, shifted_tests
from jaxwatch_core.views.dashboard import CellComparison, Comparison, Shift
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.results import load_lock, load_result
from jaxwatch_service.store.tables import CellRow, ResultRow, RunRow

_MOST_TESTS_NAMED = 50


def _same_passes(base: ResultRow, head: ResultRow) -> bool:
    """Whether both passed with the same outcomes, so that neither has to be loaded."""
    both_passed = base.status is Status.PASSED and head.status is Status.PASSED
    return both_passed and (base.roster_id, base.outcomes) == (head.roster_id, head.outcomes)


def _compare_cells(session: Session, base: CellRow | None, head: CellRow | None) -> CellComparison:
    """Compares one cell of two runs: its packages, and each test whose outcome differs."""
    comparison = CellComparison(
        base=lookups.cell_view(session, base) if base else None, head=lookups.cell_view(session, head) if head else None
    )
    before = base.result if base else None
    after = head.result if head else None
    if before is None or after is None:
        return comparison
    lock_before, lock_after = load_lock(session, before), load_lock(session, after)
    if lock_before and lock_after:
        comparison = comparison.but(changes=difference(lock_before.labels, lock_after.labels))
    if _same_passes(before, after):
        return comparison
    counts, named = shifted_tests(load_result(session, before), load_result(session, after), _MOST_TESTS_NAMED)
    return comparison.but(counts=dict(counts), tests={shift: tuple(tests) for shift, tests in named.items()})


def _worst_first(cell: CellComparison) -> tuple[int, int, bool, bool]:
    is_red = bool(cell.head and cell.head.status and cell.head.status.is_red)
    return -cell.counts.get("broke", 0), -cell.counts.get("fixed", 0), cell.is_unchanged, not is_red


def compare_runs(session: Session, base_id: int, head_id: int) -> Comparison:
    """Pairs the cells of two runs, and says for each pair which packages changed and which tests broke or mended."""
    base, head = lookups.find(session, RunRow, base_id), lookups.find(session, RunRow, head_id)
    base_cells = lookups.cells_of(session, [base], attempts=True)
    head_cells = lookups.cells_of(session, [head], attempts=True)
    cells = []
    counts: Counter[Shift] = Counter()
    for in_base, in_head in pair_cells([row.cell for row in base_cells], [row.cell for row in head_cells]):
        base_cell = None if in_base is None else base_cells[in_base]
        head_cell = None if in_head is None else head_cells[in_head]
        cells.append(_compare_cells(session, base_cell, head_cell))
    cells.sort(key=_worst_first)
    for cell in cells:
        counts += Counter(cell.counts)
    return Comparison(
        base=lookups.linked_run(session, base, base_cells),
        head=lookups.linked_run(session, head, head_cells),
        counts=counts,
        cells=tuple(cells),
    )
