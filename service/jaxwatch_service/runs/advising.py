"""Opens a run's inquiries, and makes its advice as it ends."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from jaxwatch_core.advice.assemble import AdviceInputs, advise, questions_about
from jaxwatch_core.advice.bounds.reconcile import Breakage
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.checks.suite_health import Flakes
from jaxwatch_core.advice.findings import Advice
from jaxwatch_core.advice.probe_results import AdviceProbeResults, BoundsReport, FindBounds
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_service.context import Service
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.advice_views import last_searched
from jaxwatch_service.queries.past_results import culprits_of
from jaxwatch_service.runs import searches
from jaxwatch_service.runs.advice_facts import ask_for_facts, with_facts
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.excerpts import tests_with
from jaxwatch_service.store.overviews import overviews, shared_outcomes
from jaxwatch_service.store.results import test_names
from jaxwatch_service.store.tables import (
    AdviceRow,
    CellRow,
    RegressionOccurrenceRow,
    RegressionRow,
    ResultRow,
    RunRow,
    SearchRow,
)

_RUNS_READ = 20
_RAN = [status for status in Status if status.is_green or status.is_red]


def _cited(session: Session, rows: Sequence[CellRow]) -> list[CellResultWithJob]:
    results = overviews(session, [row.result for row in rows if row.result])
    return [
        CellResultWithJob(row.id, row.cell, revision, moment(row.run.started), result, job)
        for row in rows
        if (revision := row.run.revision) and (job := lookups.representative_job(row)) and row.result_id
        if (result := results[row.result_id]).status in (*_RAN, Status.UNINSTALLABLE)
        and not result.report.wrong_environment
    ]


def _recent_runs(session: Session, run: RunRow) -> dict[int, RunRow]:
    own = lookups.matrix_runs(run.project, None, before=run.id).where(RunRow.ref.in_(run.scope.comparable_refs))
    return {one.id: one for one in session.scalars(own.limit(_RUNS_READ)) if one.revision and one.revision.trusted}


def _with_pasts(
    session: Session, run: RunRow, rows: Sequence[CellRow], recent: dict[int, RunRow]
) -> list[CellResultWithJob]:
    """Nearly all earlier results have the same outcomes as today's, and those are never decoded."""
    seen = {(row.key, row.result.roster_id, row.result.outcomes) for row in rows if row.result}
    keys, differing = {row.key for row in rows}, []
    earlier = select(CellRow.id, CellRow.key, ResultRow.roster_id, ResultRow.outcomes).join(ResultRow)
    for id, key, roster, outcomes in session.execute(
        earlier.where(CellRow.run_id.in_(recent)).order_by(CellRow.id.desc())
    ):
        if key in keys and roster and (key, roster, outcomes) not in seen:
            seen.add((key, roster, outcomes))
            differing.append(id)
    loaded = select(CellRow).where(CellRow.id.in_(differing)).options(joinedload(CellRow.result))
    past_rows = {row.id: row for row in session.scalars(loaded.order_by(CellRow.id.desc()))} if differing else {}
    pasts: dict[str, list[CellResultWithJob]] = {}
    base = run.revision.base if run.revision else None
    for one in _cited(session, list(past_rows.values())):
        # Another branch may have tests that this one never had.
        is_ancestor = one.revision.commit == base if base else past_rows[one.id].run.ref == run.ref
        pasts.setdefault(one.cell.key, []).append(replace(one, is_ancestor=is_ancestor))
    return [replace(cell, past=pasts.get(cell.cell.key, ())) for cell in _cited(session, rows)]


def _flakes(session: Session, run_ids: Sequence[int]) -> dict[str, Flakes]:
    cells = select(CellRow).join(ResultRow).where(CellRow.run_id.in_(run_ids)).options(joinedload(CellRow.result))
    jobs: dict[int, list[int]] = {}
    for row in session.scalars(
        cells.where(ResultRow.status.in_((Status.FLAKY, Status.FAILED))).order_by(CellRow.id.desc())
    ):
        for id, _ in tests_with(session, row.result, [Outcome.FLAKY]) if row.result else ():
            jobs.setdefault(id, []).append(lookups.representative_job(row) or 0)
    flakes = {name: Flakes(0, jobs[id]) for id, name in test_names(session, list(jobs)).items()}
    for row in session.scalars(cells) if flakes else ():
        if row.result and not row.result.outline.reused_from:
            outcomes = shared_outcomes(session, row.result)
            for test in flakes.keys() & outcomes.keys():
                flakes[test].passes += outcomes[test].is_pass
    return flakes


def _searches_of(session: Session, run_id: int) -> Sequence[SearchRow]:
    return session.scalars(select(SearchRow).where(SearchRow.run_id == run_id).order_by(SearchRow.id)).all()


def open_inquiries(session: Session, run: RunRow) -> list[SearchRow]:
    """Once the run's own searches are over, so that their probes count as history."""
    if not run.request.advise or any(isinstance(one.question, FindBounds) for one in _searches_of(session, run.id)):
        return []
    questions = questions_about(_cited(session, lookups.cells_of(session, [run])), moment(run.started))
    return [searches.open_search(session, run, question) for question in questions]


