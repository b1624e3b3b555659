"""Loads what a commit's checks and comment need to know of each of its cells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.triage import CellLinks, CheckedCell
from jaxwatch_core.model.reproduction import Reproduction
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunState
from jaxwatch_core.model.upstreams import web_url
from jaxwatch_core.regressions.renumbering import renumber_to_match
from jaxwatch_core.search.reproduction.steps import reproduce_failure
from jaxwatch_service.context import Service
from jaxwatch_service.github import bases, commits
from jaxwatch_service.github.issue_numbers import issue_numbers
from jaxwatch_service.queries.lookups import planned_cell, representative_job
from jaxwatch_service.queries.past_results import culprits_of
from jaxwatch_service.queries.remedy_views import running_fix_search
from jaxwatch_service.store.results import load_lock, load_result
from jaxwatch_service.store.states import CommitRole, SearchStatus
from jaxwatch_service.store.tables import (
    CellRow,
    CommitRow,
    CommitRunRow,
    RegressionOccurrenceRow,
)


def _occurrences(session: Session, row: CellRow | None) -> list[RegressionOccurrenceRow]:
    """Returns the regressions that showed in a cell."""
    if row is None:
        return []
    in_its_run = session.scalars(select(RegressionOccurrenceRow).where(RegressionOccurrenceRow.run_id == row.run_id))
    return [occurrence for occurrence in in_its_run if occurrence.regression.cell.key == row.key]


def _is_same_suite(earlier: CellRow, later: CellRow) -> bool:
    """Returns whether two cells ran the same source in the same way. A downstream source moves on between commands."""
    contents = {row.run.revision.content if row.run.revision else None for row in (earlier, later)}
    return len(contents) == 1 and earlier.cell.recipe.context == later.cell.recipe.context


def checked_cells(session: Session, service: Service, commit: CommitRow) -> list[CheckedCell]:
    """Returns the latest run of each of a commit's cells, with its base and its earlier runs."""
    run_at_base = bases.base_cells(session, commit)
    own_runs = [link.run_id for link in commit.links if link.role != CommitRole.BASE]
    every_row = session.scalars(select(CellRow).where(CellRow.run_id.in_(own_runs))).all()
    cells = []
    issues = {project: issue_numbers(session, project) for project in commits.latest_links(commit)}
    for link, row in commits.present_cells(session, commit):
        base = None if bases.is_new(link, row) else bases.base_of(session, commit, row, run_at_base)
        earlier_rows = [earlier for earlier in every_row if earlier.key == row.key and earlier.id < row.id]
        links = _links(session, service, link, row, issues.get(link.run.project, {}))
        cells.append(replace(_checked_cell(session, link, row, base, earlier_rows), links=links))
    mended = {cell.key for cell in cells if cell.result and cell.result.status.is_green}
    return [cell for cell in cells if cell.retests not in mended]


def _links(
    session: Session, service: Service, link: CommitRunRow, row: CellRow, issues: Mapping[str, int]
) -> CellLinks:
    revision, site = row.run.revision, web_url(row.cell.recipe.source.location)
    changed = link.matrix.changed if link.matrix else None

    def file_url(path: str) -> str | None:
        if not (site and revision and revision.commit):
            return None
        # A merge has no page, but a file that the pull request leaves alone is as the base has it.
        is_the_bases = revision.merged_with and changed is not None and path not in changed
        return f"{site}/blob/{revision.merged_with if is_the_bases else revision.commit}/{quote(path)}"

    def reproduction(test: str) -> Reproduction | None:
        lock = load_lock(session, row.result) if row.result else None
        return reproduce_failure(row.cell, revision, lock, test) if revision and lock else None

    job = representative_job(row) if row.result and row.result.status is not Status.PASSED else None
    return CellLinks(service.policy.url(f"/jobs/{job}" if job else None), file_url, issues, reproduction)


def _checked_cell(
    session: Session, link: CommitRunRow, row: CellRow, base: CellRow | None, earlier_rows: Sequence[CellRow]
) -> CheckedCell:
    """Loads all that a commit's checks and comment need to know of one cell, and of that cell on the base."""
    result = load_result(session, row.result) if row.result else None
    base_result = load_result(session, base.result) if base and base.result else None
    if result and base_result:
        base_result = renumber_to_match(base_result, result)
    here, at_base = _occurrences(session, row), _occurrences(session, base)
    has_a_base = bool(link.commit.is_pull or link.commit.upstream) and not bases.is_new(link, row)
    if base is None:
        base_is_running = has_a_base and not bases.is_settled(link)  # it may yet be started
    else:
        is_searching = any(seen.search and seen.search.state == SearchStatus.RUNNING for seen in at_base)
        base_is_running = is_searching or base.run.state == RunState.RUNNING
    return CheckedCell(
        key=row.key,
        id=row.id,
        run=row.run_id,
        cell=planned_cell(session, row),
        result=result,
        counts_for_the_check=link.role == CommitRole.HEAD and not row.cell.is_extra,
        is_new=bases.is_new(link, row),
        retests=row.cell.retests,
        base=base_result,
        base_is_running=base_is_running,
        culprits=[culprit for seen in (*here, *at_base) for culprit in culprits_of(seen.regression, seen.search)],
        earlier=[
            load_result(session, earlier.result) if earlier.result and _is_same_suite(earlier, row) else None
            for earlier in earlier_rows
        ],
        notes=[note for seen in here if seen.search for note in seen.search.findings.notes],
        is_seeking_remedy=any(running_fix_search(session, seen.search) for seen in (*here, *at_base)),
    )


def with_other_subjects(
    session: Session, service: Service, commit: CommitRow, cells: Sequence[CheckedCell]
) -> list[CheckedCell]:
    """Returns the cells, with those of the other pull requests, or the other branches, that end in the same commit.

    GitHub has one check of a name on a commit, however many of them there are.
    """
    same_sha = select(CommitRow).filter_by(repository=commit.repository, sha=commit.sha, upstream=None)
    every_cell = list(cells)
    for twin in session.scalars(same_sha).all():
        if twin is not commit and twin.is_pull == commit.is_pull:
            twin_cells = checked_cells(session, service, twin)
            every_cell += [cell for cell in twin_cells if not cell.result or cell.result.status is not Status.CANCELLED]
    newest_by_key = {cell.key: cell for cell in sorted(every_cell, key=lambda cell: cell.id)}
    return list(newest_by_key.values())
