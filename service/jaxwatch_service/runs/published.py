"""Fits a run of a `pypi:` source to the release that was fetched, and keeps an outage from changing what it tests."""

from sqlalchemy.orm import Session

from jaxwatch_core.matrix.published import fit_to_release
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.recipe import Cell
from jaxwatch_core.views.requests import SearchRequest
from jaxwatch_service.context import Service
from jaxwatch_service.queries.lookups import matrix_runs
from jaxwatch_service.store.tables import RunRow


def fitted_cell(service: Service, run: RunRow, cell: Cell) -> Cell:
    """Returns a cell as it is to run on the run's revision. A search or a schedule is about today's packages."""
    assert run.revision
    entry = service.server_config.projects.get(run.project)
    may_date = not isinstance(run.request, SearchRequest) and not (entry and entry.schedule)
    return fit_to_release(cell, run.revision, may_date)


def check_tests_are_not_lost(session: Session, run: RunRow, cells: list[Cell]) -> None:
    """Raises if earlier runs had their tests from a repository that this one could not reach.

    An import check in their place would look as if their failures had gone.
    """
    release = run.revision.release if run.revision else None
    if not (release and release.is_repository_unreachable and not all(cell.recipe.exit_code_only for cell in cells)):
        return
    earlier = matrix_runs(run.project, None, before=run.id).where(RunRow.revision.is_not(None))
    for revision in session.scalars(earlier.with_only_columns(RunRow.revision)):
        before = revision.release if revision else None
        if before and before.is_repository_unreachable:
            continue
        if before and before.repository:
            raise JaxwatchError(
                f"The tests come from {before.repository.url}, which cannot be reached, so nothing was run. "
                "If it has moved, give its new URL under `upstreams`."
            )
        return
