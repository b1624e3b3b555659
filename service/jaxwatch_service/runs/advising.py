"""Opens the searches of `jaxwatch advise`, and makes each run's advice as the run ends."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.advice.assemble import AdviceInputs, advise
from jaxwatch_core.advice.bounds.open_culprits import OpenCulprit
from jaxwatch_core.advice.findings import Advice
from jaxwatch_core.advice.planning import plan_advice_searches
from jaxwatch_core.advice.probe_results import AdviceProbeResults, BoundsReport, FindBounds
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.runs import OWN_REF
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_service.context import Service
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.advice_views import last_searched
from jaxwatch_service.queries.past_results import culprits_of
from jaxwatch_service.runs import searches
from jaxwatch_service.runs.advice_cells import count_flakes, load_cells, load_cells_with_pasts, ran_tests, recent_runs
from jaxwatch_service.runs.advice_facts import ask_for_facts, with_facts
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.tables import AdviceRow, CellRow, RegressionOccurrenceRow, RegressionRow, RunRow, SearchRow


def open_advice_searches(session: Session, run: RunRow) -> list[SearchRow]:
    """Opens the searches for bounds and first releases, if the run asks for them and has none yet.

    Call it once the run's searches for culprits are over, so that their probes count as history.
    """
    if not run.request.advise or _advice_searches(session, run):
        return []
    cells = load_cells(session, lookups.cells_of(session, [run]))
    specs = plan_advice_searches(cells, run.request.packages, moment(run.started))
    return [searches.open_search(session, run, spec) for spec in specs]


def gather_facts(session: Session, run: RunRow) -> bool:
    """Queues the jobs that the run's advice still needs, and returns whether it has all their results.

    Most runs need none. Only a culprit, or a search for bounds, gives something to check the project's bounds against.
    """
    probe_results = _probe_results(session, _searching_run(session, run))
    searched = [results for row_results in probe_results for results in row_results.surveys]
    avoidable = [blamed for blamed in _open_culprits(session, run) if blamed.can_be_kept_out]
    packages = {results.package for results in searched} | {blamed.culprit.package for blamed in avoidable}
    if not packages:
        return True
    cells = load_cells(session, lookups.cells_of(session, [run]))
    if not cells:
        return True
    row_titles = {results.row for results in searched} | {blamed.cell.row_title for blamed in avoidable}
    in_those_rows = [cell for cell in cells if cell.row_title in row_titles]
    return ask_for_facts(session, run, in_those_rows or cells[:1], packages)


def record_advice(session: Session, service: Service, run: RunRow) -> None:
    """Makes the run's advice and stores it. A run in which no cell could run gets none."""
    rows, recent = lookups.cells_of(session, [run]), recent_runs(session, run)
    cells = load_cells_with_pasts(session, run, rows, recent)
    if not cells:
        return
    project = run.plan_inputs.project if run.plan_inputs else service.project_configs.get(run.project)
    searching_run = _searching_run(session, run)
    occurrences = _occurrences(session, run)
    culprits = [culprit for seen in occurrences for culprit in culprits_of(seen.regression, seen.search)]
    inputs = AdviceInputs(
        cells=cells,
        is_whole_matrix=run.covers_whole_matrix and not run.request.trigger and len(cells) == len(rows),
        now=moment(run.started),
        known_failures=project.known_failures if project else (),
        flakes=count_flakes(session, [run.id, *recent]),
        culprits=merged(culprits),
        open_culprits=_open_culprits(session, run),
        probe_results=_probe_results(session, searching_run),
    )
    blank = Advice(project=run.project, run=run.id, revision=run.revision)
    if searching_run:
        blank = blank.but(searched_in=searching_run.id, is_outdated=_id_if_outdated(searching_run, run) is not None)
    advice = advise(blank, with_facts(session, run, inputs))
    is_searched = run.request.advise and run.covers_whole_matrix and not run.request.packages
    session.add(AdviceRow(run_id=run.id, project=run.project, ref=run.ref, is_searched=is_searched, advice=advice))


def _project_ref(run: RunRow) -> str:
    """Returns the ref whose regressions and searched advice hold for a run. A pull request uses the project's."""
    return OWN_REF if run.is_side_run else run.ref


def _id_if_outdated(earlier: RunRow, run: RunRow) -> int | None:
    """Returns an earlier run's id if the source has changed since, and otherwise None."""
    is_same_source = earlier.revision and run.revision and earlier.revision.content == run.revision.content
    return None if is_same_source else earlier.id


def _searching_run(session: Session, run: RunRow) -> RunRow | None:
    """Returns the run whose searches this run's advice rests on: the run itself, or else the last that made them."""
    if run.request.advise:
        return run
    searched = last_searched(session, run.project, _project_ref(run))
    return session.get(RunRow, searched.run) if searched else None


def _advice_searches(session: Session, run: RunRow) -> list[SearchRow]:
    in_this_run = session.scalars(select(SearchRow).filter_by(run_id=run.id).order_by(SearchRow.id))
    return [search for search in in_this_run if isinstance(search.question, FindBounds)]


def _probe_results(session: Session, run: RunRow | None) -> list[AdviceProbeResults]:
    """Returns what each of a run's searches for advice found. One that was cancelled gives only its reason."""
    if run is None:
        return []
    results = []
    for search in _advice_searches(session, run):
        spec, report = search.question, search.findings
        assert isinstance(spec, FindBounds)
        if isinstance(report, BoundsReport):
            results.append(report.learned)
        else:
            results.append(AdviceProbeResults(problems=report.notes, lacks_surveys=spec.inquiry.bounds))
    return results


def _occurrences(session: Session, run: RunRow) -> Sequence[RegressionOccurrenceRow]:
    in_this_run = select(RegressionOccurrenceRow).filter_by(run_id=run.id)
    return session.scalars(in_this_run.order_by(RegressionOccurrenceRow.id)).all()


def _searched_regressions(session: Session, run: RunRow) -> list[tuple[RegressionRow, SearchRow]]:
    """Returns the regressions that the run saw and then the project's open ones, each with its search."""
    still_open = select(RegressionRow).filter_by(project=run.project, ref=_project_ref(run))
    still_open = still_open.where(RegressionRow.open_key.is_not(None), RegressionRow.search_id.is_not(None))
    pairs = [(seen.regression, seen.search) for seen in _occurrences(session, run)]
    pairs += [(regression, regression.search) for regression in session.scalars(still_open.order_by(RegressionRow.id))]
    return [(regression, search) for regression, search in pairs if search]


def _open_culprits(session: Session, run: RunRow) -> list[OpenCulprit]:
    """Returns the culprits of the run's failures, and of the open regressions whose cells the run left out."""
    regressions = _searched_regressions(session, run)
    if not regressions:
        return []
    own_rows = {row.key: row for row in lookups.cells_of(session, [run]) if ran_tests(row)}
    by_cause_and_cell: dict[object, tuple[Culprit, SearchRow, CellRow]] = {}
    for regression, search in regressions:
        row = own_rows.get(regression.cell.key, regression.cell)
        for culprit in culprits_of(regression, search):
            by_cause_and_cell.setdefault((culprit.cause, row.id), (culprit, search, row))
    rows = list({row for _, _, row in by_cause_and_cell.values()})
    failing_cells = {cell.id: cell for cell in load_cells(session, rows) if cell.result.failing}
    return [
        OpenCulprit(
            culprit,
            failing_cells[row.id],
            outdated_proof=_id_if_outdated(search.run, run),
            outdated_cell=_id_if_outdated(row.run, run),
        )
        for culprit, search, row in by_cause_and_cell.values()
        if row.id in failing_cells
    ]
