"""Turns a stored run or job back into a request."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.views import RunRequest
from jaxwatch_service.context import NoCells
from jaxwatch_service.store.tables import CellRow, JobRow, RunRow, SearchRow


def repeat_run(session: Session, run: RunRow, fresh: bool) -> RunRequest:
    questions = session.scalars(select(SearchRow.question).where(SearchRow.run_id == run.id))
    if any(question.recipe.constraints for question in questions):
        raise NoCells("This search had `--with` constraints, which no request can set. Repeat its `jaxwatch bisect`.")
    return run.request.but(fresh=fresh)


def repeat_job(session: Session, job: JobRow) -> RunRequest:
    """A request cannot choose accelerators or variables, so the cell's siblings along those axes run too."""
    if job.cell_id is None:
        raise NoCells(f"Job {job.id} is not a cell's own. Re-run its run, or use `jaxwatch repro {job.id}`.")
    cell = session.get_one(CellRow, job.cell_id).cell
    return job.run.request.but(
        suites=(cell.recipe.suite,),
        python=(cell.recipe.python,),
        pins={name: (choice,) for name, choice in cell.choices.items()},
        fresh=True,
    )
