"""Judges a working tree as a server judges a pull request, for `jaxwatch run --base`.

The tree's cells run first. Those that need a comparison then run at the base, as the base's own matrix defines them.
All of these are side runs, so none changes the project's regressions.

Only the base's failures get a search. The verdict waits for every search, and a failure that the base lacks has its
explanation already.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.triage import CellLinks, CheckedCell
from jaxwatch_core.github.verdict import cells_to_retest
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.model.runs import OWN_REF, RunScope, ScopeKind
from jaxwatch_core.regressions.renumbering import renumber_to_match
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.context import NoCells, NotFound, Service
from jaxwatch_service.github.issue_numbers import issue_numbers
from jaxwatch_service.queries.lookups import bare_cells_of, planned_cell
from jaxwatch_service.queries.past_results import culprits_of, occurrences_in
from jaxwatch_service.runs.opening import NewRun, open_run, prepare_run
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.tables import CellRow, RegressionRow


class Comparison:
    """The runs of one working tree and of its base. Let each method's runs end before calling the next."""

    def __init__(self, service: Service, base_name: str) -> None:
        self._service, self._base_name = service, base_name
        self._requests: dict[str, RunRequest] = {}  # by project
        self._runs: list[int] = []
        self._base_runs: list[int] = []
        self._new: set[str] = set()  # the keys of cells that the base's matrix lacks
        self._retests: list[tuple[str, dict[str, str]]] = []  # each as the key of its own cell, and its pins

    def start(self, request: RunRequest) -> int:
        """Starts one project's cells on the working tree, and returns the run. Raises NoCells if there are none."""
        self._runs.append(self._open(prepare_run(self._service, request.but(bisect=False)), ScopeKind.PULL_REQUEST))
        self._requests[request.project] = request
        return self._runs[-1]

    def lacking_a_base(self) -> list[Cell]:
        """Returns the cells that fail, and those that the working tree may have fixed, less those with a base."""
        with self._service.database.reading() as session:
            done = self._new | {row.key for row in bare_cells_of(session, self._base_runs)}
            return [
                row.cell
                for row in bare_cells_of(session, self._runs)
                if row.result and row.key not in done
                if load_result(session, row.result).failing or _has_a_regression(session, row)
            ]

    def start_bases(self, base: Config | None) -> list[int]:
        """Starts the cells that lack a base under the base's configuration, or None if it has no matrix file."""
        lacking, started = self.lacking_a_base(), []
        for project in dict.fromkeys(cell.recipe.project for cell in lacking):
            keys = {cell.key for cell in lacking if cell.recipe.project == project}
            whole = self._prepare_at_base(base, self._requests[project])
            defined = {cell.key: cell for cell in whole.expected_cells} if whole else {}
            retests = [_retest(defined[own], pins) for own, pins in self._retests if own in defined]
            defined |= {cell.key: cell for cell in retests}
            self._new |= keys - defined.keys()
            if whole and (cells := [cell for key, cell in defined.items() if key in keys]):
                started.append(self._open(_with_only(whole, cells), ScopeKind.MERGE_BASE))
        self._base_runs += started
        return started

    def _prepare_at_base(self, base: Config | None, request: RunRequest) -> NewRun | None:
        """Returns the run that a request would be at the base, or None if that has no such project or cell."""
        at_base = request.but(suites=(), tags=())  # which the base may lack
        try:
            return prepare_run(replace(self._service, config=base), at_base)
        except (NoCells, NotFound):
            return None

    def start_retests(self) -> list[int]:
        """Starts a retest for each cell whose tests an upstream release keeps from passing, and returns the runs."""
        started = []
        for checked, pins in cells_to_retest(self.checked_cells()):
            with self._service.database.reading() as session:
                cell = _retest(session.get_one(CellRow, checked.id).cell, pins)
            self._retests.append((checked.key, pins))
            whole = prepare_run(self._service, self._requests[cell.recipe.project].but(bisect=False))
            started.append(self._open(_with_only(whole, [cell]), ScopeKind.PULL_REQUEST))
        self._runs += started
        return started

    def _open(self, new: NewRun, kind: ScopeKind) -> int:
        with self._service.database.writing() as session:
            run = open_run(session, self._service, replace(new, scope=RunScope(kind, self._base_name)))
        self._service.jobs_queued.notify()
        return run.id

    def checked_cells(self) -> list[CheckedCell]:
        """Returns each cell of the working tree, with its result at the base if it ran there."""
        with self._service.database.reading() as session:
            bases = {row.key: row for row in bare_cells_of(session, self._base_runs)}
            return [self._checked(session, row, bases.get(row.key)) for row in bare_cells_of(session, self._runs)]

    def _checked(self, session: Session, row: CellRow, base: CellRow | None) -> CheckedCell:
        result = load_result(session, row.result) if row.result else None
        base_result = load_result(session, base.result) if base and base.result else None
        in_base_run = occurrences_in(session, base.run_id) if base else ()
        at_base = [seen for seen in in_base_run if seen.regression.cell.key == row.key]
        culprits = (culprit for seen in at_base for culprit in culprits_of(seen.regression, seen.search))
        return CheckedCell(
            key=row.key,
            id=row.id,
            run=row.run_id,
            cell=planned_cell(session, row),
            result=result,
            counts_for_the_check=True,
            base=renumber_to_match(base_result, result) if result and base_result else base_result,
            culprits=[culprit for culprit in culprits if culprit.kind == "package"],
            is_new=row.key in self._new,
            retests=row.cell.retests,
            links=CellLinks(issues=issue_numbers(session, row.run.project)),
        )


def _retest(cell: Cell, pins: dict[str, str]) -> Cell:
    return cell.but(choices=cell.choices | pins, asked_pins=tuple(pins), retests=cell.key)


def _with_only(new: NewRun, cells: Sequence[Cell]) -> NewRun:
    return replace(new, expected_cells=cells, plan_inputs=None, dropped=())


def _has_a_regression(session: Session, row: CellRow) -> bool:
    """Whether the project's own branch has an open regression in this cell."""
    query = select(RegressionRow).filter_by(project=row.run.project, ref=OWN_REF, state=RegressionState.OPEN)
    return session.scalar(query.join(CellRow).where(CellRow.key == row.key)) is not None
