"""Runs a stored run, or one of its cells, again."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.model.runs import OWN_REF, RunTrigger
from jaxwatch_core.views.requests import RunRequest, SearchRequest
from jaxwatch_service.context import NoCells, Service
from jaxwatch_service.queries import lookups
from jaxwatch_service.runs import lifecycle
from jaxwatch_service.store.database import serialize
from jaxwatch_service.store.tables import CellRow, CommitRunRow, JobRow, RunRow, SearchRow


def start(service: Service, request: RunRequest) -> int:
    return lifecycle.start_run(
        service, request, RunTrigger.BISECT if isinstance(request, SearchRequest) else RunTrigger.MANUAL
    )


def _is_bound_to_a_commit(run: RunRow) -> bool:
    """As for a pull request. Its request names no ref, so making it again would test the project's own instead."""
    return run.ref != (run.request.ref or OWN_REF)


def _repeat_at_its_commit(service: Service, run_id: int, cell_ids: Sequence[int], fresh: bool) -> int:
    from jaxwatch_service.github import commits  # an embedded service has no use for it

    with service.database.writing() as session:
        link = session.scalars(select(CommitRunRow).where(CommitRunRow.run_id == run_id)).one()
        serialize(session, f"commits of {link.commit.repository}")
        cells = [(link, session.get_one(CellRow, id)) for id in cell_ids]
        commits.run_again(session, service, link.commit, cells, bisect=not fresh)
        newest = select(func.max(CommitRunRow.run_id)).where(CommitRunRow.commit_id == link.commit_id)
        started: int = session.execute(newest).scalar_one()
    service.jobs_queued.ring()
    return started


def _has_constraints(session: Session, run: RunRow) -> bool:
    questions = session.scalars(select(SearchRow.question).where(SearchRow.run_id == run.id))
    return any(question.recipe.constraints for question in questions)


def repeat_run(service: Service, id: int, fresh: bool) -> int:
    with service.database.reading() as session:
        run = lookups.find(session, RunRow, id)
        if run.trigger == RunTrigger.BISECT and _has_constraints(session, run):
            raise NoCells(
                "This search had `--with` constraints, which no request can set. Repeat its `jaxwatch bisect`."
            )
        cell_ids = session.scalars(select(CellRow.id).where(CellRow.run_id == id).order_by(CellRow.id)).all()
    if _is_bound_to_a_commit(run):
        return _repeat_at_its_commit(service, id, cell_ids, fresh)
    return start(service, run.request.but(fresh=fresh))


def repeat_job(service: Service, id: int) -> int:
    """A request cannot choose variables or dates, so the cell's siblings along those axes run too."""
    with service.database.reading() as session:
        job = lookups.find(session, JobRow, id)
        if job.cell_id is None:
            raise NoCells(f"Job {id} is not a cell's own. Re-run its run, or use `jaxwatch repro {id}`.")
        run, row = job.run, session.get_one(CellRow, job.cell_id)
    if _is_bound_to_a_commit(run):
        return _repeat_at_its_commit(service, run.id, [row.id], fresh=True)
    recipe = row.cell.recipe
    request = run.request.but(
        suites=(recipe.suite,),
        python=() if recipe.any_python else (recipe.python,),
        accelerators=(str(recipe.accelerator),),
        pins={name: (choice,) for name, choice in row.cell.choices.items()},
        fresh=True,
    )
    return start(service, request)
