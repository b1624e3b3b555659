"""Gets the facts that a project's bounds are checked against: what it declares now, and which releases there are.

The service runs no project code and reads no index, so it asks workers for both.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.advice.assemble import AdviceInputs
from jaxwatch_core.advice.cells import CellResultWithJob
from jaxwatch_core.advice.probing.package_releases import releases_to_bound
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import listed_indexes
from jaxwatch_core.model.recipe import Accelerator, Recipe
from jaxwatch_core.model.runs import JobState
from jaxwatch_core.protocol.results import DeclarationsResult, ReleasesResult
from jaxwatch_core.protocol.tasks import AnyTask, DeclarationsTask, ReleasesTask
from jaxwatch_service.queue import job_queue
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.results import load_task_result
from jaxwatch_service.store.tables import JobRow, RunRow


def ask_for_facts(session: Session, run: RunRow, cells: Sequence[CellResultWithJob], packages: Collection[str]) -> bool:
    """Queues jobs to read the cells' requirements and to list the packages. Returns whether all have ended."""
    jobs = _fact_jobs(session, run)
    if any(job.state != JobState.DONE and job.search_id is None for job in jobs):
        return False
    done = [job.task for job in jobs if job.state == JobState.DONE]
    tasks = [*_missing_declarations(cells, done), *_missing_listings(run, cells, packages, done)]
    for task in tasks:
        job_queue.enqueue_job(session, run, task, now(session), key=digest(task))
    return not tasks


def with_facts(session: Session, run: RunRow, inputs: AdviceInputs) -> AdviceInputs:
    """Returns the inputs, with the declarations and the releases that the run's jobs found."""
    by_key, releases = {}, {}
    for job in _fact_jobs(session, run):
        if job.result is None:
            continue
        task = job.task
        result = load_task_result(session, job.result, task)
        if isinstance(task, DeclarationsTask) and isinstance(result, DeclarationsResult):
            by_key[_requirements_key(task.recipe)] = result.declarations
        elif isinstance(task, ReleasesTask):
            listed = result.releases if isinstance(result, ReleasesResult) else ()
            releases[task.package] = [release.version for release in releases_to_bound(listed)]
    keys = {cell.row_title: _requirements_key(cell.cell.recipe) for cell in inputs.cells}
    declarations = {row_title: by_key[key] for row_title, key in keys.items() if key in by_key}
    return replace(inputs, declarations=declarations, releases=releases)


def _fact_jobs(session: Session, run: RunRow) -> Sequence[JobRow]:
    """Returns the run's jobs that read requirements or list releases, including those of its searches."""
    jobs = select(JobRow).where(JobRow.run_id == run.id, JobRow.kind.in_(("declarations", "releases")))
    return session.scalars(jobs.order_by(JobRow.id)).all()


def _requirements_key(recipe: Recipe) -> tuple[str, str, tuple[str, ...]]:
    """Returns a key that is equal for recipes in which a project has the same requirements."""
    return recipe.suite, recipe.python, recipe.extras


def _missing_declarations(cells: Sequence[CellResultWithJob], done: Iterable[AnyTask]) -> list[AnyTask]:
    covered = {_requirements_key(task.recipe) for task in done if isinstance(task, DeclarationsTask)}
    tasks: list[AnyTask] = []
    for cell in cells:
        key = _requirements_key(cell.cell.recipe)
        if key not in covered:
            covered.add(key)
            without_devices = cell.cell.recipe.but(accelerator=Accelerator(), cuda=None)
            tasks.append(DeclarationsTask(recipe=without_devices, revision=cell.revision, wanted=cell.end.wanted))
    return tasks


def _missing_listings(
    run: RunRow, cells: Sequence[CellResultWithJob], packages: Collection[str], done: Iterable[AnyTask]
) -> list[AnyTask]:
    missing = set(packages) - {task.package for task in done if isinstance(task, ReleasesTask)}
    indexes = listed_indexes(cells[0].cell.recipe.indexes, (cell.result.lock for cell in cells))
    return [ReleasesTask(indexes=indexes, package=package, now=moment(run.started)) for package in sorted(missing)]
