"""Finds a pull request's cells at its merge base, in history or by running them, to show which failures are new."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.runs import OWN_REF, RunScope, RunState, RunTrigger
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_service.context import Service
from jaxwatch_service.github import commits
from jaxwatch_service.queries.lookups import bare_cells_of, has_its_culprits
from jaxwatch_service.queries.past_results import load_cell_result
from jaxwatch_service.store.results import load_lock
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CellRow, CommitRow, CommitRunRow, RegressionRow, RunRow

_HISTORY_READ = 50


def awaits_base(link: CommitRunRow) -> bool:
    """Returns whether a run tests a project's own pull request, and `start_bases` has yet to deal with it."""
    is_own_pull = bool(link.commit.number) and not link.commit.upstream
    return is_own_pull and link.role != CommitRole.BASE and not link.has_base


def base_in_history(session: Session, row: CellRow) -> CellRow | None:
    """Returns an earlier result of the same cell at the merge base, on the same packages, if there is one."""
    revision = row.run.revision
    lock = load_lock(session, row.result) if row.result else None
    if revision is None or revision.base is None or lock is None:
        return None
    with_result = select(CellRow).where(CellRow.key == row.key, CellRow.result_id.is_not(None))
    for earlier in session.scalars(with_result.order_by(CellRow.id.desc()).limit(_HISTORY_READ)):
        if earlier.run.scope.is_partial:
            continue
        if _ran_at(earlier.run, revision.base) and _is_comparable(session, earlier, row, lock):
            return earlier
    return None


def _ran_at(run: RunRow, sha: str) -> bool:
    revision = run.revision
    return revision is not None and revision.commit == sha and revision.trusted and not revision.dirty


def _is_comparable(session: Session, earlier: CellRow, row: CellRow, lock: Lock) -> bool:
    """Returns whether an earlier cell passed or failed with the same recipe as `row`, on the same lock."""
    if earlier.result is None or not (earlier.result.status.is_green or earlier.result.status.is_red):
        return False
    earlier_lock = load_lock(session, earlier.result)
    has_same_lock = earlier_lock is not None and earlier_lock.identity == lock.identity
    return has_same_lock and earlier.cell.recipe.context == row.cell.recipe.context


def pairing_key(commit: CommitRow, row: CellRow) -> str:
    """Returns a key that a cell shares with its base. For an upstream, the two differ in that package's choice."""
    if not commit.upstream:
        return row.key
    return row.cell.but(choices=row.cell.choices | {commit.upstream: ""}).key


def base_cells(session: Session, commit: CommitRow) -> dict[str, CellRow]:
    """Returns the latest of each cell that was run at the commit's merge base, by its pairing key."""
    runs = [link.run_id for link in commit.links if link.role == CommitRole.BASE]
    rows = bare_cells_of(session, runs)
    return {pairing_key(commit, row): row for row in rows}


def start_bases(session: Session, service: Service, commit: CommitRow) -> None:
    """Runs at the merge base the cells that need a base and have none in history, once their run has its culprits."""
    if commit.number is None:
        return
    for link in list(commit.links):
        run = link.run
        if not awaits_base(link) or not has_its_culprits(session, run):
            continue
        link.has_base = True
        if run.state == RunState.CANCELLED or run.revision is None or not run.revision.base:
            continue
        lacking = [row.cell for row in _cells_lacking_a_base(session, commit, run)]
        at_base = commits.with_source(lacking, ref=run.revision.base, via=None, base=None)
        scope = RunScope.merge_base(commit.number)
        commits.start_cells(session, service, commit, at_base, CommitRole.BASE, RunTrigger.PULL_REQUEST, scope)
    session.flush()


def _cells_lacking_a_base(session: Session, commit: CommitRow, run: RunRow) -> list[CellRow]:
    """Returns the cells that fail, and those that the pull request may have fixed, less those that have a base."""
    regressed = select(CellRow.key).join(RegressionRow)
    regressed = regressed.filter_by(project=run.project, state=RegressionState.OPEN, ref=OWN_REF)
    regressed_keys = set(session.scalars(regressed))
    running_at_base = {key for key, row in base_cells(session, commit).items() if row.result_id is None}
    return [
        row
        for row in bare_cells_of(session, [run.id])
        if (load_cell_result(session, row).result.failing or row.key in regressed_keys)
        and row.key not in running_at_base
        and not base_in_history(session, row)
    ]