def _project_ref(run: RunRow) -> str:
    """The ref whose regressions and searched advice hold for the run. A pull request goes by the project's own."""
    return OWN_REF if run.is_side_run else run.ref


def _searching_run(session: Session, run: RunRow) -> RunRow | None:
    """The run whose inquiries this one's advice rests on: itself, or else the last that made them."""
    if run.request.advise:
        return run
    searched = last_searched(session, run.project, _project_ref(run))
    return session.get(RunRow, searched.run) if searched else None


def _learned_in(session: Session, run: RunRow | None) -> list[AdviceProbeResults]:
    learned = []
    for search in _searches_of(session, run.id) if run else ():
        spec, report = search.question, search.findings
        if isinstance(report, BoundsReport):
            learned.append(report.learned)
        elif isinstance(spec, FindBounds):  # it was cancelled
            learned.append(AdviceProbeResults(problems=report.notes, lacks_surveys=spec.inquiry.bounds))
    return learned


def _id_if_outdated(earlier: RunRow, run: RunRow) -> int | None:
    is_same_source = earlier.revision and run.revision and earlier.revision.content == run.revision.content
    return None if is_same_source else earlier.id


def _sightings(session: Session, run: RunRow) -> Sequence[RegressionOccurrenceRow]:
    return session.scalars(
        select(RegressionOccurrenceRow)
        .where(RegressionOccurrenceRow.run_id == run.id)
        .order_by(RegressionOccurrenceRow.id)
    ).all()


def _breakages(session: Session, run: RunRow) -> list[Breakage]:
    """The culprits of the run's failures, and of the open regressions whose cells it left out."""
    sighted = [(sighting.regression, sighting.search) for sighting in _sightings(session, run)]
    still_open = select(RegressionRow).filter_by(project=run.project, ref=_project_ref(run))
    still_open = still_open.where(RegressionRow.open_key.is_not(None), RegressionRow.search_id.is_not(None))
    others = session.scalars(still_open.order_by(RegressionRow.id)).all()
    if not sighted and not others:
        return []
    own_cells = {row.key: row for row in lookups.cells_of(session, [run])}
    found: dict[object, tuple[Culprit, SearchRow, CellRow]] = {}
    for regression, search in [*sighted, *((regression, regression.search) for regression in others)]:
        own = own_cells.get(regression.cell.key)
        row = own if own and own.result and own.result.status in _RAN else regression.cell
        for culprit in culprits_of(regression, search):
            assert search
            found.setdefault((culprit.cause, row.id), (culprit, search, row))
    cells = {cell.id: cell for cell in _cited(session, list({row for _, _, row in found.values()}))}
    return [
        Breakage(culprit, cells[row.id], _id_if_outdated(search.run, run), _id_if_outdated(row.run, run))
        for culprit, search, row in found.values()
        if row.id in cells and cells[row.id].result.failing
    ]


def gather_facts(session: Session, run: RunRow) -> bool:
    """Whether the run has all that its advice needs. If not, jobs are under way to get it.

    Most runs need none: only a culprit or a survey gives something to check the project's bounds against.
    """
    surveys = [survey for learned in _learned_in(session, _searching_run(session, run)) for survey in learned.surveys]
    breakages = [breakage for breakage in _breakages(session, run) if breakage.can_be_kept_out]
    packages = {survey.package for survey in surveys} | {breakage.culprit.package for breakage in breakages}
    if not packages or not (cells := _cited(session, lookups.cells_of(session, [run]))):
        return True
    rows = {survey.row for survey in surveys} | {breakage.cell.row_title for breakage in breakages}
    return ask_for_facts(session, run, [cell for cell in cells if cell.row_title in rows] or cells[:1], packages)


def record_advice(session: Session, service: Service, run: RunRow) -> None:
    rows, recent = lookups.cells_of(session, [run]), _recent_runs(session, run)
    if not (cells := _with_pasts(session, run, rows, recent)):
        return
    project = run.plan_inputs.project if run.plan_inputs else service.project_configs.get(run.project)
    searching_run = _searching_run(session, run)
    grounds = AdviceInputs(
        cells=cells,
        is_whole=run.covers_whole_matrix and not run.request.trigger and len(cells) == len(rows),
        now=moment(run.started),
        known_failures=project.known_failures if project else (),
        flakes=_flakes(session, [run.id, *recent]),
        culprits=merged(
            [culprit for one in _sightings(session, run) for culprit in culprits_of(one.regression, one.search)]
        ),
        breakages=_breakages(session, run),
        learned=_learned_in(session, searching_run),
    )
    blank = Advice(project=run.project, run=run.id, revision=run.revision)
    if searching_run:
        blank = blank.but(searched_in=searching_run.id, is_outdated=_id_if_outdated(searching_run, run) is not None)
    advice = advise(blank, with_facts(session, run, grounds))
    is_searched = run.request.advise and run.covers_whole_matrix
    session.add(AdviceRow(run_id=run.id, project=run.project, ref=run.ref, is_searched=is_searched, advice=advice))
