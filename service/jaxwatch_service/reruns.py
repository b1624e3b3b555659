"""Runs a stored run, or one of its cells, again."""

from collections.abc import Sequence

from sqlalchemy import select

from jaxwatch_core.model.runs import OWN_REF, WITHOUT_CELLS
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.queries import lookups
from jaxwatch_service.runs.opening import start_run
from jaxwatch_service.store.tables import CellRow, CommitRunRow, JobRow, RunRow


def _is_bound_to_a_commit(run: RunRow) -> bool:
    """Returns whether the run tested a commit that its request does not name, as the run for a pull request does.

    Making the same request again would test the project's own ref instead.
    """
    return not run.scope.is_partial and run.ref != (run.request.ref or OWN_REF)


def _repeat_at_its_commit(service: Service, run_id: int, cell_ids: Sequence[int], fresh: bool) -> int:
    from jaxwatch_service.github import commit_runs, commits  # an embedded service has no use for it

    with service.database.writing() as session:
        link = session.scalars(select(CommitRunRow).where(CommitRunRow.run_id == run_id)).one()
        commits.lock_repository(session, link.commit.repository)
        cells = [(link, session.get_one(CellRow, cell_id)) for cell_id in cell_ids]
        (run,) = commit_runs.run_again(session, service, link.commit, cells, not fresh, [] if cells else [link])
    service.jobs_queued.notify()
    return run.id


def repeat_run(service: Service, run_id: int, fresh: bool) -> int:
    """Starts a run with the same request, or with the same cells if it is bound to a commit. Returns the new id."""
    with service.database.reading() as session:
        run = lookups.find(session, RunRow, run_id)
        cell_ids = session.scalars(select(CellRow.id).where(CellRow.run_id == run_id).order_by(CellRow.id)).all()
    if _is_bound_to_a_commit(run):
        if run.trigger in WITHOUT_CELLS:
            raise NoCells(f"Run {run_id} belongs to a pull request, and has no cells. Repeat the command there.")
        return _repeat_at_its_commit(service, run_id, cell_ids, fresh)
    return start_run(service, run.request.but(fresh=fresh))


def repeat_job(service: Service, job_id: int) -> int:
    """Starts a run of the job's cell, with no reuse, and returns its id.

    A request cannot choose variables or dates, so the cells that differ from this one only in those run too.
    """
    with service.database.reading() as session:
        job = lookups.find(session, JobRow, job_id)
        if job.cell_id is None:
            raise NoCells(f"Job {job_id} is not a cell's own. Re-run its run, or use `jaxwatch repro {job_id}`.")
        run, row = job.run, session.get_one(CellRow, job.cell_id)
    if _is_bound_to_a_commit(run):
        return _repeat_at_its_commit(service, run.id, [row.id], fresh=True)
    recipe = row.cell.recipe
    request = run.request.but(
        suites=(recipe.suite,),
        python=() if recipe.any_python else (recipe.python,),
        accelerators=(str(recipe.accelerator),),
        pins={name: (choice,) for name, choice in row.cell.choices.items()},
        narrowing_pins=tuple(name for name in row.cell.choices if name not in row.cell.asked_pins),
        fresh=True,
        failed=False,
        pytest=(),
    )
    return start_run(service, request)
