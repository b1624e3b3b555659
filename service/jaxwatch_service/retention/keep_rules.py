"""Which runs and regressions must stay. A run stays or goes whole."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, func, or_, select, tuple_
from sqlalchemy.orm import Session, aliased

from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, RunState
from jaxwatch_core.regressions.states import TRACKED, RegressionState
from jaxwatch_service.github.issues import announced_regressions
from jaxwatch_service.queries import lookups, project_views
from jaxwatch_service.runs import searches
from jaxwatch_service.store.results import batches
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import (
    AdviceRow,
    AttemptRow,
    CellRow,
    CommitRow,
    CommitRunRow,
    JobRow,
    RegressionOccurrenceRow,
    RegressionRow,
    ResultRow,
    RunRow,
    SearchRow,
)


@dataclass(frozen=True)
class Expired:
    before: float
    reusable_since: float
    runs: list[int]  # newest first, since a search may continue an older one
    regressions: list[int]
    spared: int  # runs that are as old, but needed


def _is_recent(before: float) -> ColumnElement[bool]:
    return or_(RunRow.state == RunState.RUNNING, RunRow.finished >= before)


def _regressions_in_use(session: Session, before: float) -> set[int]:
    recent = select(RunRow.id).where(_is_recent(before))
    in_use = or_(
        RegressionRow.state == RegressionState.OPEN,
        RegressionRow.closed_in.in_(recent),
        RegressionRow.id.in_(
            select(RegressionOccurrenceRow.regression_id).where(RegressionOccurrenceRow.run_id.in_(recent))
        ),
        RegressionRow.id == select(func.max(RegressionRow.id)).correlate(None).scalar_subquery(),
    )
    ended = session.execute(select(RegressionRow.id, RegressionRow.ending).where(RegressionRow.state.in_(TRACKED)))
    may_come_back = {id for id, ending in ended if ending and ending.may_come_back}
    return {*session.scalars(select(RegressionRow.id).where(in_use)), *may_come_back, *announced_regressions(session)}


def _runs_of_a_regression(session: Session, regression: RegressionRow) -> Iterator[int | None]:
    """Where it was first and last seen, where it was closed, its search, and the jobs that its ending cites."""
    yield from (regression.cell.run_id, regression.closed_in, regression.search.run_id if regression.search else None)
    yield session.scalar(
        select(func.max(RegressionOccurrenceRow.run_id)).where(RegressionOccurrenceRow.regression_id == regression.id)
    )
    if ending := regression.ending:
        jobs = (ending.job, ending.trial.job if ending.trial else None)
        yield from session.scalars(select(JobRow.run_id).where(JobRow.id.in_(jobs)))


def _queries_for_needed_runs(before: float, reusable_since: float) -> Iterator[Select[int]]:
    yield select(RunRow.id).where(_is_recent(before))
    # A failure with the same key counts too: it is what voids an earlier pass.
    yield (
        select(JobRow.run_id)
        .join(AttemptRow)
        .where(AttemptRow.reuse_key.is_not(None), AttemptRow.finished >= reusable_since)
    )
    # The next failure of a cell is searched from its last pass, however old.
    own_cells = select(func.max(CellRow.run_id)).join(RunRow).where(RunRow.ref == OWN_REF).group_by(CellRow.key)
    yield own_cells.join(ResultRow).where(ResultRow.status.in_([one for one in Status if one.is_green]))
    yield (
        select(func.max(AdviceRow.run_id))
        .where(AdviceRow.ref == OWN_REF)
        .group_by(AdviceRow.project, AdviceRow.is_searched)
    )
    yield (
        select(CommitRunRow.run_id)
        .join(CommitRow)
        .where(or_(CommitRow.touched >= before, CommitRow.shown.is_not(None)))
    )
    # SQLite would give the id of its newest row out again, and links and searches hold ids.
    yield select(func.max(RunRow.id))
    for table in (CellRow, SearchRow, JobRow):
        yield select(table.run_id).order_by(table.id.desc()).limit(1)
    yield select(JobRow.run_id).join(AttemptRow).order_by(AttemptRow.id.desc()).limit(1)


def _runs_that_searches_read(session: Session) -> Iterator[int]:
    """A search is replayed from its history after a restart."""
    for search in session.scalars(select(SearchRow).where(SearchRow.state == SearchStatus.RUNNING)).all():
        yield from session.scalars(
            select(JobRow.run_id).where(JobRow.context.in_(searches.contexts_of(search))).distinct()
        )


def _runs_behind(session: Session, runs: set[int], regressions: set[int]) -> Iterator[int]:
    """The runs that these cannot be shown truly without."""
    for batch in batches(sorted(runs)):
        earlier = aliased(SearchRow)
        theirs = SearchRow.run_id.in_(batch)
        yield from session.scalars(
            select(earlier.run_id).join(SearchRow, SearchRow.continues_id == earlier.id).where(theirs)
        )
        for findings in session.scalars(select(SearchRow.findings).where(theirs)).all():
            proofs = [proof for one in findings.culprits for proof in (one.proof, one.commit_proof) if proof]
            jobs = [job for proof in proofs for job in (proof.good_job, proof.bad_job)]
            yield from session.scalars(select(JobRow.run_id).where(JobRow.id.in_(jobs)))
        sighted = (
            select(RegressionOccurrenceRow.regression_id, SearchRow.run_id)
            .join(SearchRow)
            .where(RegressionOccurrenceRow.run_id.in_(batch))
        )
        yield from (run for regression, run in session.execute(sighted) if regression in regressions)
        # A commit's check adds up all of its runs, and would turn green if only a failing one went.
        place = (CommitRow.repository, CommitRow.sha)
        places = select(*place).join(CommitRunRow).where(CommitRunRow.run_id.in_(batch))
        yield from session.scalars(select(CommitRunRow.run_id).join(CommitRow).where(tuple_(*place).in_(places)))


def find_expired(session: Session, before: float, reusable_since: float) -> Expired:
    # First, so that nothing which starts meanwhile can be taken for unneeded.
    old_runs = set(session.scalars(select(RunRow.id).where(~_is_recent(before))))
    all_regressions = set(session.scalars(select(RegressionRow.id)))
    regressions = _regressions_in_use(session, before)
    found = {run for query in _queries_for_needed_runs(before, reusable_since) for run in session.scalars(query)}
    found |= set(_runs_that_searches_read(session))
    for id in regressions:
        found |= set(filter(None, _runs_of_a_regression(session, session.get_one(RegressionRow, id))))
    for project in list(lookups.distinct_values(session, RunRow.project)):
        found |= {run.id for run in project_views.runs_behind_health(session, project)}
    kept: set[int] = set()
    while found := set(filter(None, found)) - kept:
        kept |= found
        found = set(_runs_behind(session, found, regressions))
    runs = old_runs - kept
    unneeded = (session.get_one(RegressionRow, id) for id in sorted(all_regressions - regressions))
    # One that nothing needs still stays for as long as all that it points to does.
    going = [
        row.id
        for row in unneeded
        if not runs.isdisjoint(_runs_of_a_regression(session, row)) or _is_explained_in(session, row, runs)
    ]
    return Expired(before, reusable_since, sorted(runs, reverse=True), going, len(old_runs & kept))


def _is_explained_in(session: Session, regression: RegressionRow, runs: set[int]) -> bool:
    explaining = (
        select(SearchRow.run_id)
        .join(RegressionOccurrenceRow)
        .where(RegressionOccurrenceRow.regression_id == regression.id)
    )
    return not runs.isdisjoint(session.scalars(explaining))
