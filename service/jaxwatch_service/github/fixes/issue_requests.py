"""`/te-ci fix` on a cause's issue: runs the broken suites on the project's own ref, and answers with the fix."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.fix.spec import FixOptions
from jaxwatch_core.github.messages.remedies import fix_answer
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.runs import RunState, RunTrigger
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.context import Service
from jaxwatch_service.github import outbox
from jaxwatch_service.queries.run_views import run_view
from jaxwatch_service.runs.opening import NewRun, open_run, prepare_run
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.states import OutboxKind
from jaxwatch_service.store.tables import CursorRow, OutboxRow, RunRow

# A cursor stands for each answer that is owed. Its name ends in the issue, and its detail is the run's id.
_OWED = "fix owed to "


def prepare_fix(service: Service, repository: str, number: int) -> NewRun:
    """Returns the run that would fix what an issue is about, or raises UsageError. It may read the index."""
    issue = select(OutboxRow.wanted).filter_by(kind=OutboxKind.ISSUE, target=repository, remote_id=number)
    with service.database.reading() as session:
        about = session.scalar(issue) or {}
    if "project" not in about:
        raise UsageError("This issue is not about a regression that jaxwatch follows.")
    request = RunRequest(project=about["project"], suites=about["suites"], trigger=RunTrigger.COMMENT, fix=FixOptions())
    return prepare_run(service, request)


def start_fix(session: Session, service: Service, repository: str, number: int, new_run: NewRun) -> None:
    """Starts the run, unless the issue is waiting for an answer already."""
    owed = lock_cursor(session, f"{_OWED}{repository} {number}")
    if not owed.detail:
        owed.detail = str(open_run(session, service, new_run).id)


def answer_issues(service: Service) -> None:
    """Puts in the outbox the answer to each issue whose run has ended."""
    with service.database.reading() as session:
        owed = session.execute(select(CursorRow.name, CursorRow.detail).where(CursorRow.name.startswith(_OWED))).all()
        runs = {name: session.get(RunRow, int(detail)) for name, detail in owed}
        due = [name for name, run in runs.items() if run is None or run.state != RunState.RUNNING]
    for name in due:
        with service.logging_failure(f"Writing the {name}"), service.database.writing() as session:
            cursor = lock_cursor(session, name)
            run = session.get(RunRow, int(cursor.detail)) if cursor.detail else None
            if run and run.state == RunState.RUNNING:
                continue  # another replica has answered, and the issue has asked again
            if run:
                repository, number = name.removeprefix(_OWED).split()
                answer = {"number": int(number), "body": fix_answer(run_view(session, run), service.policy.url)}
                outbox.want(session, f"{name} {run.id}", OutboxKind.COMMENT, repository, answer)
            session.delete(cursor)
