"""Regressions, the searches for their causes, and the history of tests."""

from collections.abc import Iterable

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.views.runs import HistoryEntry, RegressionDetail, RegressionView, SearchView
from jaxwatch_service.http.access.auth import READS
from jaxwatch_service.http.parameters import NEXT_LINK, Id, Limit, OptionalId, OptionalText, Pager, Reading, TestId
from jaxwatch_service.queries import lookups, regression_views, remedy_views, test_history
from jaxwatch_service.store.tables import SearchRow

router = APIRouter(tags=["regressions"], dependencies=READS)


@router.get("/regressions", responses=NEXT_LINK)
def list_regressions(
    session: Reading,
    pager: Pager,
    project: OptionalText = None,
    ref: OptionalText = None,
    state: RegressionState | None = None,
    before: OptionalId = None,
    limit: Limit = 50,
) -> list[RegressionView]:
    found = regression_views.list_regressions(session, before, limit + 1, project=project, ref=ref, state=state)
    return pager.page(found, limit)


@router.get("/regressions/{id}")
def get_a_regression(id: Id, session: Reading) -> RegressionDetail:
    return regression_views.regression_detail(session, id)


@router.get("/searches", responses=NEXT_LINK)
def list_searches(
    session: Reading, pager: Pager, run: OptionalId = None, before: OptionalId = None, limit: Limit = 20
) -> list[SearchView]:
    rows = session.scalars(lookups.newest_first(SearchRow, before, run_id=run).limit(limit + 1)).all()
    return [lookups.search_view(row) for row in pager.page(rows, limit)]


@router.get("/searches/{id}")
def get_a_search(id: Id, session: Reading) -> SearchView:
    return lookups.search_view(lookups.find(session, SearchRow, id))


@router.get("/searches/{id}/diff", response_class=PlainTextResponse)
def download_a_diff(id: Id, session: Reading, digest: OptionalText = None) -> PlainTextResponse:
    """Returns the exact bytes of the diff that a search for remedies has proved, for `git apply` or `patch -p1`.

    The links in reports add a `digest`, which chooses the diff of one remedy.
    """
    headers = {"Content-Disposition": f'attachment; filename="jaxwatch-{id}.diff"'}
    return PlainTextResponse(remedy_views.proved_diff(session, id, digest), headers=headers)


def _skipping(entries: Iterable[HistoryEntry], run: int | None, skip: int) -> Iterable[HistoryEntry]:
    """Leaves out the first `skip` entries, as long as they are of `run`."""
    return (entry for index, entry in enumerate(entries) if entry.run != run or index >= skip)


@router.get("/history", responses=NEXT_LINK)
def get_a_history(
    session: Reading,
    pager: Pager,
    test: TestId,
    project: OptionalText = None,
    before: OptionalId = None,
    skip: OptionalId = None,
    limit: Limit = 20,
) -> list[HistoryEntry]:
    """Lists the results of the tests that match an id, a pattern or a part of an id.

    `before` is a run. A page can end inside a run, so `skip` leaves out that many results of the first run read.
    """
    first_run = before - 1 if before else None
    skipped = skip or 0
    page: list[HistoryEntry] = []
    for entry in _skipping(test_history.test_history(session, project, test, before), first_run, skipped):
        if len(page) == limit:
            last_run = page[-1].run
            already_given = len([given for given in page if given.run == last_run])
            if last_run == first_run:
                already_given += skipped
            pager.link(before=last_run + 1, skip=already_given)
            break
        page.append(entry)
    return page
