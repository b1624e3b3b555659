"""The routes for stored advice. Only a run with `advise` adds the bounds and first releases that need a search."""

from fastapi import APIRouter

from jaxwatch_core.advice.findings import Advice
from jaxwatch_service.context import NotFound
from jaxwatch_service.http.access.auth import READS, TheService
from jaxwatch_service.http.parameters import Id, Name, Reading, Ref
from jaxwatch_service.queries import advice_views, lookups, project_views
from jaxwatch_service.store.tables import RunRow

router = APIRouter(tags=["advice"], dependencies=READS)


@router.get("/advice")
def list_advice(session: Reading, service: TheService) -> list[Advice]:
    """Lists the advice of each project that has some."""
    found = (advice_views.advice_of_project(session, name) for name in project_views.project_names(session, service))
    return [advice for advice in found if advice]


@router.get("/projects/{name}/advice")
def get_a_projects_advice(name: Name, session: Reading, service: TheService, ref: Ref = "") -> Advice:
    """Returns the findings of the project's newest run, with the latest tested bounds checked against its source."""
    project_views.require_project(session, service, name)
    if advice := advice_views.advice_of_project(session, name, ref):
        return advice
    raise NotFound(f"Project '{name}' has no advice yet. `jaxwatch advise` makes some.")


@router.get("/runs/{id}/advice")
def get_a_runs_advice(id: Id, session: Reading) -> Advice:
    if advice := advice_views.advice_of_run(session, lookups.find(session, RunRow, id).id):
        return advice
    raise NotFound(f"Run {id} has no advice: it has not finished, or none of its cells was tested.")
