"""Opens a run's search for remedies, and gives the remedies that it has proved to their culprits."""

from collections.abc import Iterator

from sqlalchemy.orm import Session

from jaxwatch_core.fix.spec import FindFix, Fix, FixReport, Subject, with_remedies
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.remedy import is_a_fix
from jaxwatch_core.model.runs import OWN_REF, RunTrigger
from jaxwatch_core.search.spec import End, FindCulprit, SearchSpec
from jaxwatch_service.context import Service
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.past_results import culprits_of, load_cell_result, occurrences_in
from jaxwatch_service.queries.remedy_views import fix_searches_for
from jaxwatch_service.runs import searches
from jaxwatch_service.store.database import moment
from jaxwatch_service.store.states import SearchStatus
from jaxwatch_service.store.tables import CellRow, RunRow, SearchRow

_MOST_CUT_SHORT = 3  # searches for one culprit's remedy, after which no later run tries again


def open_fix_search(session: Session, service: Service, run: RunRow) -> list[SearchRow]:
    """Opens the search for remedies, if the run needs one and has none yet. Call it once its culprits are known."""
    asked = run.request.fix
    if not (asked or run.request.remedies) or run.revision is None:
        return []
    own, fix_search = lookups.searches_of(session, run)
    if fix_search:
        return []
    if run.trigger is RunTrigger.BISECT:
        subjects = [subject for search in own for subject in _subject_of_a_search(search)]
    else:
        subjects = list(_subjects_of_cells(session, service, run))
    if not asked:
        subjects = [subject for subject in subjects if any(map(_may_have_a_remedy, subject.culprits))]
    if not subjects:
        return []
    first = subjects[0].search
    bad = End(revision=run.revision, wanted=first.bad.wanted)
    spec = FindFix(recipe=first.recipe, now=moment(run.started), bad=bad, subjects=subjects, asked=asked)
    search = searches.open_search(session, run, spec)
    search.findings = FixReport(fix=Fix())
    return [search]


def _may_have_a_remedy(culprit: Culprit) -> bool:
    return culprit.kind == "package" and not culprit.build_entry


def _pins_of(spec: SearchSpec) -> FindCulprit:
    """Returns as much of a search's spec as it takes to resolve more locks like its own."""
    good, bad = (end and End(revision=end.revision, wanted=end.wanted) for end in (spec.good, spec.bad))
    return FindCulprit(recipe=spec.recipe, now=spec.now, good=good, bad=bad, held=spec.held)


def _subject_of_a_search(search: SearchRow) -> Iterator[Subject]:
    report = search.findings
    if report.ends and report.ends.bad_job:
        yield Subject(
            search=_pins_of(search.question),
            name="the bad end",
            bad_job=report.ends.bad_job,
            good_job=report.ends.good_job,
            culprits=report.culprits,
        )


def _is_remedy_due(session: Session, service: Service, run: RunRow, search: SearchRow) -> bool:
    """Whether a run should seek remedies for the culprits of a search that explains its failures.

    It does for its own culprits, and for earlier ones whose search for remedies never came to its end, as when a push
    superseded it. A fix that a pull request holds is proved again at each new commit.
    """
    if run.request.fix or search.run_id == run.id:
        return True
    if run.is_side_run or not run.request.bisect or search.state != SearchStatus.DONE or run.revision is None:
        return False
    earlier = list(fix_searches_for(session, search, SearchStatus.RUNNING, SearchStatus.DONE))
    whole = [row for row in earlier if not row.findings.worth_repeating]
    remedies = [remedy for culprit in search.findings.culprits for remedy in culprit.remedies]
    entry = service.server_config.projects.get(run.project)
    if entry and entry.github.fix_pull_requests and run.ref == OWN_REF and is_a_fix(remedies):
        return not whole or whole[0].question.bad.revision.commit != run.revision.commit
    return not (remedies or whole) and len(earlier) < _MOST_CUT_SHORT


def _subjects_of_cells(session: Session, service: Service, run: RunRow) -> Iterator[Subject]:
    """Yields one cell for each culprit whose remedy is due. A run that asks for a fix gets every tested cell."""
    searched: dict[tuple[int, SearchRow], list[Culprit]] = {}
    inside = (row for row in lookups.cells_of(session, [run]) if not row.cell.outside_bounds)
    cells = {row.key: row for row in inside if row.result and row.result.lock_id}
    occurrences = occurrences_in(session, run.id)
    explaining = {seen.search for seen in occurrences if seen.search}
    due = {search for search in explaining if _is_remedy_due(session, service, run, search)}
    for seen in occurrences:
        cell = cells.get(seen.regression.cell.key)
        if cell and seen.search and seen.search in due:
            known = searched.setdefault((cell.id, seen.search), [])
            known += [culprit for culprit in culprits_of(seen.regression, seen.search) if culprit not in known]
    covered: list[Culprit] = []
    # The search's own bad end goes first, since the other cells only fail alike.
    for (cell_id, search), culprits in sorted(searched.items(), key=lambda item: not _is_bad_end(session, *item[0])):
        if run.request.fix or any(culprit not in covered for culprit in culprits):
            covered += culprits
            yield _subject_of_a_cell(session, run, session.get_one(CellRow, cell_id), search).but(
                culprits=tuple(culprits)
            )
    with_searches = {cell_id for cell_id, _ in searched}
    for row in cells.values() if run.request.fix else ():
        if row.id not in with_searches and row.result and (row.result.status.is_green or row.result.status.is_red):
            yield _subject_of_a_cell(session, run, row, None)


def _is_bad_end(session: Session, cell_id: int, search: SearchRow) -> bool:
    return search.question.bad.cell == session.get_one(CellRow, cell_id).key


def _subject_of_a_cell(session: Session, run: RunRow, row: CellRow, search: SearchRow | None) -> Subject:
    end = load_cell_result(session, row).end.but(lock=None)
    good = _pins_of(search.question).good if search else None
    ends = search.findings.ends if search else None
    return Subject(
        search=FindCulprit(recipe=row.cell.recipe, now=moment(run.started), good=good, bad=end),
        name="the bad end" if search and not run.request.fix else lookups.cell_view(session, row, brief=True).title,
        bad_job=row.jobs[0].id,
        good_job=ends.good_job if ends else None,
    )


def record_remedies(session: Session, run: RunRow) -> None:
    """Gives the remedies that a run has proved to the culprits of its searches, wherever those are shown.

    A side run leaves the project's own searches alone, since its source is not the project's.
    """
    own, fix_search = lookups.searches_of(session, run)
    if fix_search is None or (fix := lookups.search_view(fix_search).fix) is None:
        return
    # A search that was cut short does not show that an earlier remedy no longer holds.
    remedied = [culprit for culprit in fix.culprits if culprit.remedies or not fix_search.findings.worth_repeating]
    borrowed = [] if run.is_side_run else [seen.search for seen in occurrences_in(session, run.id) if seen.search]
    for search in {*own, *borrowed}:
        newest = next(fix_searches_for(session, search, SearchStatus.DONE), fix_search)
        if newest.id > fix_search.id:
            continue  # runs can end out of order
        culprits = with_remedies(search.findings.culprits, remedied)
        if culprits != search.findings.culprits:
            search.findings = search.findings.but(culprits=culprits)
