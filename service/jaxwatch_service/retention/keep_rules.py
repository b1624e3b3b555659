"""Decides which old runs and regressions may be deleted. A run is kept or deleted as a whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, func, or_, select, tuple_
from sqlalchemy.orm import Session, aliased

from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, RunState
from jaxwatch_core.regressions.states import TRACKED, RegressionState
from jaxwatch_service.github.issues import announced_regressions
from jaxwatch_service.queries import lookups, project_views
from jaxwatch_service.queries.past_results import last_occurrence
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
    """What may be deleted."""

    before: float  # only runs that ended before this time
    reusable_since: float  # passes from this time on may still be reused
    runs: list[int]  # newest first, since a search may continue an older one
    regressions: list[int]
    spared: int  # how many runs are as old, but are still needed


def find_expired(session: Session, before: float, reusable_since: float) -> Expired:
    """Returns the runs that ended before this time and that nothing needs, and the regressions that go with them."""
    # These are read first, so that nothing which starts meanwhile can be taken for unneeded.
    old_runs = set(session.scalars(select(RunRow.id).where(~_is_recent(before))))
    all_regressions = set(session.scalars(select(RegressionRow.id)))

    kept_regressions = _regressions_in_use(session, before)
    needed_runs = _needed_runs(session, before, reusable_since, kept_regressions)
    kept_runs = _with_dependencies(session, needed_runs, kept_regressions)
    expired_runs = old_runs - kept_runs
    # A regression that is not in use still stays for as long as all the runs that it points to do.
    expired_regressions = [
        regression_id
        for regression_id in sorted(all_regressions - kept_regressions)
        if _points_into(session, session.get_one(RegressionRow, regression_id), expired_runs)
    ]
    spared = len(old_runs & kept_runs)
    return Expired(before, reusable_since, sorted(expired_runs, reverse=True), expired_regressions, spared)


def _is_recent(before: float) -> ColumnElement[bool]:
    return or_(RunRow.state == RunState.RUNNING, RunRow.finished >= before)


def _regressions_in_use(session: Session, before: float) -> set[int]:
    """Returns the regressions that are open, may come back, have an issue, or showed or ended in a recent run."""
    recent = select(RunRow.id).where(_is_recent(before))
    seen_recently = select(RegressionOccurrenceRow.regression_id).where(RegressionOccurrenceRow.run_id.in_(recent))
    newest = select(func.max(RegressionRow.id)).correlate(None).scalar_subquery()  # SQLite would reuse its id
    is_in_use = or_(
        RegressionRow.state == RegressionState.OPEN,
        RegressionRow.closed_in.in_(recent),
        RegressionRow.id.in_(seen_recently),
        RegressionRow.id == newest,
    )
    tracked = session.execute(select(RegressionRow.id, RegressionRow.ending).where(RegressionRow.state.in_(TRACKED)))
    may_come_back = {regression_id for regression_id, ending in tracked if ending and ending.may_come_back}
    return {
        *session.scalars(select(RegressionRow.id).where(is_in_use)),
        *may_come_back,
        *announced_regressions(session),
    }


def _runs_of_a_regression(session: Session, regression: RegressionRow) -> set[int]:
    """Returns the runs where it was first seen, last seen, searched and closed, and those that its ending cites."""
    runs = {regression.cell.run_id, regression.closed_in, last_occurrence(session, regression)}
    if regression.search:
        runs.add(regression.search.run_id)
    if ending := regression.ending:
        jobs = (ending.job, ending.trial.job if ending.trial else None)
        runs.update(session.scalars(select(JobRow.run_id).where(JobRow.id.in_(jobs))))
    return {run_id for run_id in runs if run_id}


def _points_into(session: Session, regression: RegressionRow, runs: set[int]) -> bool:
    """Whether deleting these runs would take away something that the regression shows, or a search that served it."""
    if not runs.isdisjoint(_runs_of_a_regression(session, regression)):
        return True
    searched_in = (
        select(SearchRow.run_id)
        .join(RegressionOccurrenceRow)
        .where(RegressionOccurrenceRow.regression_id == regression.id)
    )
    return not runs.isdisjoint(session.scalars(searched_in))


def _needed_runs(session: Session, before: float, reusable_since: float, kept_regressions: set[int]) -> set[int]:
    """Returns the runs that must stay for a reason of their own."""
    needed: set[int] = set()
    for query in _queries_for_needed_runs(before, reusable_since):
        needed.update(filter(None, session.scalars(query)))  # the maximum over no rows is NULL
    # After a restart, a search is replayed from the jobs in its history.
    for search in session.scalars(select(SearchRow).where(SearchRow.state == SearchStatus.RUNNING)).all():
        history = select(JobRow.run_id).where(JobRow.context.in_(searches.contexts_of(search)))
        needed.update(session.scalars(history.distinct()))
    for regression_id in kept_regressions:
        needed |= _runs_of_a_regression(session, session.get_one(RegressionRow, regression_id))
    for project in list(lookups.distinct_values(session, RunRow.project)):
        needed.update(run.id for run in project_views.runs_behind_health(session, project))
    return needed


def _queries_for_needed_runs(before: float, reusable_since: float) -> Iterator[Select[int]]:
    """Yields a query for each reason to keep a run."""
    yield select(RunRow.id).where(_is_recent(before))

    # Passes that may be reused. A failure with the same key counts too, since it is what voids an earlier pass.
    with_attempts = select(JobRow.run_id).join(AttemptRow)
    yield with_attempts.where(AttemptRow.reuse_key.is_not(None), AttemptRow.finished >= reusable_since)

    # Each cell's last pass, however old: the cell's next failure is searched from it.
    last_of_each_cell = select(func.max(CellRow.run_id)).join(RunRow).where(RunRow.ref == OWN_REF).group_by(CellRow.key)
    yield last_of_each_cell.join(ResultRow).where(
        ResultRow.status.in_([status for status in Status if status.is_green])
    )

    # Each project's latest advice, and its latest advice that searched for bounds.
    latest_advice = select(func.max(AdviceRow.run_id)).where(AdviceRow.ref == OWN_REF)
    yield latest_advice.group_by(AdviceRow.project, AdviceRow.is_searched)

    # The runs of commits that changed recently, or whose report on GitHub is not final.
    is_active = or_(CommitRow.touched >= before, CommitRow.shown.is_not(None))
    yield select(CommitRunRow.run_id).join(CommitRow).where(is_active)

    # The newest row of each table. SQLite would give its id out again, and links and searches hold ids.
    yield select(func.max(RunRow.id))
    for table in (CellRow, SearchRow, JobRow):
        yield select(table.run_id).order_by(table.id.desc()).limit(1)
    yield with_attempts.order_by(AttemptRow.id.desc()).limit(1)


def _with_dependencies(session: Session, needed_runs: set[int], kept_regressions: set[int]) -> set[int]:
    """Returns these runs, the runs that they depend on, the runs that those depend on, and so on."""
    kept: set[int] = set()
    added = needed_runs
    while added:
        kept |= added
        batched = batches(sorted(added))
        added = {run_id for batch in batched for run_id in _dependencies(session, batch, kept_regressions)} - kept
    return kept


def _dependencies(session: Session, runs: Sequence[int], kept_regressions: set[int]) -> Iterator[int]:
    """Yields the runs without which these runs would be shown wrongly or with broken links."""
    # The searches that theirs continue.
    earlier = aliased(SearchRow)
    is_theirs = SearchRow.run_id.in_(runs)
    yield from session.scalars(
        select(earlier.run_id).join(SearchRow, SearchRow.continues_id == earlier.id).where(is_theirs)
    )

    # The jobs that prove their culprits and remedies.
    for report in session.scalars(select(SearchRow.findings).where(is_theirs)).all():
        proofs = [proof for culprit in report.culprits for proof in (culprit.proof, culprit.commit_proof, report.ends)]
        jobs = [job for proof in proofs if proof for job in (proof.good_job, proof.bad_job)]
        jobs += [check.job for culprit in report.culprits for remedy in culprit.remedies for check in remedy.proof]
        yield from session.scalars(select(JobRow.run_id).where(JobRow.id.in_(jobs)))

    # The searches that explain the regressions which showed in them.
    occurrences = select(RegressionOccurrenceRow.regression_id, SearchRow.run_id).join(SearchRow)
    for regression_id, run_id in session.execute(occurrences.where(RegressionOccurrenceRow.run_id.in_(runs))):
        if regression_id in kept_regressions:
            yield run_id

    # The other runs of the same commit. Its check adds up all of them, and would turn green if only a failing one went.
    commit = (CommitRow.repository, CommitRow.sha)
    their_commits = select(*commit).join(CommitRunRow).where(CommitRunRow.run_id.in_(runs))
    yield from session.scalars(select(CommitRunRow.run_id).join(CommitRow).where(tuple_(*commit).in_(their_commits)))
