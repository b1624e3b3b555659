"""Tries each capped regression's cell without its caps, to learn when they can go."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_core.protocol.results import AnyResult
from jaxwatch_core.regressions.caps import TrialTask, trial_among, try_without_caps
from jaxwatch_core.regressions.states import RegressionKind, RegressionState
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.past_results import load_cell_result
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs.regression_endings import RunJudge
from jaxwatch_service.store.database import now, serialize
from jaxwatch_service.store.results import load_task_result
from jaxwatch_service.store.tables import JobRow, RegressionRow, RunRow


class _Jobs:
    """The run's jobs for these trials, each queued when its task is first asked for."""

    def __init__(self, session: Session, run: RunRow) -> None:
        self._session = session
        self._run = run
        self.are_done = True

    def ask(self, task: TrialTask) -> tuple[int, AnyResult] | None:
        session, key = self._session, digest(task)
        job = session.scalar(select(JobRow).filter_by(run_id=self._run.id, search_id=None, key=key))
        if job and job.result:
            return job.id, load_task_result(session, job.result, task)
        if job is None:
            job_queue.enqueue_job(session, self._run, task, now(session), key=key)
        self.are_done = False
        return None


def step(session: Session, run: RunRow) -> bool:
    """Records what the trials have shown, and queues what they still need. Returns whether they are over."""
    # A pass says nothing of a slowdown.
    capped = select(RegressionRow).where(RegressionRow.kind == RegressionKind.FAILURE)
    capped = capped.filter_by(project=run.project, ref=run.ref, state=RegressionState.CAPPED)
    if run.is_side_run or not session.scalar(select(capped.exists())):
        return True
    serialize(session, f"regressions of {run.project}")
    judge, jobs = RunJudge(session, run), _Jobs(session, run)
    for regression in session.scalars(capped.order_by(RegressionRow.id)).all():
        stored = regression.ending
        ending, cell = judge.ending_of(regression)
        if not (stored and ending and ending.caps and cell) or judge.is_overtaken(regression):
            continue
        breakage = judge.breakage(regression)
        if run.request.bisect:
            earlier = None if run.request.fresh else stored.trial
            trial = try_without_caps(jobs.ask, cell, ending.caps, breakage.tests, breakage.changes, earlier)
        else:
            others = {
                job: load_cell_result(session, row)
                for row in judge.row_of(regression)
                if (job := lookups.representative_job(row))
            }
            trial = trial_among(others, cell, ending.caps, breakage.tests)
        if trial and trial != stored.trial:
            regression.ending = stored.but(trial=trial)
    return jobs.are_done
