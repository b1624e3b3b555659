"""Starts runs on a project's schedule, and when a package that it uses has a new release."""

from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import RunState, RunTrigger
from jaxwatch_core.scheduling.triggers import ReleaseWatch, is_due
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.queries.lookups import has_its_culprits
from jaxwatch_service.queries.past_results import locked_packages
from jaxwatch_service.runs.opening import NewRun, open_run, prepare_run
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.tables import RunRow

if TYPE_CHECKING:
    from jaxwatch_clients.package_index import PackageIndex


def _prepare(service: Service, project: str, trigger: RunTrigger) -> NewRun | None:
    """Returns the run for a trigger, or None if no cell of the project runs on that trigger."""
    with suppress(NoCells):
        return prepare_run(service, RunRequest(project=project, trigger=trigger))
    return None


def start_scheduled_runs(service: Service) -> None:
    """Starts a run for each project whose schedule has come round since its last scheduled run."""
    for name, entry in service.server_config.projects.items():
        if entry.schedule is not None:
            _start_if_due(service, name, entry.schedule)


def _start_if_due(service: Service, project: str, schedule: str) -> None:
    """Starts a project's scheduled run if its time has come, and no other replica has started it."""
    cursor_name = f"schedule of {project}"
    with service.database.writing() as session:
        time = now(session)
        last_started = lock_cursor(session, cursor_name, first=time).at
    if not is_due(schedule, moment(last_started), moment(time)):
        return
    with service.logging_failure(f"The schedule of {project}"):
        new_run = _prepare(service, project, RunTrigger.SCHEDULE)
        with service.database.writing() as session:
            cursor = lock_cursor(session, cursor_name)
            if cursor.at != last_started:
                return  # another replica has started the run
            cursor.at = time
            if new_run:
                open_run(session, service, new_run)


def poll_releases(service: Service) -> None:
    """Asks the index for new releases of each project's packages, if no replica has done so lately."""
    from jaxwatch_clients.package_index import PackageIndex  # slow to import

    server = service.server_config
    if not server.projects:
        return
    with service.database.writing() as session:
        time, last_poll = now(session), lock_cursor(session, "release poll")
        if last_poll.at > time - service.policy.poll_seconds:
            return
        last_poll.at = time
    index = PackageIndex(server.indexes, server.credentials)
    for project in server.projects:
        with service.logging_failure(f"Looking for releases for {project}"):
            _poll_project(service, project, index)


def _poll_project(service: Service, project: str, index: "PackageIndex") -> None:
    """Notes a project's new releases. It starts a run for them once they stop coming and its last such run is over."""
    cursor_name = f"releases for {project}"
    with service.database.writing() as session:
        packages, last_run = locked_packages(session, project)
        before = ReleaseWatch.model_validate_json(lock_cursor(session, cursor_name).detail or "{}")
    index.prefetch(sorted(packages))
    watch, should_run = before.after_a_poll({name: index.releases(name) for name in packages}, moment(last_run))
    new_run = _prepare(service, project, RunTrigger.RELEASE) if should_run else None
    with service.database.writing() as session:
        if should_run and not _is_testing_a_release(session, project):
            watch = watch.but(news=(), polls_waited=0)
            if new_run:
                open_run(session, service, new_run)
        lock_cursor(session, cursor_name).detail = watch.model_dump_json()


def _is_testing_a_release(session: Session, project: str) -> bool:
    running = select(RunRow).filter_by(project=project, state=RunState.RUNNING, trigger=RunTrigger.RELEASE)
    return not all(has_its_culprits(session, run) for run in session.scalars(running).all())
