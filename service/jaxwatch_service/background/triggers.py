"""Starts runs on a project's schedule, and when a package that it uses has a new release."""

from contextlib import suppress

from sqlalchemy import select

from jaxwatch_core.model.runs import RunState, RunTrigger
from jaxwatch_core.scheduling.triggers import Watch, is_due
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.queries.past_results import locked_packages
from jaxwatch_service.runs import lifecycle
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.tables import RunRow


def _planned(service: Service, project: str, trigger: RunTrigger) -> lifecycle.PlannedRun | None:
    with suppress(NoCells):
        return lifecycle.plan_run(service, RunRequest(project=project, trigger=trigger), trigger)
    return None


def keep_schedules(service: Service) -> None:
    for name, project in (service.config.projects if service.config else {}).items():
        if (schedule := project.options.schedule) is None:
            continue
        with service.database.writing() as session:
            time = now(session)
            looked = lock_cursor(session, f"schedule of {name}", first=time).at
        if is_due(schedule, moment(looked), moment(time)):
            with service.logging_failure(f"The schedule of {name}"):
                order = _planned(service, name, RunTrigger.SCHEDULE)
                with service.database.writing() as session:
                    if (mark := lock_cursor(session, f"schedule of {name}")).at == looked:
                        mark.at = time
                        if order:
                            lifecycle.open_run(session, service, order)


def poll_releases(service: Service) -> None:
    from jaxwatch_clients.package_index import PackageIndex  # slow to import

    config = service.config
    with service.database.writing() as session:
        time = now(session)
        if config is None or (turn := lock_cursor(session, "release poll")).at > time - service.policy.poll_seconds:
            return
        turn.at = time
    catalogue = PackageIndex(config.indexes, config.credentials)
    for name in config.projects:
        with service.logging_failure(f"Looking for releases for {name}"):
            with service.database.writing() as session:
                packages, last_run = locked_packages(session, name)
                known = Watch.model_validate_json(lock_cursor(session, f"releases for {name}").detail or "{}")
            catalogue.prefetch(sorted(packages))
            watch, is_ripe = known.after_a_poll({one: catalogue.releases(one) for one in packages}, moment(last_run))
            order = _planned(service, name, RunTrigger.RELEASE) if is_ripe else None
            with service.database.writing() as session:
                going = select(RunRow.id).where(
                    RunRow.project == name, RunRow.state == RunState.RUNNING, RunRow.trigger == RunTrigger.RELEASE
                )
                if is_ripe and not session.scalar(going.limit(1)):
                    watch = watch.but(news=(), polls_waited=0)
                    if order:
                        lifecycle.open_run(session, service, order)
                lock_cursor(session, f"releases for {name}").detail = watch.model_dump_json()
