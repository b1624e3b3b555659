"""Jobs, and the workers and the queue that they pass through."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from jaxwatch_core.model.runs import JobState
from jaxwatch_core.views.fleet import WaitingJob, WorkerView
from jaxwatch_core.views.runs import FailureGroup, JobSummary, JobView, RunView
from jaxwatch_service import reruns
from jaxwatch_service.http.access.auth import READS, WRITES, TheService
from jaxwatch_service.http.api import run_routes
from jaxwatch_service.http.parameters import NEXT_LINK, Id, Limit, OptionalId, Pager, Reading
from jaxwatch_service.queries import fleet_views, job_views, lookups
from jaxwatch_service.store.tables import JobRow

router = APIRouter(tags=["jobs"])


@router.get("/jobs", dependencies=READS, responses=NEXT_LINK)
def list_jobs(
    session: Reading,
    pager: Pager,
    run: OptionalId = None,
    search: OptionalId = None,
    state: JobState | None = None,
    before: OptionalId = None,
    limit: Limit = 50,
) -> list[JobSummary]:
    jobs = job_views.newest_jobs(session, before, limit + 1, run=run, search=search, state=state)
    return [job_views.job_summary(job) for job in pager.page(jobs, limit)]


@router.get("/jobs/{id}", dependencies=READS)
def get_a_job(id: Id, session: Reading, service: TheService) -> JobView:
    return job_views.job_view(session, service, lookups.find(session, JobRow, id))


@router.get("/jobs/{id}/failures", dependencies=READS)
def group_a_jobs_failures(id: Id, session: Reading) -> list[FailureGroup]:
    """Groups a job's failures by signature."""
    return job_views.job_failures(session, lookups.find(session, JobRow, id))


@router.get("/jobs/{id}/log", dependencies=READS, response_class=PlainTextResponse)
def get_a_log(id: Id, session: Reading) -> str:
    """Returns the log of all the job's attempts, without escape codes."""
    return job_views.job_log(lookups.find(session, JobRow, id))


@router.post("/jobs/{id}/rerun", status_code=201, dependencies=WRITES)
def repeat_a_job(id: Id, service: TheService) -> RunView:
    """Starts a fresh run of the job's suite, Python, accelerator and package choices."""
    return run_routes.read_run(service, reruns.repeat_job(service, id), brief=True)


@router.get("/workers", dependencies=READS)
def list_workers(session: Reading) -> list[WorkerView]:
    """Lists the workers that were heard from lately, with their devices."""
    return fleet_views.worker_views(session)


@router.get("/queue", dependencies=READS, responses=NEXT_LINK)
def list_waiting_jobs(
    session: Reading,
    service: TheService,
    pager: Pager,
    run: OptionalId = None,
    paused: bool = False,
    after: OptionalId = None,
    limit: Limit = 50,
) -> list[WaitingJob]:
    """Lists the waiting jobs, oldest first, with why each waits. `paused` keeps those held back by an outage."""
    jobs = fleet_views.waiting_jobs(session, service, after, limit + 1, run, paused)
    return pager.page(jobs, limit, cursor="after")
