"""The facts that a project's bounds are checked against: what it declares now, and which releases there are."""

from collections.abc import Collection, Sequence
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
from jaxwatch_core.protocol.tasks import DeclarationsTask, ReleasesTask
from jaxwatch_service.queue import job_queue
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.results import load_task_result
from jaxwatch_service.store.tables import JobRow, RunRow


def _jobs(session: Session, run: RunRow) -> Sequence[JobRow]:
    """With those of the run's searches, which may have found the same facts."""
    jobs = select(JobRow).where(JobRow.run_id == run.id, JobRow.kind.in_(("declarations", "releases")))
    return session.scalars(jobs.order_by(JobRow.id)).all()


def _setting(recipe: Recipe) -> tuple[str, str, tuple[str, ...]]:
    """Equal for recipes in which a project has the same requirements."""
    return recipe.suite, recipe.python, recipe.extras


def ask_for_facts(session: Session, run: RunRow, cells: Sequence[CellResultWithJob], packages: Collection[str]) -> bool:
    """Queues jobs to read the requirements of the cells, and to list the packages. True once they have all ended."""
    jobs = _jobs(session, run)
    if any(job.state != JobState.DONE and job.search_id is None for job in jobs):
        return False
    done = [job.task for job in jobs if job.state == JobState.DONE]
    read = {_setting(task.recipe) for task in done if isinstance(task, DeclarationsTask)}
    listed = {task.package for task in done if isinstance(task, ReleasesTask)}
    tasks: list[DeclarationsTask | ReleasesTask] = []
    for cell in cells:
        if _setting(cell.cell.recipe) not in read:
            read.add(_setting(cell.cell.recipe))
            without_devices = cell.cell.recipe.but(accelerator=Accelerator(), cuda=None)
            tasks.append(DeclarationsTask(recipe=without_devices, revision=cell.revision, wanted=cell.end.wanted))
    for package in sorted(set(packages) - listed):
        indexes = listed_indexes(cells[0].cell.recipe.indexes, (cell.result.lock for cell in cells))
        tasks.append(ReleasesTask(indexes=indexes, package=package, now=moment(run.started)))
    for task in tasks:
        job_queue.enqueue_job(session, run, task, now(session), key=digest(task))
    return not tasks


def with_facts(session: Session, run: RunRow, grounds: AdviceInputs) -> AdviceInputs:
    by_setting, releases = {}, {}
    for job in _jobs(session, run):
        task = job.task
        result = load_task_result(session, job.result, task) if job.result else None
        if isinstance(task, DeclarationsTask) and isinstance(result, DeclarationsResult):
            by_setting[_setting(task.recipe)] = result.declarations
        elif isinstance(task, ReleasesTask) and result:
            listed = result.releases if isinstance(result, ReleasesResult) else ()
            releases[task.package] = [release.version for release in releases_to_bound(listed)]
    settings = {cell.row_title: _setting(cell.cell.recipe) for cell in grounds.cells}
    declarations = {row: by_setting[setting] for row, setting in settings.items() if setting in by_setting}
    return replace(grounds, declarations=declarations, releases=releases)
