"""Tries each capped regression's cell without its caps, to learn when they can go."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_core.protocol.results import AnyResult
from jaxwatch_core.regressions.caps import TrialTask, trial_among, try_without_caps
from jaxwatch_core.regressions.cell_result import CellResult
from jaxwatch_core.regressions.states import RegressionKind, RegressionState
from jaxwatch_service.queries import lookups
from jaxwatch_service.queries.past_results import load_cell_result
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs.regression_endings import RunJudge
from jaxwatch_service.store.database import now, serialize
from jaxwatch_service.store.results import load_task_result
from jaxwatch_service.store.tables import JobRow, RegressionRow, RunRow


def advance_trials(session: Session, run: RunRow) -> bool:
    """Records what the run's trials show, and queues the jobs that they still need. Returns whether all are over."""
    # Slowdowns are left out, because a pass says nothing about them.
    capped = select(RegressionRow).where(RegressionRow.kind == RegressionKind.FAILURE)
    capped = capped.filter_by(project=run.project, ref=run.ref, state=RegressionState.CAPPED)
    if run.is_side_run or not session.scalar(select(capped.exists())):
        return True
    serialize(session, f"regressions of {run.project}")
    trials = _Trials(session, run)
    for regression in session.scalars(capped.order_by(RegressionRow.id)).all():
        trials.advance(regression)
    return not trials.is_waiting


class _Trials:
    """One run's trials of its project's caps."""

    def __init__(self, session: Session, run: RunRow) -> None:
        self._session = session
        self._run = run
        self._judge = RunJudge(session, run)
        self.is_waiting = False  # for the result of some job

    def advance(self, regression: RegressionRow) -> None:
        """Takes one regression's trial a step further, and stores its outcome if that is new."""
        stored, request = regression.ending, self._run.request
        ending, cell = self._judge.ending_of(regression)
        if not (stored and ending and ending.caps and cell) or self._judge.is_overtaken(regression):
            return
        facts = self._judge.facts_about(regression)
        if request.bisect:
            earlier = None if request.fresh else stored.trial
            trial = try_without_caps(self._ask, cell, ending.caps, facts.tests, facts.changes, earlier)
        else:
            trial = trial_among(self._row_by_job(regression), cell, ending.caps, facts.tests)
        if trial and trial != stored.trial:
            regression.ending = stored.but(trial=trial)

    def _row_by_job(self, regression: RegressionRow) -> dict[int, CellResult]:
        by_job = {}
        for cell_row in self._judge.row_of(regression):
            if job := lookups.representative_job(cell_row):
                by_job[job] = load_cell_result(self._session, cell_row)
        return by_job

    def _ask(self, task: TrialTask) -> tuple[int, AnyResult] | None:
        """Returns a task's job and result. Until it has them, it returns None, and queues the task once."""
        session, key = self._session, digest(task)
        job = session.scalar(select(JobRow).filter_by(run_id=self._run.id, search_id=None, key=key))
        if job and job.result:
            return job.id, load_task_result(session, job.result, task)
        if job is None:
            job_queue.enqueue_job(session, self._run, task, now(session), key=key)
        self.is_waiting = True
        return None
