"""Finds a pull request's cells at its base, in history or by running them, to show which failures are new."""

from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.triage import CheckedCell
from jaxwatch_core.github.verdict import cells_to_retest
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.runs import OWN_REF, RunScope, RunState, RunTrigger
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_service.context import Service
from jaxwatch_service.github import commit_runs, commits
from jaxwatch_service.queries.lookups import bare_cells_of, has_its_culprits
from jaxwatch_service.queries.past_results import load_cell_result
from jaxwatch_service.store.results import load_lock
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CellRow, CommitRow, CommitRunRow, RegressionRow, RunRow

_HISTORY_READ = 50


def awaits_base(link: CommitRunRow) -> bool:
    """Returns whether a run tests a project's own pull request, and `start_bases` has yet to deal with it."""
    return link.commit.is_pull and link.role != CommitRole.BASE and not link.has_base


def is_settled(link: CommitRunRow) -> bool:
    """Returns whether a run has ended, and any run that it needs at the base has been started."""
    return link.run.state != RunState.RUNNING and not awaits_base(link)


def base_in_history(session: Session, row: CellRow) -> CellRow | None:
    """Returns an earlier result of the same cell at the base, on the same packages, if there is one."""
    revision = row.run.revision
    lock = load_lock(session, row.result) if row.result else None
    if revision is None or revision.base is None or lock is None:
        return None
    is_green = row.result is not None and row.result.status.is_green
    with_result = select(CellRow).where(CellRow.key == row.key, CellRow.result_id.is_not(None))
    for earlier in session.scalars(with_result.order_by(CellRow.id.desc()).limit(_HISTORY_READ)):
        if earlier.run.scope.is_partial or not _ran_at(earlier.run, revision.base):
            continue
        if _is_comparable(session, earlier, row, lock):
            return earlier
        if is_green and earlier.result and earlier.result.status.is_red:
            return None  # a pass from before the base broke would hide that the pull request caps the release
    return None


def _ran_at(run: RunRow, sha: str) -> bool:
    revision = run.revision
    return (
        revision is not None
        and revision.commit == sha
        and revision.trusted
        and not (revision.dirty or revision.merged_with)
    )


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
    """Returns the latest of each cell that was run at the commit's base, by its pairing key."""
    runs = [link.run_id for link in commit.links if link.role == CommitRole.BASE]
    rows = bare_cells_of(session, runs)
    return {pairing_key(commit, row): row for row in rows}


def base_of(session: Session, commit: CommitRow, row: CellRow, run_at_base: Mapping[str, CellRow]) -> CellRow | None:
    """Returns the cell to compare with. One that ran for an earlier try may have had another base or packages."""
    if commit.upstream:
        return run_at_base.get(pairing_key(commit, row))
    if not commit.is_pull or row.run.revision is None:
        return None
    own = run_at_base.get(row.key)
    is_for_this_try = own and own.id > row.id and own.cell.recipe.source.ref == row.run.revision.base
    return base_in_history(session, row) or (own if is_for_this_try else None)


def is_new(link: CommitRunRow, row: CellRow) -> bool:
    """Returns whether a pull request adds a cell to the matrix."""
    return link.matrix is not None and row.key in link.matrix.new


def start_bases(session: Session, service: Service, commit: CommitRow) -> None:
    """Runs at the base the cells that need one and have none in history, once their run has its culprits."""
    for link in list(commit.links):
        run = link.run
        if not awaits_base(link) or not has_its_culprits(session, run):
            continue
        link.has_base = True
        if run.state == RunState.CANCELLED or run.revision is None or not run.revision.base:
            continue
        if run.project in service.project_configs and (lacking := _cells_lacking_a_base(session, link)):
            source = commit_runs.source_of(session, link).but(ref=run.revision.base, via=None, base=None, merge=False)
            at_base = commit_runs.prepare_again(session, service, link, source, [(link, row.cell) for row in lacking])
            scope = RunScope.merge_base(int(run.scope.name))
            started = commit_runs.start(
                session, service, commit, at_base, RunTrigger.PULL_REQUEST, scope, CommitRole.BASE
            )
            started.is_repeat = True
    session.flush()


def start_retests(session: Session, service: Service, commit: CommitRow, cells: Sequence[CheckedCell]) -> bool:
    """Starts a retest for each cell that needs one, on the same merge. Returns whether it started any."""
    needed = [
        (checked, pins) for checked, pins in cells_to_retest(cells) if checked.cell.project in service.project_configs
    ]
    linked = commits.latest_cells(session, commit) if needed else {}
    for checked, pins in needed:
        link, row = linked[checked.key]
        assert link.run.revision
        retest = row.cell.but(choices=row.cell.choices | pins, asked_pins=tuple(pins), retests=row.key)
        source = commit_runs.source_of(session, link).but(base=link.run.revision.base)
        prepared = commit_runs.prepare_again(session, service, link, source, [(link, retest)])
        run = commit_runs.start(
            session, service, commit, prepared, RunTrigger.PULL_REQUEST, link.run.scope, bisect=False
        )
        run.is_repeat = True
    session.flush()
    return bool(needed)


def _cells_lacking_a_base(session: Session, link: CommitRunRow) -> list[CellRow]:
    """Returns the cells that fail, and those that the pull request may have fixed, less those that have a base."""
    regressed = select(CellRow.key).join(RegressionRow)
    regressed = regressed.filter_by(project=link.run.project, state=RegressionState.OPEN, ref=OWN_REF)
    regressed_keys = set(session.scalars(regressed))
    return [
        row
        for row in bare_cells_of(session, [link.run_id])
        if (load_cell_result(session, row).result.failing or row.key in regressed_keys)
        and not (is_new(link, row) or base_in_history(session, row))
    ]
